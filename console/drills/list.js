// The scenarios that can be run, and the reports of past drills.

import { Feed } from "../api/feed.js";
import { request } from "../api/request.js";
import { h, patch } from "../ui/dom.js";
import { capital, count, duration, moment, UNKNOWN } from "../ui/format.js";
import { badge, button, card, empty, heading, href, live, nodeChip } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { planDrill, planOwnDrill } from "./plan.js";

/** @import { Tone } from "../ui/parts.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { Scenario, Summary } from "./shapes.js" */

/** @type {Record<string, Tone>} */
const TONES = { pass: "good", fail: "bad", inconclusive: "warn" };

/** @param {Summary} drill */
export const verdictBadge = ({ verdict }) =>
  verdict === null ? badge("info", "Running") : badge(TONES[verdict] ?? "plain", capital(verdict));

/**
 * Losses are counted at the end, and not at all in a drill that is cut short. Until then, a zero
 * would be a claim that nobody has checked.
 * @param {Summary} drill
 * @param {number} faults
 */
export const counted = ({ verdict }, faults) =>
  faults > 0 || verdict === "pass" || verdict === "fail" ? count(faults) : UNKNOWN;

/** @param {Summary} it */
const title = (it) =>
  h("a.name", { href: href("drills", String(it.id)) }, `#${it.id} ${it.scenario}`);

/** @param {Summary} it */
const victims = (it) =>
  h(
    "span.chips",
    {},
    it.victims.map((node) => nodeChip(node, String(node))),
  );

/** @type {Column<Summary>[]} */
const COLUMNS = [
  { title: "Drill", kind: "wide", cell: title, sort: (it) => it.id },
  { title: "Verdict", cell: verdictBadge, sort: (it) => it.verdict ?? "" },
  { title: "Started", kind: "dim", cell: (it) => moment(it.started_at).slice(0, 19) },
  { title: "Victims", cell: victims },
  {
    title: "Longest gap",
    kind: "number",
    cell: (it) => duration(it.write_gap_ms),
    sort: (it) => it.write_gap_ms,
  },
  { title: "Acknowledged", kind: "number", cell: (it) => count(it.acknowledged) },
  { title: "Lost", kind: "number", cell: (it) => counted(it, it.lost) },
];

/** @param {AbortSignal} signal */
export function drillsPage(signal) {
  /** @type {Feed<{scenarios: Scenario[]}>} */
  const scenarios = new Feed(5000, (signal) => request("GET", "v1/drills/scenarios", { signal }));
  /** @type {Feed<{drills: Summary[]}>} */
  const drills = new Feed(2000, (signal) => request("GET", "v1/drills", { signal }));
  const choices = h("div.scenarios");
  /** @param {Scenario} it */
  const choice = (it) =>
    button([h("strong", {}, it.name), h("small", {}, it.description)], () => planDrill(it));
  const reports = table({
    noun: "reports",
    columns: COLUMNS,
    pageRows: 10,
    none: () =>
      empty("No drills yet", "Choose a scenario. You see its plan before anything breaks."),
  });
  const own = button("Write your own", () =>
    planOwnDrill(scenarios.value?.scenarios[0]?.toml ?? ""),
  );
  const beside = h("span.facts", {}, "Break the cluster on purpose, and see that nothing is lost.");
  return [
    heading("Drills", { beside }),
    live(
      scenarios,
      signal,
      (it) => patch(choices, it.scenarios.map(choice)),
      card("Scenarios", own, choices),
    ),
    live(drills, signal, (it) => reports.show(it.drills), card("Reports", null, reports.view)),
  ];
}
