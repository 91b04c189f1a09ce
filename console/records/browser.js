// Finds, lists and tails a topic's records.

import { sleep } from "../api/feed.js";
import { Problem } from "../api/request.js";
import { traffic } from "../cluster/traffic.js";
import { h, patch } from "../ui/dom.js";
import { count, moment, offset, plural } from "../ui/format.js";
import { field, input } from "../ui/forms.js";
import { button, empty, failure, loading } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { showGlimpse } from "./bytes.js";
import { inspect } from "./inspect.js";
import { MOST_FOUND, Scan } from "./scan.js";
import { startFields } from "./start.js";

/** @import { Feed } from "../api/feed.js" */
/** @import { TopicDescription } from "../api/shapes.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { Found } from "./scan.js" */

/** A search stops at the first of these, and goes on when it is asked to. */
const STRIDE = { matches: 100, records: 100_000, bytes: 32 << 20 };
/** How many of the newest records are read, of all partitions together. */
const NEWEST = { listed: MOST_FOUND, searched: 20_000 };
const PAGE_RECORDS = 2000;
const STARTS = { newest: "Newest", start: "Oldest", offset: "An offset", time: "A time" };

/**
 * How many of each partition's last records fit in one stride.
 * @param {TopicDescription} topic
 * @param {string} range
 * @param {string} filter
 */
function newestDepth({ id, partitions }, range, filter) {
  const [first, last = first] = range.split("-");
  const width = Number(last || partitions.length - 1) - Number(first) + 1;
  const { size, records } = traffic.value?.topics.find((it) => it.id === id) ?? {};
  const affordable = size && records ? (STRIDE.bytes / 2 / size) * records : Infinity;
  const total = Math.min(filter ? NEWEST.searched : NEWEST.listed, affordable);
  return Math.ceil(total / (width >= 1 ? width : partitions.length));
}

/** @param {Scan} scan */
function progress({ asked, records, matches, found, isCaughtUp, isNewestFirst }) {
  const read = asked.filter
    ? `${count(matches)} of ${plural(records, "record")} ${matches === 1 ? "matches" : "match"}`
    : plural(records, "record");
  const shown = found.length < matches ? ` ${count(found.length)} are listed.` : "";
  if (!isNewestFirst) return `${read}${isCaughtUp ? ", up to the end" : " so far"}.${shown}`;
  return `${read}, from the last ${count(Number(asked.from.slice(1)))} of each partition.${shown}`;
}

/**
 * @param {AbortSignal} pageSignal
 * @param {string} name
 * @param {Feed<TopicDescription>} topic
 */
