// Reads through a topic for the records that match, and keeps a bounded number of them.

import { path, request } from "../api/request.js";
import { glimpse, textOf } from "./bytes.js";

/** @import { Fields, Int, RecordPage, StoredRecord } from "../api/shapes.js" */
/**
 * @typedef {object} Found
 * @property {number} partition
 * @property {Int} offset
 * @property {Int} timestamp
 * @property {ReturnType<typeof glimpse>} key
 * @property {ReturnType<typeof glimpse>} value
 * @property {StoredRecord} [record] Unless it is large. It is then read again when it is opened.
 */

export const MOST_FOUND = 1000;
const LARGEST_KEPT = 16 << 10;

/** @param {Fields} fields */
const length = ({ key, key_base64, value, value_base64 }) =>
  (key ?? key_base64 ?? "").length + (value ?? value_base64 ?? "").length;

export class Scan {
  /** @type {Found[]} */
  found = [];
  /** How many records have been looked at, and about how many bytes. */
  records = 0;
  bytes = 0;
  matches = 0;
  isCaughtUp = false;
  /** @type {string | undefined} */
  #cursor;

  /**
   * @param {string} topic
   * @param {{from: string, partition: string, filter: string}} asked
   */
  constructor(topic, asked) {
    this.topic = topic;
    this.asked = asked;
    this.isNewestFirst = asked.from.startsWith("-");
  }

  /**
   * Reads one page more.
   * @param {AbortSignal} signal
   * @param {{limit: number, wait_ms?: number}} bounds
   */
  async advance(signal, bounds) {
    const { from, partition, filter } = this.asked;
    const query = { ...bounds, ...(this.#cursor ? { cursor: this.#cursor } : { from, partition }) };
    /** @type {RecordPage} */
    const page = await request("GET", path`v1/topics/${this.topic}/records`, { query, signal });
    signal.throwIfAborted();
    [this.#cursor, this.isCaughtUp] = [page.cursor, page.caught_up];
    const wanted = filter.toLowerCase();
    /** @param {Fields} it */
    const has = (it) =>
      textOf(it, "key").toLowerCase().includes(wanted) ||
      textOf(it, "value").toLowerCase().includes(wanted);
    for (const record of page.records) {
      const size = record.headers.reduce((size, it) => size + length(it) + 16, length(record));
      this.records += 1;
      this.bytes += size;
      if (wanted && !has(record) && !record.headers.some(has)) continue;
      const { partition, offset, timestamp } = record;
      const [key, value] = [glimpse(record, "key"), glimpse(record, "value")];
      const kept = size <= LARGEST_KEPT ? record : undefined;
      this.matches += 1;
      this.found.push({ partition, offset, timestamp, key, value, record: kept });
    }
    if (!this.isNewestFirst) return;
    /** @type {(a: Int, b: Int) => number} */
    const later = (a, b) => Number(b > a) - Number(b < a);
    // Within one partition the offsets give the order, whatever times the producers claim.
    const isOne = this.found.every((it) => it.partition === this.found[0].partition);
    this.found.sort(
      (a, b) => (isOne ? 0 : later(a.timestamp, b.timestamp)) || later(a.offset, b.offset),
    );
    this.found.splice(MOST_FOUND);
  }
}
