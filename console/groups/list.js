// Every consumer group, and how far behind each is.

import { Feed } from "../api/feed.js";
import { request } from "../api/request.js";
import { h } from "../ui/dom.js";
import { capital, count } from "../ui/format.js";
import { badge, card, empty, heading, link, live } from "../ui/parts.js";
import { remember, sparkline } from "../ui/plot.js";
import { table } from "../ui/table.js";

/** @import { Group } from "../api/shapes.js" */
/** @import { Column } from "../ui/table.js" */

/** Groups that have caught up are left out. @type {{at: number, lags: Map<string, number | null>}[]} */
const history = [];

/** @type {Feed<Group[]>} */
export const groups = new Feed(2000, async (signal) => {
  /** @type {{groups: Group[]}} */
  const { groups } = await request("GET", "v1/groups", { signal });
  const behind = groups.filter(({ lag }) => lag !== 0);
  const lags = new Map(behind.map(({ name, lag }) => [name, lag === null ? null : Number(lag)]));
  remember(history, { at: Date.now(), lags });
  return groups;
});

/**
 * A group's lag, for as long as the list has been watched.
 * @param {string} name
 */
export const lags = (name) =>
  history.map(({ at, lags }) => ({ at, value: lags.has(name) ? (lags.get(name) ?? null) : 0 }));

/** @param {{state: string}} group */
export function groupState({ state }) {
  const words = state.replace(/(?<=[a-z])(?=[A-Z])|_/g, " ").toLowerCase();
  return badge(words === "stable" ? "good" : words === "empty" ? "plain" : "warn", capital(words));
}

/** @type {Column<Group>[]} */
const COLUMNS = [
  { title: "Name", kind: "wide", cell: (it) => link("groups", it.name), sort: (it) => it.name },
  { title: "State", cell: groupState, sort: (it) => it.state },
  { title: "Protocol", kind: "dim", cell: (it) => it.protocol, sort: (it) => it.protocol },
  { title: "Members", kind: "number", cell: (it) => count(it.members), sort: (it) => it.members },
  {
    title: "Partitions",
    kind: "number",
    cell: (it) => count(it.partitions),
    sort: (it) => it.partitions,
  },
  { title: "Lag", kind: "number", cell: (it) => count(it.lag), sort: (it) => it.lag },
  { title: "Trend", cell: (it) => sparkline(lags(it.name)) },
];

function none() {
  const command = h("code", {}, "plait consume TOPIC -g GROUP");
  return empty("No groups yet", "One appears when a consumer joins it. Try ", command, ".");
}

/** @param {AbortSignal} signal */
export function groupsPage(signal) {
  const list = table({ noun: "groups", columns: COLUMNS, text: (it) => it.name, none });
  const all = card("All groups", list.filter, list.view);
  return [heading("Groups"), live(groups, signal, list.show, all)];
}
