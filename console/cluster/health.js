// The cluster's health, and what has changed in it since the console was opened.

import { Feed } from "../api/feed.js";
import { request } from "../api/request.js";
import { capital, plural } from "../ui/format.js";

/** @import { Health } from "../api/shapes.js" */
/** @import { Tone } from "../ui/parts.js" */

const MOST_EVENTS = 100;
/** A frozen node refuses no connection, so only a short wait shows that it is lost. */
const PATIENCE_MS = 4000;

/** The newest is first. @type {{at: number, tone: Tone, text: string}[]} */
export const events = [];

/**
 * @param {Tone} tone
 * @param {string} text
 */
function note(tone, text) {
  events.unshift({ at: Date.now(), tone, text });
  events.splice(MOST_EVENTS);
}

/**
 * @param {Health} before
 * @param {Health} now
 */
function noteChanges(before, now) {
  const old = new Map(before.nodes.map((node) => [node.id, node]));
  for (const { id, up } of now.nodes) {
    const was = old.get(id);
    if (!was) note("info", `Node ${id} joined`);
    else if (was.up !== up) note(up ? "good" : "bad", `Node ${id} ${up ? "is back" : "went down"}`);
  }
  for (const id of old.keys()) {
    if (!now.nodes.some((node) => node.id === id)) note("info", `Node ${id} left`);
  }
  if (now.controller !== before.controller) {
    if (now.controller === null) note("bad", "There is no controller");
    else note("info", `Node ${now.controller} became the controller`);
  }
  // A new topic adds leaders too, and that is no failover.
  if (now.partitions === before.partitions) {
    const gains = now.nodes.flatMap(({ id, leaders }) => {
      const gain = leaders - (old.get(id)?.leaders ?? 0);
      return gain > 0 ? [`node ${id} took over ${plural(gain, "partition")}`] : [];
    });
    if (gains.length > 0) note("info", capital(gains.join(", ")));
  }
  if (now.leaderless_partitions > 0 && before.leaderless_partitions === 0) {
    note("bad", `No leader for ${plural(now.leaderless_partitions, "partition")}`);
  }
  if (now.healthy && !before.healthy) note("good", "The cluster is healthy");
}

/** @type {Feed<Health>} */
export const health = new Feed(500, async (signal) => {
  const now = await request("GET", "v1/health", { signal, patienceMs: PATIENCE_MS });
  if (health.value) noteChanges(health.value, now);
  return now;
});

/**
 * One word for the whole cluster.
 * @returns {[Tone, string]}
 */
export function verdict() {
  const { value, problem } = health;
  if (problem?.code === "forbidden") return ["plain", "Limited view"];
  if (problem) return ["bad", problem.code === "unreachable" ? "No answer" : "Unknown"];
  if (!value) return ["plain", "Connecting"];
  if (value.healthy) return ["good", "Healthy"];
  const isMoving = value.moves > 0 || value.rebalancing;
  if (isMoving && value.problems.length === 1) return ["info", "Moving replicas"];
  const isDown = value.controller === null || value.leaderless_partitions > 0;
  return isDown ? ["bad", "Unavailable"] : ["warn", "Degraded"];
}
