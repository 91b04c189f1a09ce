// Every topic, and the form that creates one.

import { request } from "../api/request.js";
import { rates, traffic } from "../cluster/traffic.js";
import { h } from "../ui/dom.js";
import { bytes, count, rough } from "../ui/format.js";
import { ask, field, input, numberIn, pairs, textarea } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { badge, button, card, empty, heading, href, link, live, toast } from "../ui/parts.js";
import { sparkline } from "../ui/plot.js";
import { table } from "../ui/table.js";

/** @import { TopicTraffic } from "../cluster/traffic.js" */
/** @import { Column } from "../ui/table.js" */

/** @param {TopicTraffic} topic */
const trouble = ({ leaders, lagging }) =>
  leaders.includes(null) ? 0 : lagging.some(Boolean) ? 1 : 2;

/** @param {TopicTraffic} topic */
export function topicState(topic) {
  const level = trouble(topic);
  if (level === 0) return badge("bad", "No leader");
  return level === 1 ? badge("warn", "Short of a replica") : badge("good", "In sync");
}

/** @type {Column<TopicTraffic>[]} */
const COLUMNS = [
  { title: "Name", kind: "wide", cell: (it) => link("topics", it.name), sort: (it) => it.name },
  { title: "State", cell: topicState, sort: trouble },
  {
    title: "Partitions",
    kind: "number",
    cell: (it) => count(it.leaders.length),
    sort: (it) => it.leaders.length,
  },
  { title: "Replicas", kind: "number", cell: (it) => it.replicas, sort: (it) => it.replicas },
  { title: "Records", kind: "number", cell: (it) => count(it.records), sort: (it) => it.records },
  { title: "Size", kind: "number", cell: (it) => bytes(it.size), sort: (it) => it.size },
  { title: "Records/s", kind: "number", cell: (it) => rough(it.rate), sort: (it) => it.rate },
  { title: "Trend", cell: (it) => sparkline(rates(it.id)) },
];

function create() {
  const name = input({ required: true });
  const partitions = input({ type: "number", min: 1, placeholder: "Default" });
  const replicas = input({ type: "number", min: 1, placeholder: "Default" });
  const settings = textarea({ rows: 3, placeholder: "retention.ms=86400000" });
  ask({
    title: "Create a topic",
    action: "Create",
    body: [
      field("Name", name, "Letters, digits, dots, dashes and underscores."),
      h("div.fields", {}, field("Partitions", partitions), field("Replicas", replicas)),
      field("Settings", settings, "One name=value on each line. They can be changed later."),
    ],
    async submit() {
      const config = pairs("settings", settings.value).map((it) => [it.key, it.value.trim()]);
      const body = {
        name: name.value.trim(),
        partitions: numberIn(partitions),
        replicas: numberIn(replicas),
        config: Object.fromEntries(config),
      };
      await request("POST", "v1/topics", { body });
      traffic.refresh();
      toast(`Created ${body.name}.`);
      location.hash = href("topics", body.name);
    },
  });
}

/** @param {AbortSignal} signal */
export function topicsPage(signal) {
  const list = table({
    noun: "topics",
    columns: COLUMNS,
    text: (topic) => topic.name,
    none: () =>
      empty("No topics yet", "Choose Create topic, or write to one with any Kafka client."),
  });
  const actions = [
    h("a.button", { href: href("defaults") }, "Default settings"),
    button([icon("plus"), "Create topic"], create, "primary"),
  ];
  const all = card("All topics", list.filter, list.view);
  return [heading("Topics", { actions }), live(traffic, signal, (it) => list.show(it.topics), all)];
}
