// A drill on one axis of time: its faults, the latency of its writes, and who led.

import { h } from "../ui/dom.js";
import { capital, duration } from "../ui/format.js";
import { nodeColour } from "../ui/parts.js";
import { trace } from "../ui/plot.js";

/** @import { Report } from "./shapes.js" */

/** The axis of latency is logarithmic, since a failover is a hundred times a usual write. */
const LOWEST_MS = 0.1;

/** @param {number} ms */
const decades = (ms) => Math.log10(Math.max(ms, LOWEST_MS) / LOWEST_MS);

/** @param {Report} report */
export function chart({ verdict, elapsed_ms, plan, latency, faults, leaders }) {
  const end = Math.max(elapsed_ms, verdict === null ? plan.duration_ms : 1);
  const top = Math.ceil(decades(Math.max(100, ...latency.map(({ max_ms }) => max_ms ?? 0))));
  /** @type {(from: number, to: number) => Record<string, string>} */
  const span = (from, to) => ({
    left: `${(100 * from) / end}%`,
    width: `${(100 * (to - from)) / end}%`,
  });
  const marks = Array.from({ length: top + 1 }, (_, place) => LOWEST_MS * 10 ** (top - place));
  const points = latency.map((it) => ({
    at: it.at_ms,
    value: it.max_ms === null ? null : decades(it.max_ms),
  }));
  const bands = faults.map(({ step, from_ms, to_ms }) => {
    const text = capital(plan.steps[step]?.text ?? "");
    return h("div.fault", { style: span(from_ms, to_ms ?? elapsed_ms), title: text }, text);
  });
  const tenures = leaders.map(({ node, term, from_ms, to_ms }) => {
    const style = { ...span(from_ms, to_ms), background: nodeColour(node) };
    return h("div", { style, title: `Node ${node}, in term ${term}` }, `Node ${node}`);
  });
  return h(
    "div.plot.course",
    { "aria-hidden": "true" },
    h(
      "div.scale",
      {},
      marks.map((ms) => h("span", {}, duration(ms))),
    ),
    h("div.ground", { style: { "--rows": String(top) } }, bands, trace(points, 0, end, top)),
    h("span.label", {}, "Leader"),
    h("div.tenures", {}, tenures),
    h(
      "div.times",
      {},
      [0, 0.25, 0.5, 0.75, 1].map((share) =>
        h("span", {}, `${((share * end) / 1000).toFixed(1)} s`),
      ),
    ),
  );
}
