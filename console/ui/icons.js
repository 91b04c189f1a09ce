// Line drawings on a grid of 20.

import { svg } from "./dom.js";

const PATHS = {
  overview: "M3 3h6v6H3zM11 3h6v6h-6zM3 11h6v6H3zM11 11h6v6h-6z",
  topics: "M3 5h9M15 5h2M3 10h5M11 10h6M3 15h11",
  groups:
    "M8 9a3 3 0 100-6 3 3 0 000 6zM2.5 17a5.5 5 0 0111 0M13.5 3.5a3 3 0 010 5M15.5 13a5 5 0 012 4",
  queues: "M3 6v8M7 6v8M11 10h6M14 7l3 3-3 3",
  user: "M10 10a3.2 3.2 0 100-6.4 3.2 3.2 0 000 6.4zM4 17a6 4.5 0 0112 0",
  drills: "M11 2L4 11.5h5.5L9 18l7-9.5h-5.5z",
  theme: "M10 3a7 7 0 100 14 7 7 0 000-14zM10 3v14M10 7.5l3.5-3.5M10 12l6-6M10.5 16.5l6.5-6.5",
  code: "M7 6l-4 4 4 4M13 6l4 4-4 4",
  plus: "M10 4v12M4 10h12",
  close: "M5 5l10 10M15 5L5 15",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const path = svg("path", { d: PATHS[name] });
  return svg("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, path);
}
