// A pad to draw on with a mouse, a pen or a finger.

import { decodeBase64 } from "./api.js";
import { el } from "./dom.js";

const SIDE_PX = 280;

/** `onDrawn` gets a PNG file after each stroke. The server crops and scales it to match the training images. */
export function drawingPad(format, onDrawn) {
  const canvas = el("canvas", {
    class: "pad",
    width: SIDE_PX,
    height: SIDE_PX,
    role: "img",
    "aria-label": "Drawing pad",
  });
  const context = canvas.getContext("2d");
  const [paper, ink] = format.drawing?.background > 0.5 ? ["#fff", "#000"] : ["#000", "#fff"];
  // A stroke must be at least a pixel wide after the drawing is scaled down to the model's input size.
  Object.assign(context, {
    fillStyle: paper,
    strokeStyle: ink,
    lineWidth: Math.max(20, SIDE_PX / format.width),
    lineCap: "round",
  });
  const clear = () => context.fillRect(0, 0, SIDE_PX, SIDE_PX);
  let lastPoint;

  function draw({ offsetX, offsetY }) {
    const point = [offsetX, offsetY].map((offset) => (offset * SIDE_PX) / canvas.clientWidth);
    context.beginPath();
    context.moveTo(...(lastPoint ?? point));
    context.lineTo(...point);
    context.stroke();
    lastPoint = point;
  }

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    draw(event);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (lastPoint) draw(event);
  });
  canvas.addEventListener("lostpointercapture", () => {
    lastPoint = null;
    // toDataURL returns at once, whereas toBlob waits for the browser to be idle, which can take a second.
    const pngBase64 = canvas.toDataURL().split(",")[1];
    onDrawn(new File([decodeBase64(pngBase64)], "drawing.png"));
  });
  clear();
  return [
    canvas,
    el(
      "div",
      { class: "row" },
      el("button", { onclick: clear }, "Clear"),
      el("span", { class: "note" }, "Draw on the pad."),
    ),
  ];
}
