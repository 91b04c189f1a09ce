// The map of nodes, each holding the partitions that it leads. In a failover they fly to the others.

import { Feed } from "../api/feed.js";
import { request } from "../api/request.js";
import { health } from "../cluster/health.js";
import { h, patch } from "../ui/dom.js";
import { capital, count, plural, sentence } from "../ui/format.js";
import { input } from "../ui/forms.js";
import { badge, card, failure, href, nodeChip } from "../ui/parts.js";
import { Cells } from "./cells.js";
import { paint } from "./paint.js";

/** @import { NodeHealth, PartitionTable } from "../api/shapes.js" */
/** @import { Cell } from "./cells.js" */

const PERIOD_MS = 300;
const CALM = matchMedia("(prefers-reduced-motion: reduce)");
const DARK = matchMedia("(prefers-color-scheme: dark)");

/**
 * @param {NodeHealth} node
 * @param {boolean} isController
 */
function nodeBox(node, isController) {
  const { id, up, problem, leaders, replicas, rack, kafka_address } = node;
  const role = node.state === "active" ? null : badge("info", capital(node.state));
  const state = !up ? badge("bad", "Down") : problem ? badge("warn", "Not ready") : role;
  const top = [
    h("h3", {}, nodeChip(id)),
    isController ? badge("plain", "Controller") : null,
    state,
  ];
  const load = `Leads ${count(leaders)} of ${count(replicas)}`;
  return h(
    up ? "div.node" : "div.node.down",
    { role: "group", "aria-label": `Node ${id}` },
    h("header", {}, top),
    h("div.bay", { "data-node": id }, problem && leaders === 0 && sentence(problem)),
    h("footer", {}, h("span", {}, load), h("span", {}, rack && `${rack} · `, kafka_address)),
  );
}

/** @param {Cell} cell */
function describe({ topic, partition, leader, home, fullness }) {
  const lead = leader === null ? "has no leader" : `is led by node ${leader}`;
  const away = leader !== null && leader !== home && `, in place of node ${home}`;
  const short = leader !== null && fullness < 1 && " A replica is down or behind.";
  return h("span", {}, h("strong", {}, `${topic}/${partition}`), ` ${lead}`, away, ".", short);
}

const legend = () => [
  h("span.key.whole", {}, "A partition, in its usual leader’s colour"),
  h("span.key.short", {}, "Short of a replica"),
  h("span.key.none", {}, "No leader"),
];

/** @param {AbortSignal} signal */
export function leaderMap(signal) {
  /** @type {Feed<PartitionTable>} */
  const leaders = new Feed(PERIOD_MS, (signal) =>
    request("GET", "v1/partitions", { query: { offsets: false }, signal }),
  );
  const cells = new Cells();
  const [nodes, caption] = [h("div.nodes"), h("div.caption", { "aria-live": "polite" })];
  const label = "Highlight a topic";
  const filter = input({ type: "search", placeholder: label, "aria-label": label, oninput: draw });
  /** Its place in `cells.all`, or -1. */
  let chosen = -1;
  let frame = 0;

  const wanted = () => filter.value.trim().toLowerCase();

  function draw() {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame((now) => {
      paint(canvas, cells, { now, filter: wanted(), chosen: cells.all[chosen] });
      if (now < cells.stillAt && !signal.aborted) draw();
    });
  }

  /** @param {boolean} flies */
  function arrange(flies) {
    const origin = canvas.getBoundingClientRect();
    const bays = new Map();
    for (const bay of nodes.querySelectorAll(".bay")) {
      const { x, y, width, height } = bay.getBoundingClientRect();
      const box = { x: Math.round(x - origin.x), y: Math.round(y - origin.y), width, height };
      bays.set(Number(bay.getAttribute("data-node")), box);
    }
    cells.arrange(bays, flies && !CALM.matches ? performance.now() : undefined);
    draw();
  }

  function explain() {
    const [cell, { value, problem }] = [cells.all[chosen], leaders];
    if (problem && problem.code !== "unreachable") return patch(caption, failure(problem));
    if (cell) return patch(caption, describe(cell));
    if (!value || cells.all.length > 0) return patch(caption, legend());
    const create = h("a", { href: href("topics") }, "Create a topic");
    patch(caption, h("span", {}, create, ", and its partitions appear here."));
  }

  /** @param {number} place */
  function choose(place) {
    if (place === chosen) return;
    chosen = place;
    canvas.classList.toggle("points", place >= 0);
    explain();
    draw();
  }

  function open() {
    const cell = cells.all[chosen];
    if (cell) location.hash = href("topics", cell.topic, "partitions");
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Enter") return open();
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const skipped = /Up|Down/.test(event.key) && cells.all[chosen]?.topic;
    for (let place = chosen + step; cells.all[place]; place += step) {
      const { topic } = cells.all[place];
      if (topic !== skipped && topic.toLowerCase().includes(wanted())) return choose(place);
    }
  }

  /** @param {MouseEvent} event */
  function point({ offsetX, offsetY }) {
    const cell = cells.at(offsetX, offsetY);
    choose(cell ? cells.all.indexOf(cell) : -1);
  }

  const canvas = /** @type {HTMLCanvasElement} */ (
    h("canvas", {
      tabindex: 0,
      role: "application",
      onkeydown,
      onpointermove: point,
      onpointerleave: () => choose(-1),
      onblur: () => choose(-1),
      onclick: (event) => {
        point(event);
        open();
      },
    })
  );

  let nodeIds = "";
  health.watch(signal, () => {
    const { nodes: all = [], controller, partitions = 0 } = health.value ?? {};
    patch(
      nodes,
      all.map((node) => nodeBox(node, node.id === controller)),
    );
    nodes.classList.toggle("crowded", partitions > 1000 * all.length);
    if (nodeIds !== String(all.map(({ id }) => id))) arrange(false);
    nodeIds = String(all.map(({ id }) => id));
  });
  leaders.watch(signal, () => {
    if (leaders.value && cells.update(leaders.value)) arrange(true);
    const total = plural(cells.all.length, "partition");
    canvas.ariaLabel = `Map of ${total}. The arrow keys choose one, and Enter opens its topic.`;
    explain();
  });
  const [resized, themed] = [new ResizeObserver(() => arrange(false)), new MutationObserver(draw)];
  resized.observe(nodes);
  themed.observe(document.documentElement, { attributeFilter: ["data-theme"] });
  DARK.addEventListener("change", draw, { signal });
  signal.addEventListener("abort", () => {
    resized.disconnect();
    themed.disconnect();
  });
  return card("Who leads what", filter, h("div.map", {}, nodes, canvas), caption);
}
