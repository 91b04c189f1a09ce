// Draws the cells. A canvas takes tens of thousands, where elements would not.

import { nodeColour } from "../ui/parts.js";
import { position } from "./cells.js";

/** @import { Cell, Cells } from "./cells.js" */

/** Smaller cells have no room for their number, or for round corners and a level. */
const LABELLED_PITCH = 20;
const DETAILED_PITCH = 7;

/**
 * A canvas knows nothing of the theme, so each colour is first worked out on the element.
 * @param {HTMLCanvasElement} canvas
 */
function palette(canvas) {
  /** @type {Map<string | number, string>} */
  const known = new Map();
  return (/** @type {string | number} */ name) => {
    if (!known.has(name)) {
      canvas.style.color = typeof name === "number" ? nodeColour(name) : `var(--${name})`;
      known.set(name, getComputedStyle(canvas).color);
    }
    return known.get(name) ?? "";
  };
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Cells} cells
 * @param {{now: number, filter: string, chosen: Cell | undefined}} view
 */
export function paint(canvas, { all, pitch }, { now, filter, chosen }) {
  const pen = canvas.getContext("2d");
  if (!pen) return;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `600 ${Math.round(pitch * 0.36)}px ${getComputedStyle(canvas).fontFamily}`;
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  const colour = palette(canvas);
  const size = pitch - (pitch < 3 ? 0 : Math.ceil(pitch / 9));
  /** @type {(x: number, y: number, size: number) => void} */
  const outline = (x, y, size) => {
    pen.beginPath();
    pen.roundRect(x, y, size, size, size / 5);
  };

  // Changing the pen's colour is the slow part, so each is used once.
  for (const [name, own] of Map.groupBy(all, (it) => (it.leader === null ? "bad" : it.home))) {
    pen.fillStyle = pen.strokeStyle = colour(name);
    for (const cell of own) {
      const { x, y } = position(cell, now);
      const strength = !filter || cell.topic.toLowerCase().includes(filter) ? 1 : 0.12;
      pen.globalAlpha = strength * (cell.fullness < 1 && cell.leader !== null ? 0.62 : 1);
      if (pitch < DETAILED_PITCH) {
        pen.fillRect(x, y, size, size);
      } else if (cell.leader === null) {
        outline(x + 1, y + 1, size - 2);
        pen.lineWidth = 1.5;
        pen.stroke();
      } else {
        outline(x, y, size);
        pen.fill();
        if (cell.fullness < 1) {
          pen.globalAlpha = strength;
          pen.beginPath();
          const level = size * cell.fullness;
          pen.roundRect(x, y + size - level, size, level, [0, 0, size / 5, size / 5]);
          pen.fill();
        }
      }
      if (pitch >= LABELLED_PITCH) {
        pen.globalAlpha = strength;
        pen.fillStyle = colour(cell.leader === null ? "bad" : "on-node");
        const filled = size * (cell.leader === null ? 1 : Math.max(0.6, cell.fullness));
        pen.fillText(String(cell.partition), x + size / 2, y + size - filled / 2 + 0.5);
        pen.fillStyle = colour(name);
      }
    }
  }
  if (chosen) {
    pen.globalAlpha = 1;
    pen.strokeStyle = colour("text");
    pen.lineWidth = 2;
    outline(chosen.x - 2, chosen.y - 2, size + 4);
    pen.stroke();
  }
}
