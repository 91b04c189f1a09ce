// Each topic's totals, and its rate of writes, which is how fast its end offsets grow.

import { Feed } from "../api/feed.js";
import { request } from "../api/request.js";
import { remember } from "../ui/plot.js";

/** @import { Int, PartitionTable, TopicColumns } from "../api/shapes.js" */
/**
 * @typedef {object} Totals
 * @property {number | null} records The offsets that are kept. Null while a leader is missing.
 * @property {number | null} size In bytes, of one replica.
 * @property {number | null} rate In records a second.
 */
/** @typedef {TopicColumns & Totals} TopicTraffic */

/** Idle topics are left out of `rates`. @type {{at: number, total: number, rates: Map<string, number>}[]} */
const history = [];
/** By topic id, each partition's last known end. @type {Map<string, (Int | null)[]>} */
let ends = new Map();
/** @type {number | undefined} */
let lastAt;

/**
 * How far `end` is past `start`, exactly even where both are huge.
 * @param {Int} start
 * @param {Int} end
 */
export function distance(start, end) {
  const isSmall = typeof start === "number" && typeof end === "number";
  return Math.max(0, isSmall ? end - start : Number(BigInt(end) - BigInt(start)));
}

/** @param {(Int | null)[]} numbers */
export const sum = (numbers) =>
  numbers.includes(null) ? null : numbers.map(Number).reduce((a, b) => a + b, 0);

/** @param {PartitionTable} table */
function digest({ node, at, topics }) {
  const seconds = lastAt !== undefined && at > lastAt ? (at - lastAt) / 1000 : null;
  const before = ends;
  const sample = { at, total: 0, rates: new Map() };
  [ends, lastAt] = [new Map(), at];
  const rows = topics.map((topic) => {
    const { start_offsets: starts = [], end_offsets: now = [], size_bytes: sizes = [] } = topic;
    const old = before.get(topic.id) ?? [];
    // An end may be missing or behind during an election. The writes are counted after it.
    const known = now.map((end, place) => {
      const was = old[place] ?? null;
      return end === null || (was !== null && was > end) ? was : end;
    });
    ends.set(topic.id, known);
    const written = sum(known.map((end, place) => distance(old[place] ?? end ?? 0, end ?? 0)));
    const rate = seconds && Number(written) / seconds;
    if (rate) sample.rates.set(topic.id, rate);
    sample.total += rate ?? 0;
    const kept = now.map((end, place) => (end === null ? null : distance(starts[place] ?? 0, end)));
    return { ...topic, records: sum(kept), size: sum(sizes), rate };
  });
  if (seconds) remember(history, sample);
  return { node, at, topics: rows, rate: seconds && sample.total };
}

export const traffic = new Feed(2000, async (signal) =>
  digest(await request("GET", "v1/partitions", { signal })),
);

/**
 * The rates of one topic, or else of all together.
 * @param {string} [id]
 */
export const rates = (id) =>
  history.map(({ at, total, rates }) => ({ at, value: id ? (rates.get(id) ?? 0) : total }));
