// A topic's partitions, and the forms that add some and move their leaders.

import { path, request } from "../api/request.js";
import { traffic } from "../cluster/traffic.js";
import { h } from "../ui/dom.js";
import { bytes, offset, plural } from "../ui/format.js";
import { ask, field, input, numberIn, select } from "../ui/forms.js";
import { badge, button, card, loading, nodeChip, toast } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Feed } from "../api/feed.js" */
/** @import { Int, PartitionInfo, TopicDescription } from "../api/shapes.js" */
/** @import { Column } from "../ui/table.js" */
/** @typedef {PartitionInfo & Record<"start" | "end" | "size", Int | null | undefined>} Row */

/** @param {Row} row */
function replicaChips({ replicas, in_sync, offline }) {
  const chips = replicas.map((node) => {
    if (offline.includes(node)) return badge("bad", `${node} down`);
    return in_sync.includes(node) ? nodeChip(node, String(node)) : badge("warn", `${node} behind`);
  });
  return h("span.chips", {}, chips);
}

/**
 * @param {string} name
 * @param {Feed<TopicDescription>} topic
 */
function grow(name, topic) {
  const least = (topic.value?.partitions.length ?? 0) + 1;
  const total = input({ type: "number", required: true, min: least, value: least });
  ask({
    title: "Add partitions",
    action: "Add",
    body: field("New total", total, "Keys will go to other partitions, and none can be removed."),
    async submit() {
      const body = { total: numberIn(total) };
      await request("POST", path`v1/topics/${name}/partitions`, { body });
      topic.refresh();
      toast(`${name} has ${plural(total.valueAsNumber, "partition")}.`);
    },
  });
}

/**
 * @param {string} name
 * @param {Feed<TopicDescription>} topic
 * @param {Row} row
 */
function moveLeader(name, topic, { partition, leader, in_sync }) {
  const heirs = in_sync.filter((node) => node !== leader);
  const node = select(Object.fromEntries(heirs.map((id) => [id, `Node ${id}`])));
  ask({
    title: `Move the leader of partition ${partition}`,
    action: "Move",
    body: field("New leader", node, "Leadership returns by itself to the first replica."),
    async submit() {
      const body = { node: Number(node.value) };
      await request("POST", path`v1/topics/${name}/partitions/${partition}/leader`, { body });
      topic.refresh();
      toast(`Node ${body.node} leads partition ${partition}.`);
    },
  });
}

/**
 * @param {AbortSignal} signal
 * @param {string} name
 * @param {Feed<TopicDescription>} topic
 */
export function partitionsTab(signal, name, topic) {
  /** @param {Row} row */
  const move = (row) =>
    row.in_sync.length > 1 && button("Move leader", () => moveLeader(name, topic, row), "small");
  /** @param {Row} row */
  const leader = (row) => (row.leader === null ? badge("bad", "None") : nodeChip(row.leader));
  /** @type {Column<Row>[]} */
  const columns = [
    { title: "Partition", cell: (it) => it.partition, sort: (it) => it.partition },
    { title: "Leader", cell: leader, sort: (it) => it.leader },
    { title: "Replicas", cell: replicaChips, sort: (it) => it.in_sync.length },
    { title: "Term", kind: "number", cell: (it) => offset(it.term), sort: (it) => it.term },
    {
      title: "First offset",
      kind: "number",
      cell: (it) => offset(it.start),
      sort: (it) => it.start,
    },
    { title: "Next offset", kind: "number", cell: (it) => offset(it.end), sort: (it) => it.end },
    { title: "Size", kind: "number", cell: (it) => bytes(it.size), sort: (it) => it.size },
    { title: "", kind: "number", cell: move },
  ];
  const list = table({ noun: "partitions", columns, none: loading });
  const show = () => {
    const own = traffic.value?.topics.find(({ id }) => id === topic.value?.id);
    const rows = topic.value?.partitions.map((info) => ({
      ...info,
      start: own?.start_offsets?.[info.partition],
      end: own?.end_offsets?.[info.partition],
      size: own?.size_bytes?.[info.partition],
    }));
    list.show(rows ?? []);
  };
  topic.watch(signal, show);
  traffic.watch(signal, show);
  return card(
    "Partitions",
    button("Add partitions", () => grow(name, topic)),
    list.view,
  );
}
