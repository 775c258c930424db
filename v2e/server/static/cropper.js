// Converts an uploaded image or a video frame into a query image: a crop of one person.

import { $, createElement, showDialog } from "./common.js";

const KEYBOARD_STEP = 0.01; // a fraction of the image's side
const MIN_BOX_SIDE = 0.005; // a fraction of the image's side
const MAX_CROP_SIDE = 768; // pixels
const DIRECTION_BY_KEY = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const cropArea = $("#crop-area");
const boxElement = $("#crop-box");
const imageElement = $("img", cropArea);
let box; // left, top, width and height, as fractions of the image

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

function setBox(left, top, width, height) {
  width = clamp(width, MIN_BOX_SIDE, 1);
  height = clamp(height, MIN_BOX_SIDE, 1);
  box = [clamp(left, 0, 1 - width), clamp(top, 0, 1 - height), width, height];
  ["left", "top", "width", "height"].forEach((property, index) => (boxElement.style[property] = `${100 * box[index]}%`));
}

// Returns the pointer's x and y, as fractions of the image.
function getPointerPosition(event) {
  const { left, top, width, height } = cropArea.getBoundingClientRect();
  return [clamp((event.clientX - left) / width, 0, 1), clamp((event.clientY - top) / height, 0, 1)];
}

cropArea.onpointerdown = (downEvent) => {
  const [startX, startY] = getPointerPosition(downEvent);
  cropArea.setPointerCapture(downEvent.pointerId);
  cropArea.onpointermove = (moveEvent) => {
    const [x, y] = getPointerPosition(moveEvent);
    setBox(Math.min(startX, x), Math.min(startY, y), Math.abs(x - startX), Math.abs(y - startY));
  };
};
cropArea.onlostpointercapture = () => (cropArea.onpointermove = null);

boxElement.onkeydown = (event) => {
  if (event.key === "Enter") {
    $("#cropper").close("box");
  } else if (event.key in DIRECTION_BY_KEY) {
    const step = DIRECTION_BY_KEY[event.key].map((sign) => sign * KEYBOARD_STEP);
    const deltas = event.shiftKey ? [0, 0, ...step] : [...step, 0, 0];
    setBox(...box.map((value, index) => value + deltas[index]));
  } else {
    return;
  }
  event.preventDefault();
};

function encodeBase64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = () => reject(new Error("That file could not be read."));
    reader.readAsDataURL(blob);
  });
}

// Resolves to a PNG blob of the box, with no side longer than MAX_CROP_SIDE.
function cropToBlob([left, top, width, height]) {
  const { naturalWidth, naturalHeight } = imageElement;
  const cropWidth = width * naturalWidth;
  const cropHeight = height * naturalHeight;
  const scale = Math.min(1, MAX_CROP_SIDE / Math.max(cropWidth, cropHeight));
  const canvas = createElement("canvas", { width: Math.ceil(cropWidth * scale), height: Math.ceil(cropHeight * scale) });
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(imageElement, left * naturalWidth, top * naturalHeight, cropWidth, cropHeight, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

// Resolves to {original, url, data}, or to null if the operator cancels.
// The crop dialog opens if `needsBox` is true, or if the image has the shape or size of a full frame.
export async function createQueryImage(original, needsBox = false) {
  URL.revokeObjectURL(imageElement.src);
  imageElement.src = URL.createObjectURL(original);
  const isDecoded = await imageElement.decode().then(() => true, () => false); // the server decodes more formats than a browser
  const isFullFrame = imageElement.naturalWidth > 0.7 * imageElement.naturalHeight || imageElement.naturalWidth >= 720;
  let blob = original;
  if (isDecoded && (needsBox || isFullFrame)) {
    setBox(0.42, 0.25, 0.16, 0.5);
    const choice = await showDialog($("#cropper"));
    if (!choice) return null;
    blob = await cropToBlob(choice === "box" ? box : [0, 0, 1, 1]);
  }
  return { original, url: URL.createObjectURL(blob), data: await encodeBase64(blob) };
}
