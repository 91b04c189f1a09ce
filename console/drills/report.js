// One drill, as it runs and afterwards.

import { Feed } from "../api/feed.js";
import { Problem, path, request, send } from "../api/request.js";
import { leaderMap } from "../map/map.js";
import { h, patch } from "../ui/dom.js";
import { capital, count, duration, moment, sentence } from "../ui/format.js";
import {
  badge,
  button,
  card,
  download,
  empty,
  failure,
  heading,
  href,
  live,
  notice,
  tile,
} from "../ui/parts.js";
import { chart } from "./chart.js";
import { counted, verdictBadge } from "./list.js";

/** @import { Tone } from "../ui/parts.js" */
/** @import { Report } from "./shapes.js" */

const PHASES = {
  baseline: "Baseline",
  fault: "Fault",
  recovery: "Recovery",
  read_back: "Read back",
  restore: "Restore",
};
/** @type {Record<string, Tone>} */
const TONES = {
  fault: "bad",
  trouble: "bad",
  detected: "warn",
  stepped_down: "warn",
  leader: "info",
  election: "info",
  first_write: "good",
  healed: "good",
  caught_up: "good",
  restored: "good",
};
/** Each export's label, its path after the drill's, and the end of its file's name. */
const EXPORTS = [
  ["HTML", "/report.html", "html"],
  ["JUnit", "/junit.xml", "xml"],
  ["JSON", "", "json"],
];

/** @param {Report} it */
function figures(it) {
  const { max_write_gap_ms: gap, max_recovery_ms: recovery } = it.plan.objectives;
  const others = `${counted(it, it.duplicated)} duplicated, ${counted(it, it.reordered)} reordered`;
  const isHarmed = it.lost + it.duplicated + it.reordered > 0;
  /** @type {(label: string, ms: number | null, most: number) => HTMLElement} */
  const timed = (label, ms, most) =>
    tile(label, duration(ms), `${duration(most)} allowed`, (ms ?? 0) > most ? "bad" : "plain");
  return [
    timed("Longest gap in writes", it.write_gap_ms, gap),
    tile("Acknowledged", count(it.acknowledged), `${count(it.unknown)} with an unknown outcome`),
    tile(
      "Lost",
      counted(it, it.lost),
      it.verdict ? others : "Counted at the end",
      isHarmed ? "bad" : "plain",
    ),
    timed("Back to full health", it.recovery_ms, recovery),
  ];
}

/** @param {Report} report */
function phases({ phase, verdict }) {
  const steps = Object.entries(PHASES).map(([name, label]) =>
    h("li", { "aria-current": name === phase && "step" }, label),
  );
  return verdict === null && h("ol.phases", { "aria-label": "Phases" }, steps);
}

/** @param {Report} report */
function timeline({ timeline }) {
  const items = timeline.map(({ at_ms, kind, text }) =>
    h(
      `li.${TONES[kind] ?? "plain"}`,
      {},
      h("time", {}, `${(at_ms / 1000).toFixed(3)} s`),
      h("span", {}, capital(text)),
    ),
  );
  return h("ol.events.timeline", {}, items);
}

/** @param {Report} report */
function checks({ checks, verdict }) {
  if (checks.length === 0) {
    return verdict
      ? empty("Nothing was judged", "The drill ended early.")
      : empty("Not judged yet", "Every replica is read back at the end.");
  }
  const items = checks.map(({ name, passed, detail }) => {
    const mark =
      passed === null
        ? badge("plain", "Not judged")
        : passed
          ? badge("good", "Met")
          : badge("bad", "Missed");
    return h("li", {}, h("div", {}, capital(name), h("small", {}, capital(detail))), mark);
  });
  return h("ul.checks", {}, items);
}

/**
 * @param {AbortSignal} signal
 * @param {string} id
 */
export function drillPage(signal, id) {
  const route = path`v1/drills/${id}`;
  /** @type {Feed<Report>} */
  const drill = new Feed(300, async (signal) =>
    drill.value?.verdict ? drill.value : request("GET", route, { signal }),
  );
  const [facts, actions, trouble, reasons] = [
    h("span.facts", { role: "status" }),
    h("div.actions"),
    h("div.stack"),
    h("div.stack"),
  ];
  const [tiles, progress, course, events, judged, map] = [
    h("dl.tiles"),
    h("div"),
    h("div"),
    h("div"),
    h("div"),
    h("div.stack"),
  ];

  /** @param {() => Promise<unknown>} action */
  const attempt = (action) => () => {
    patch(trouble);
    action().catch((error) => patch(trouble, failure(Problem.from(error))));
  };
  const abort = () =>
    button(
      "Abort",
      attempt(() => request("POST", `${route}/abort`)),
      "danger",
    );
  const exports = () =>
    EXPORTS.map(([label, suffix, ending]) =>
      button(
        `Save ${label}`,
        attempt(async () => download(`drill-${id}.${ending}`, await send("GET", route + suffix))),
      ),
    );

  /** @type {Report | undefined} */
  let shown;
  /** @param {Report} it */
  function show(it) {
    if (it === shown) return;
    if (!shown && it.verdict === null) map.append(leaderMap(signal));
    shown = it;
    patch(
      facts,
      verdictBadge(it),
      h("span", {}, `${it.scenario} · ${moment(it.started_at).slice(0, 19)}`),
    );
    patch(actions, it.verdict === null ? abort() : exports());
    patch(
      reasons,
      it.reasons.length > 0 &&
        notice(it.verdict === "fail" ? "bad" : "warn", it.reasons.map(sentence).join(" ")),
    );
    patch(tiles, figures(it));
    patch(progress, phases(it));
    patch(course, chart(it));
    patch(events, timeline(it));
    patch(judged, checks(it));
  }

  const above = h("a", { href: href("drills") }, "Drills");
  const story = [card("Slowest write", progress, course), map, card("Checks", null, judged)];
  const body = h("div.report", {}, h("div.stack", {}, story), card("Timeline", null, events));
  return [
    heading(`Drill #${id}`, { above, beside: facts, actions }),
    trouble,
    live(drill, signal, show, reasons, tiles, body),
  ];
}
