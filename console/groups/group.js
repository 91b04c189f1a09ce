// One group: its lag, its members, and its place in each partition.

import { Feed } from "../api/feed.js";
import { path, request } from "../api/request.js";
import { distance } from "../cluster/traffic.js";
import { h, patch } from "../ui/dom.js";
import { count, moment, offset, rough, UNKNOWN } from "../ui/format.js";
import { ask } from "../ui/forms.js";
import { button, card, empty, heading, href, link, live, toast } from "../ui/parts.js";
import { plot, remember } from "../ui/plot.js";
import { table } from "../ui/table.js";
import { groupState, groups, lags } from "./list.js";
import { seek } from "./seek.js";

/** @import { GroupDescription, Member, Progress } from "../api/shapes.js" */
/** @import { Point } from "../ui/plot.js" */
/** @import { Column } from "../ui/table.js" */

/** @type {Column<Member & {held: number}>[]} */
const MEMBERS = [
  {
    title: "Member",
    kind: "wide",
    cell: (it) => h("span", { title: it.id }, it.id),
    sort: (it) => it.id,
  },
  {
    title: "Client",
    kind: "key",
    cell: (it) => it.client_id || UNKNOWN,
    sort: (it) => it.client_id,
  },
  { title: "Instance", kind: "key", cell: (it) => it.instance_id ?? UNKNOWN },
  { title: "Host", kind: "dim", cell: (it) => it.host || UNKNOWN, sort: (it) => it.host },
  { title: "Partitions", kind: "number", cell: (it) => count(it.held), sort: (it) => it.held },
];

/** @type {Column<Progress>[]} */
const PARTITIONS = [
  { title: "Topic", kind: "wide", cell: (it) => link("topics", it.topic), sort: (it) => it.topic },
  { title: "Partition", kind: "number", cell: (it) => it.partition },
  { title: "Committed", kind: "number", cell: (it) => offset(it.committed_offset) },
  { title: "End", kind: "number", cell: (it) => offset(it.end_offset) },
  { title: "Lag", kind: "number", cell: (it) => count(it.lag), sort: (it) => it.lag },
  {
    title: "Last commit",
    kind: "dim",
    cell: (it) => moment(it.committed_at).slice(0, 19),
    sort: (it) => it.committed_at,
  },
  {
    title: "Member",
    kind: "dim key",
    cell: (it) => it.member ?? UNKNOWN,
    sort: (it) => it.member ?? "",
  },
];

/**
 * How many records the committed offsets have moved on by.
 * @param {Progress[]} before
 * @param {Progress[]} now
 */
function advance(before, now) {
  const old = new Map(before.map((it) => [`${it.topic}/${it.partition}`, it.committed_offset]));
  return now.reduce((total, { topic, partition, committed_offset: to }) => {
    const from = old.get(`${topic}/${partition}`);
    return from == null || to === null ? total : total + distance(from, to);
  }, 0);
}

/** @param {string} name */
function remove(name) {
  ask({
    title: "Delete this group?",
    action: "Delete",
    isDangerous: true,
    body: h(
      "p",
      {},
      "This deletes ",
      h("strong", {}, name),
      " and its offsets. No record is deleted.",
    ),
    async submit() {
      await request("DELETE", path`v1/groups/${name}`);
      groups.value = undefined;
      toast(`Deleted ${name}.`);
      location.hash = href("groups");
    },
  });
}

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function groupPage(signal, name) {
  const lagPoints = lags(name);
  /** @type {Point[]} */
  const ratePoints = [];
  let lastAt = 0;
  /** @type {Feed<GroupDescription>} */
  const group = new Feed(2000, async (signal) => {
    /** @type {GroupDescription} */
    const now = await request("GET", path`v1/groups/${name}`, { signal });
    const at = Date.now();
    remember(lagPoints, { at, value: now.lag === null ? null : Number(now.lag) });
    if (group.value && at > lastAt) {
      const moved = advance(group.value.partitions, now.partitions);
      remember(ratePoints, { at, value: (1000 * moved) / (at - lastAt) });
    }
    lastAt = at;
    return now;
  });

  const facts = h("span.facts");
  const [lag, rate] = [plot("Lag, in records", rough), plot("Records committed a second", rough)];
  const members = table({
    noun: "members",
    columns: MEMBERS,
    pageRows: 10,
    none: () => empty("Nobody is consuming", "The offsets are kept, and Seek can move them."),
  });
  const partitions = table({
    noun: "partitions",
    columns: PARTITIONS,
    text: (it) => `${it.topic}/${it.partition} ${it.member ?? ""}`,
    none: () => empty("No offsets yet", "They appear when a member commits, or after a seek."),
  });

  /** @param {GroupDescription} it */
  function show(it) {
    const coordinator = it.coordinator === null ? "no coordinator" : `on node ${it.coordinator}`;
    const text = `${it.protocol} protocol · generation ${it.generation} · ${coordinator}`;
    patch(facts, groupState(it), h("span", {}, text));
    lag.show(lagPoints);
    rate.show(ratePoints);
    const held = Map.groupBy(it.partitions, ({ member }) => member);
    members.show(it.members.map((own) => ({ ...own, held: held.get(own.id)?.length ?? 0 })));
    partitions.show(it.partitions);
  }

  const sought = () => {
    // A seek is not consumption, so no rate is taken across it.
    lastAt = Infinity;
    group.refresh();
  };
  const actions = [
    button("Delete", () => remove(name)),
    button("Seek", () => seek(name, group.value?.partitions ?? [], sought), "primary"),
  ];
  return [
    heading(name, { above: h("a", { href: href("groups") }, "Groups"), beside: facts, actions }),
    live(
      group,
      signal,
      show,
      h("div.pair.low", {}, lag.view, rate.view),
      card("Members", null, members.view),
      card("Offsets", partitions.filter, partitions.view),
    ),
  ];
}
