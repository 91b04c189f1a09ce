// Plots of a figure over the last few minutes.

import { h, patch, svg } from "./dom.js";
import { clock, UNKNOWN } from "./format.js";

/** @typedef {{at: number, value: number | null}} Point */

/** How much of the past a plot shows, at least and at most. */
const SHORTEST_MS = 60_000;
export const WINDOW_MS = 300_000;
/** Points further apart than this are not joined: nobody looked in between. */
const GAP_MS = 20_000;

/**
 * Adds to a history, and forgets what no plot would show.
 * @template {{at: number}} Sample
 * @param {Sample[]} history
 * @param {Sample} sample
 */
export function remember(history, sample) {
  history.push(sample);
  while (history[0].at < sample.at - WINDOW_MS) history.shift();
}

/**
 * A round number at or above `most`, whose half is round too.
 * @param {number} most
 * @param {number} base 1024 for bytes.
 */
export function ceiling(most, base = 1000) {
  const unit = base ** Math.floor(Math.log(Math.max(most, 2)) / Math.log(base));
  const scaled = Math.max(most, 2) / unit;
  const power = 10 ** Math.floor(Math.log10(scaled));
  const step = [1, 2, 3, 4, 6, 8].find((step) => step * power >= scaled) ?? 10;
  return step * power === 1000 ? base * unit : step * power * unit;
}

/**
 * A line and the area under it, stretched over whatever holds it.
 * @param {Point[]} points
 * @param {number} from
 * @param {number} to
 * @param {number} top
 * @param {number} [gapMs]
 */
export function trace(points, from, to, top, gapMs = GAP_MS) {
  /** @type {[string, string][][]} */
  const runs = [];
  points.forEach(({ at, value }, place) => {
    if (value === null) return;
    const before = points[place - 1];
    if (!before || before.value === null || at - before.at > gapMs) runs.push([]);
    const [x, y] = [(100 * (at - from)) / (to - from), 100 - (100 * value) / top];
    runs[runs.length - 1].push([x.toFixed(2), y.toFixed(2)]);
  });
  const line = runs.map((run) => `M${run.join("L")}h0`);
  const area = runs.map((run) => `M${run[0][0]},100L${run.join("L")}V100z`);
  return svg(
    "svg.trace",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("path.area", { d: area.join("") }),
    svg("path.line", { d: line.join("") }),
  );
}

/** @param {Point[]} points */
function extent(points) {
  const to = points.at(-1)?.at ?? Date.now();
  const from = Math.min(points[0]?.at ?? to, to - SHORTEST_MS);
  return { from, to, most: Math.max(0, ...points.map(({ value }) => value ?? 0)) };
}

/**
 * A plot that fits in a row of a table.
 * @param {Point[]} points
 */
export function sparkline(points) {
  const { to, most } = extent(points);
  const from = Math.min(points[0]?.at ?? to, to - 1);
  return h("div.spark", { class: most === 0 && "flat" }, trace(points, from, to, most || 1));
}

/**
 * @param {string} title
 * @param {(value: number) => string} format
 * @param {number} [base]
 */
export function plot(title, format, base) {
  /** @type {Point[]} */
  let points = [];
  /** How far across the pointer is, from 0 to 1. @type {number | undefined} */
  let pointed;
  const [reading, scale, times] = [h("span.reading"), h("div.scale"), h("div.times")];
  const field = h("div.ground", {
    onpointermove: (event) => {
      const box = field.getBoundingClientRect();
      pointed = (event.clientX - box.left) / box.width;
      draw();
    },
    onpointerleave: () => {
      pointed = undefined;
      draw();
    },
  });

  function draw() {
    const { from, to, most } = extent(points);
    const top = ceiling(most, base);
    const wanted = from + (pointed ?? 1) * (to - from);
    const point = points.find(({ at }) => at >= wanted) ?? points.at(-1);
    const value = point?.value ?? null;
    const when = point && pointed !== undefined && h("small", {}, clock(point.at));
    patch(reading, when, value === null ? UNKNOWN : format(value));
    patch(
      scale,
      [top, top / 2, 0].map((mark) => h("span", {}, format(mark))),
    );
    patch(
      times,
      [from, (from + to) / 2, to].map((at) => h("span", {}, clock(at))),
    );
    if (!point || value === null) return patch(field, trace(points, from, to, top));
    const left = `${(100 * (point.at - from)) / (to - from)}%`;
    const dot = h("i.dot", { style: { left, bottom: `${(100 * value) / top}%` } });
    patch(field, trace(points, from, to, top), dot);
  }

  draw();
  const top = h("header", {}, h("h2", {}, title), reading);
  const body = h("div.plot", { "aria-hidden": "true" }, scale, field, times);
  return {
    view: h("section.card", { "aria-label": title }, top, body),
    /** @param {Point[]} next */
    show(next) {
      points = next;
      draw();
    },
  };
}
