// A pad to draw on with a mouse, a pen or a finger.

import { bytesOf } from "./api.js";
import { el } from "./dom.js";

const SIDE = 280;

/** `onDrawn` gets a PNG file after each stroke. The server crops and scales it to match the training images. */
export function drawingPad(format, onDrawn) {
  const canvas = el("canvas", { class: "pad", width: SIDE, height: SIDE, role: "img", "aria-label": "Drawing pad" });
  const pen = canvas.getContext("2d");
  const [paper, ink] = format.drawing?.background > 0.5 ? ["#fff", "#000"] : ["#000", "#fff"];
  // A stroke must still be over a pixel wide in the smallest images.
  Object.assign(pen, {
    fillStyle: paper,
    strokeStyle: ink,
    lineWidth: Math.max(20, SIDE / format.width),
    lineCap: "round",
  });
  const clear = () => pen.fillRect(0, 0, SIDE, SIDE);
  let last;

  function draw({ offsetX, offsetY }) {
    const point = [offsetX, offsetY].map((offset) => (offset * SIDE) / canvas.clientWidth);
    pen.beginPath();
    pen.moveTo(...(last ?? point));
    pen.lineTo(...point);
    pen.stroke();
    last = point;
  }

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    draw(event);
  });
  canvas.addEventListener("pointermove", (event) => last && draw(event));
  canvas.addEventListener("lostpointercapture", () => {
    last = null;
    // Not toBlob, which waits for the browser to be idle: that can take a second.
    onDrawn(new File([bytesOf(canvas.toDataURL().split(",")[1])], "drawing.png"));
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
