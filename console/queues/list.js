// Every work queue.

import { Feed } from "../api/feed.js";
import { request } from "../api/request.js";
import { h } from "../ui/dom.js";
import { count, duration, UNKNOWN } from "../ui/format.js";
import { badge, card, empty, heading, link, live } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Column } from "../ui/table.js" */
/** @import { Figures, Queue } from "./shapes.js" */

/** @param {Figures} figures */
export const oldest = ({ depth, oldest_age_ms }) => (depth ? duration(oldest_age_ms) : UNKNOWN);

/** @param {Queue} queue */
export function queueState({ problem, depth, in_flight }) {
  if (problem) return badge("bad", "Held up");
  if (depth === null) return badge("bad", "No leader");
  if (depth === 0) return badge("plain", "Empty");
  return in_flight > 0 ? badge("good", "Working") : badge("info", "Waiting");
}

/** @type {Column<Figures>[]} */
export const FIGURES = [
  { title: "Depth", kind: "number", cell: (it) => count(it.depth), sort: (it) => it.depth },
  { title: "Oldest", kind: "number", cell: oldest, sort: (it) => it.oldest_age_ms },
  {
    title: "In flight",
    kind: "number",
    cell: (it) => count(it.in_flight),
    sort: (it) => it.in_flight,
  },
  { title: "Retries", kind: "number", cell: (it) => count(it.retries), sort: (it) => it.retries },
  {
    title: "Dead letters",
    kind: "number",
    cell: (it) => count(it.dead_letters),
    sort: (it) => it.dead_letters,
  },
];

/** @type {Column<Queue>[]} */
const COLUMNS = [
  { title: "Name", kind: "wide", cell: (it) => link("queues", it.name), sort: (it) => it.name },
  { title: "State", cell: queueState },
  { title: "Topics", kind: "dim key", cell: (it) => it.topics.join(", ") },
  ...FIGURES,
];

function none() {
  const route = h("code", {}, "POST /v1/queues/NAME/receive");
  return empty("No queues yet", "One appears when a worker first asks for jobs, with ", route, ".");
}

/** @param {AbortSignal} signal */
export function queuesPage(signal) {
  /** @type {Feed<{queues: Queue[]}>} */
  const queues = new Feed(2000, (signal) => request("GET", "v1/queues", { signal }));
  const list = table({ noun: "queues", columns: COLUMNS, text: (it) => it.name, none });
  const all = card("All queues", list.filter, list.view);
  return [heading("Queues"), live(queues, signal, (it) => list.show(it.queues), all)];
}
