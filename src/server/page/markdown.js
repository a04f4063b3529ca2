// Shows code, bold text and headings. All else stays as it was written: no HTML, no link and no image.

export function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

function spans(text) {
  return text.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((part, index) => {
    if (index % 2 === 0) return part;
    return part.startsWith("`") ? element("code", part.slice(1, -1)) : element("strong", part.slice(2, -2));
  });
}

function paragraphs(text) {
  return text.split(/^#{1,6} (.+)$/m).flatMap((part, index) => {
    if (index % 2 === 1) return [element("h3", ...spans(part))];
    const pieces = part.split(/\n{2,}/).map((piece) => piece.replace(/^\n|\n$/g, ""));
    return pieces.filter((piece) => piece.trim()).map((piece) => element("p", ...spans(piece)));
  });
}

// A fence that is still open holds the rest, as it does while an answer streams.
export function renderMarkdown(text) {
  return text.split(/^ *```[\w+#-]* *$\n?/m).flatMap((part, index) =>
    index % 2 === 1 ? [element("pre", element("code", part.trimEnd()))] : paragraphs(part));
}
