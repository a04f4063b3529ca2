import {element} from "./markdown.js";

// Every turn sends its images again, so a large one is made smaller once.
const KEPT_BYTES = 1 << 20;
const KEPT_TYPES = ["image/jpeg", "image/png", "image/webp", "image/gif"];
const LONGEST_SIDE = 2048;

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

export const picture = ({url, name}) => Object.assign(element("img"), {src: url, alt: name});

// The images that go with the next message.
export class Tray {
  #images = [];
  #node;

  constructor(node) {
    this.#node = node;
  }

  get empty() {
    return this.#images.length === 0;
  }

  async add(file) {
    const url = await readImage(file);
    this.#show([...this.#images, {url, name: file.name}]);
  }

  take() {
    const images = this.#images;
    this.#show([]);
    return images;
  }

  #show(images) {
    this.#images = images;
    this.#node.replaceChildren(...images.map((image) => {
      const label = `Remove ${image.name}`;
      const button = Object.assign(element("button", picture(image)), {type: "button", title: label, ariaLabel: label});
      button.addEventListener("click", () => this.#show(images.filter((other) => other !== image)));
      return button;
    }));
  }
}
