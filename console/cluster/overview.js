// Is it healthy, who is behind, and what just happened?

import { groups } from "../groups/list.js";
import { leaderMap } from "../map/map.js";
import { h, patch } from "../ui/dom.js";
import { bytes, clock, count, plural, rough, sentence, UNKNOWN } from "../ui/format.js";
import { badge, card, empty, heading, link, live, notice, tile } from "../ui/parts.js";
import { plot } from "../ui/plot.js";
import { events, health, verdict } from "./health.js";
import { rates, sum, traffic } from "./traffic.js";

/** @import { Health } from "../api/shapes.js" */

/** @param {Health} cluster */
function nodesTile({ nodes, controller }) {
  const down = nodes.filter(({ up }) => !up).map(({ id }) => id);
  const figure = [nodes.length - down.length, h("small", {}, ` of ${nodes.length}`)];
  if (controller === null) return tile("Nodes up", figure, "No controller", "bad");
  if (down.length === 0) return tile("Nodes up", figure, `Node ${controller} is the controller`);
  const note = down.length === 1 ? `Node ${down[0]} is down` : `Nodes ${down.join(", ")} are down`;
  return tile("Nodes up", figure, note, "warn");
}

/** @param {Health} cluster */
function partitionsTile(cluster) {
  const { leaderless_partitions: leaderless, under_replicated_partitions: short } = cluster;
  const total = count(cluster.partitions);
  if (leaderless) return tile("Partitions", total, `${count(leaderless)} without a leader`, "bad");
  if (short) return tile("Partitions", total, `${count(short)} short of a replica`, "warn");
  const topics = traffic.value?.topics;
  return tile("Partitions", total, topics && `In ${plural(topics.length, "topic")}`);
}

function trafficTile() {
  const size = traffic.value && sum(traffic.value.topics.map(({ size }) => size));
  return tile(
    "Records a second",
    rough(traffic.value?.rate),
    size != null && `${bytes(size)} kept`,
  );
}

function lagTile() {
  const all = groups.value;
  if (!all || groups.problem) return tile("Consumer lag", UNKNOWN, groups.problem?.message);
  if (all.length === 0) return tile("Consumer lag", UNKNOWN, "No groups yet");
  const worst = all.reduce((a, b) => ((b.lag ?? 0) > (a.lag ?? 0) ? b : a));
  const total = sum(all.map(({ lag }) => lag));
  const calm = total === null ? "Unknown without a leader" : "Every group has caught up";
  const note = worst.lag ? ["Most in ", link("groups", worst.name)] : calm;
  return tile("Consumer lag", rough(total), note);
}

function eventList() {
  if (events.length === 0) {
    return empty("Nothing has changed", "Failures and elections appear here while this is open.");
  }
  const items = events.map(({ at, tone, text }) =>
    h(`li.${tone}`, {}, h("time", {}, clock(at)), h("span", {}, text)),
  );
  return h("ol.events", { tabindex: 0, "aria-label": "Events" }, items);
}

/**
 * @param {"bad" | "warn" | "info"} tone
 * @param {string[]} lines
 */
const findings = (tone, lines) =>
  lines.length > 0 &&
  notice(
    tone,
    lines.map((line) => h("p", {}, sentence(line))),
  );

/** @param {AbortSignal} signal */
export function overviewPage(signal) {
  const [state, notices, happened] = [h("span", { role: "status" }), h("div.stack"), h("div")];
  const tiles = h("dl.tiles");
  const writes = plot("Records written a second", rough);
  /** @param {Health} cluster */
  const show = (cluster) => {
    const tone = verdict()[0] === "bad" ? "bad" : "warn";
    patch(notices, findings(tone, cluster.problems), findings("info", cluster.warnings));
    patch(tiles, nodesTile(cluster), partitionsTile(cluster), trafficTile(), lagTile());
    patch(happened, eventList());
  };
  health.watch(signal, () => patch(state, badge(...verdict())));
  traffic.watch(signal, () => writes.show(rates()));
  groups.watch(signal, () => health.value && show(health.value));
  const lower = h("div.pair", {}, writes.view, card("What just happened", null, happened));
  return [
    heading("Overview", { beside: state }),
    live(health, signal, show, tiles, leaderMap(signal), notices, lower),
  ];
}
