#include "text/bpe/marked_text.h"

#include <utility>

#include "base/error.h"

namespace reprise {

MarkedText::MarkedText(std::string_view text, std::span<const ByteRange> plain) : text_(text), marks_(text.size(), 0) {
  for (const ByteRange range : plain) {
    if (range.begin > range.end || range.end > text.size()) {
      fail(ErrorKind::kInternal, "the range {} to {} is not in a text of {} bytes", range.begin, range.end,
           text.size());
    }
    marks_.replace(range.begin, range.size(), range.size(), 1);
  }
}

bool MarkedText::touchesPlain(ByteRange range) const { return range.of(marks_).find('\1') != std::string_view::npos; }

MarkedText MarkedText::slice(ByteRange range) const {
  MarkedText part;
  part.append(*this, range);
  return part;
}

void MarkedText::append(const MarkedText& source, ByteRange range) {
  text_ += range.of(source.text_);
  marks_ += range.of(source.marks_);
}

void MarkedText::Editor::replace(ByteRange range, std::string_view replacement) {
  edited_.append(source_, {done_, range.begin});
  edited_.text_ += replacement;
  edited_.marks_.append(replacement.size(), source_.touchesPlain(range) ? 1 : 0);
  done_ = range.end;
}

MarkedText MarkedText::Editor::finish() {
  edited_.append(source_, {done_, source_.text_.size()});
  return std::move(edited_);
}

}  // namespace reprise
