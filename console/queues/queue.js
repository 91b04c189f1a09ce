// One work queue: what waits in it, how fast that is done, and its dead letters.

import { Feed } from "../api/feed.js";
import { path, request } from "../api/request.js";
import { distance } from "../cluster/traffic.js";
import { settingsCard } from "../topics/settings.js";
import { fill, h, patch } from "../ui/dom.js";
import { count, plural, rough, sentence } from "../ui/format.js";
import { ask } from "../ui/forms.js";
import {
  button,
  card,
  empty,
  heading,
  href,
  link,
  live,
  notice,
  tile,
  toast,
} from "../ui/parts.js";
import { plot, remember } from "../ui/plot.js";
import { table } from "../ui/table.js";
import { FIGURES, oldest, queueState } from "./list.js";

/** @import { Point } from "../ui/plot.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { Queue, QueueDescription, QueuePartition } from "./shapes.js" */

/** @type {Column<QueuePartition>[]} */
const COLUMNS = [
  { title: "Topic", kind: "wide", cell: (it) => link("topics", it.topic), sort: (it) => it.topic },
  { title: "Partition", kind: "number", cell: (it) => it.partition },
  ...FIGURES,
];

/** @param {Queue} it */
function figures(it) {
  const letters = [`${count(it.redriven)} redriven from `, link("topics", it.dead_letter_topic)];
  return [
    tile("Depth", count(it.depth), `${count(it.ready)} ready, ${count(it.delayed)} delayed`),
    tile("Oldest", oldest(it), "Of what is unfinished"),
    tile("In flight", count(it.in_flight), `${count(it.retrying)} waiting for a retry`),
    tile("Dead letters", count(it.dead_letters), it.dead_letters > 0 ? letters : "None so far"),
  ];
}

/**
 * @param {string} name
 * @param {() => void} changed
 */
function redrive(name, changed) {
  const progress = h("p.dim", { role: "status" });
  const { box } = ask({
    title: "Redrive the dead letters?",
    action: "Redrive",
    body: [
      h("p", {}, "Each goes back into ", h("strong", {}, name), ", and is delivered again."),
      progress,
    ],
    async submit() {
      let [redriven, read] = [0, 0];
      // A job that fails again is a new letter, so this goes no further than those there were.
      let total = Infinity;
      while (box.open && read < total) {
        const body = total === Infinity ? {} : { limit: total - read };
        const step = await request("POST", path`v1/queues/${name}/redrive`, { body });
        [redriven, read] = [redriven + step.redriven, read + step.read];
        total = step.read === 0 ? read : Math.min(total, read + step.remaining);
        fill(progress, `${count(redriven)} so far. Cancel stops here.`);
      }
      toast(`Redrove ${plural(redriven, "dead letter")}.`);
      changed();
    },
  });
}

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function queuePage(signal, name) {
  /** @type {{depths: Point[], rates: Point[]}} */
  const { depths, rates } = { depths: [], rates: [] };
  /** @type {Feed<QueueDescription>} */
  const queue = new Feed(2000, async (signal) => {
    /** @type {QueueDescription} */
    const now = await request("GET", path`v1/queues/${name}`, { signal });
    const [at, lastAt] = [Date.now(), depths.at(-1)?.at];
    remember(depths, { at, value: now.depth === null ? null : Number(now.depth) });
    if (queue.value && lastAt && at > lastAt) {
      const done = distance(queue.value.acknowledged, now.acknowledged);
      remember(rates, { at, value: (1000 * done) / (at - lastAt) });
    }
    return now;
  });
  const [facts, trouble, tiles] = [h("span.facts"), h("div.stack"), h("dl.tiles")];
  const [depth, rate] = [plot("Depth", rough), plot("Jobs acknowledged a second", rough)];
  const partitions = table({
    noun: "partitions",
    columns: COLUMNS,
    pageRows: 10,
    none: () => empty("No topic yet", "Its partitions appear when a worker first asks for jobs."),
  });

  /** @param {QueueDescription} it */
  function show(it) {
    patch(facts, queueState(it), h("span", {}, `${count(it.acknowledged)} acknowledged`));
    patch(trouble, it.problem && notice("bad", sentence(it.problem)));
    patch(tiles, figures(it));
    depth.show(depths);
    rate.show(rates);
    partitions.show(it.partitions);
  }

  const actions = button("Redrive dead letters", () => redrive(name, () => queue.refresh()));
  return [
    heading(name, { above: h("a", { href: href("queues") }, "Queues"), beside: facts, actions }),
    live(
      queue,
      signal,
      show,
      trouble,
      tiles,
      h("div.pair.low", {}, depth.view, rate.view),
      card("Partitions", null, partitions.view),
      settingsCard(signal, path`v1/queues/${name}/config`, "queue"),
    ),
  ];
}
