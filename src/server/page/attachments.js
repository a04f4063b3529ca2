import {element} from "./markdown.js";

// Every turn sends its images again, so a large one is made smaller once.
const KEPT_BYTES = 1 << 20;
const KEPT_TYPES = ["image/jpeg", "image/png", "image/webp", "image/gif"];
const LONGEST_SIDE = 2048;

export const isImage = (file) => file.type.startsWith("image/");

function asDataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function readImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} cannot be read as an image. Use JPEG, PNG, WebP or GIF.`);
  });
  if (file.size <= KEPT_BYTES && KEPT_TYPES.includes(file.type)) return asDataUrl(file);
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = Object.assign(element("canvas"), {width, height});
  const pen = Object.assign(canvas.getContext("2d"), {fillStyle: "white", imageSmoothingQuality: "high"});
  pen.fillRect(0, 0, width, height);
  pen.drawImage(bitmap, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.9);
}

export const partOf = ({type, url}) => ({type, [type]: {url}});

export function preview({type, url, name}) {
  if (type === "audio_url") return Object.assign(element("span", name), {className: "clip"});
  return Object.assign(element("img"), {src: url, alt: name});
}

// The images and clips that go with the next message.
export class Tray {
  #attachments = [];
  #node;

  constructor(node) {
    this.#node = node;
  }

  get empty() {
    return this.#attachments.length === 0;
  }

  async add(file) {
    const [type, url] = isImage(file) ? ["image_url", await readImage(file)] : ["audio_url", await asDataUrl(file)];
    this.#show([...this.#attachments, {type, url, name: file.name}]);
  }

  take() {
    const attachments = this.#attachments;
    this.#show([]);
    return attachments;
  }

  #show(attachments) {
    this.#attachments = attachments;
    this.#node.replaceChildren(...attachments.map((each) => {
      const label = `Remove ${each.name}`;
      const button = Object.assign(element("button", preview(each)), {type: "button", title: label, ariaLabel: label});
      button.addEventListener("click", () => this.#show(attachments.filter((other) => other !== each)));
      return button;
    }));
  }
}