export function recordBrowser(pageSignal, name, topic) {
  const start = startFields("From", STARTS);
  const partition = input({ placeholder: "All", size: 8, title: "One, or a range such as 0-3" });
  const filter = input({ type: "search", placeholder: "Text in a key, value or header" });
  const [status, trouble] = [h("div.progress", { role: "status" }), h("div.stack.inset")];
  let work = new AbortController();
  /** @type {Scan | undefined} */
  let scan;
  let [isBusy, isTailing] = [false, false];

  /** @param {Found} it */
  const opener = (it) => {
    const label = `Open offset ${it.offset} of partition ${it.partition}`;
    return h("button.link", { type: "button", "aria-label": label }, offset(it.offset));
  };
  /** @type {Column<Found>[]} */
  const columns = [
    { title: "Partition", kind: "number", cell: (it) => it.partition },
    { title: "Offset", kind: "number", cell: opener },
    { title: "Time", kind: "dim", cell: (it) => moment(it.timestamp) },
    { title: "Key", kind: "bytes key", cell: (it) => showGlimpse(it.key) },
    { title: "Value", kind: "bytes wide", cell: (it) => showGlimpse(it.value) },
  ];
  const list = table({ noun: "records", columns, none, open: (it) => inspect(name, it) });

  function none() {
    if (isTailing) return empty("Waiting for records", "They appear here as they are written.");
    if (isBusy) return loading();
    if (!scan || trouble.hasChildNodes()) return false;
    if (scan.records > 0) return empty("No records match", "Change the filter, or start earlier.");
    return empty("No records here", "Choose Produce to write one, or start earlier.");
  }

  function show() {
    tail.ariaPressed = String(isTailing);
    list.show(scan?.found ?? []);
    if (!scan) return patch(status);
    const behind = scan.records > 0 && !scan.isCaughtUp ? ", and behind" : "";
    const said = isTailing
      ? h("span.pulse", {}, `Tailing${behind}.`)
      : h("span", {}, progress(scan));
    const more = !scan.isCaughtUp && button("Read further", () => run(further), "small");
    patch(status, said, !isTailing && (isBusy ? button("Stop", () => run(), "small") : more));
  }

  /**
   * Ends what is going on, and begins `task`.
   * @param {(signal: AbortSignal) => Promise<void>} [task]
   */
  async function run(task) {
    work.abort();
    work = new AbortController();
    const { signal } = work;
    [isBusy, isTailing] = [true, task === follow];
    patch(trouble);
    try {
      await task?.(signal);
    } catch (error) {
      if (!signal.aborted) patch(trouble, failure(Problem.from(error)));
    }
    if (signal.aborted) return;
    [isBusy, isTailing] = [false, false];
    show();
  }

  function newScan() {
    const asked = { from: start.value(), partition: partition.value.trim(), filter: filter.value };
    if (asked.from === "newest" && topic.value) {
      asked.from = `-${newestDepth(topic.value, asked.partition || "0-", asked.filter)}`;
    }
    return new Scan(name, asked);
  }

  /** @param {AbortSignal} signal */
  async function search(signal) {
    scan = newScan();
    list.rewind();
    await further(signal);
  }

  /** @param {AbortSignal} signal */
  async function further(signal) {
    const own = scan;
    if (!own) return;
    if (!own.isNewestFirst && own.found.length >= MOST_FOUND) own.found = [];
    const { matches, records, bytes } = own;
    const limit = own.isNewestFirst || own.asked.filter ? PAGE_RECORDS : STRIDE.matches;
    const hasEnough = () =>
      own.records - records >= STRIDE.records ||
      own.bytes - bytes >= STRIDE.bytes ||
      (!own.isNewestFirst && own.matches - matches >= STRIDE.matches);
    do {
      show();
      await own.advance(signal, { limit });
    } while (!own.isCaughtUp && !hasEnough());
  }

  /** @param {AbortSignal} signal */
  async function follow(signal) {
    start.choose("newest");
    let own = newScan();
    let pagesBehind = 0;
    list.rewind();
    show();
    while (!signal.aborted) {
      try {
        await own.advance(signal, { limit: PAGE_RECORDS, wait_ms: own.isCaughtUp ? 10_000 : 0 });
        patch(trouble);
      } catch (error) {
        if (signal.aborted || !(error instanceof Problem && error.retriable)) throw error;
        // The cursor is kept, so nothing is missed across a failover or a restart.
        patch(trouble, failure(error));
        await sleep(1000, signal);
        continue;
      }
      scan = own;
      show();
      pagesBehind = own.isCaughtUp ? 0 : pagesBehind + 1;
      // Nobody could read the records that this skips. A filter must see them all.
      if (pagesBehind > 8 && !own.asked.filter) [own, pagesBehind] = [newScan(), 0];
      if (own.isCaughtUp) await sleep(400, signal);
    }
  }

  const tail = button("Tail", () => run(isTailing ? undefined : follow));
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    run(isTailing && start.choice() === "newest" ? follow : search);
  };
  const fields = [start.view, field("Partition", partition), field("Filter", filter)];
  const form = h("form.toolbar", { onsubmit }, fields, h("button", {}, "Search"), tail);

  let hasBegun = false;
  topic.watch(pageSignal, () => {
    if (!topic.value || hasBegun) return;
    hasBegun = true;
    run(search);
  });
  pageSignal.addEventListener("abort", () => work.abort());
  return {
    view: h("section.card", { "aria-label": "Records" }, form, trouble, status, list.view),
    refresh: () => isTailing || run(search),
  };
}
