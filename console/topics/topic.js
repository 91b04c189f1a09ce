// One topic: its traffic, and a tab each for its records, partitions and settings.

import { Feed } from "../api/feed.js";
import { Problem, path, request } from "../api/request.js";
import { rates, traffic } from "../cluster/traffic.js";
import { recordBrowser } from "../records/browser.js";
import { produce } from "../records/produce.js";
import { h, patch } from "../ui/dom.js";
import { bytes, capital, count, plural, rough, sentence } from "../ui/format.js";
import { ask, field, input } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { button, heading, href, live, notice, toast } from "../ui/parts.js";
import { plot, remember } from "../ui/plot.js";
import { topicState } from "./list.js";
import { partitionsTab } from "./partitions.js";
import { settingsCard } from "./settings.js";

/** @import { TopicDescription } from "../api/shapes.js" */
/** @import { Point } from "../ui/plot.js" */

const TABS = ["records", "partitions", "settings"];

/** The sizes of the topic that was opened last, which outlast a change of tab. */
let sizes = { id: "", points: /** @type {Point[]} */ ([]) };

/** @param {string} name */
function remove(name) {
  const typed = input({ required: true });
  ask({
    title: "Delete this topic?",
    action: "Delete",
    isDangerous: true,
    body: [
      h("p", {}, "This deletes ", h("strong", {}, name), " and all its records, for good."),
      field("Type its name to go on", typed),
    ],
    async submit() {
      if (typed.value.trim() !== name) throw new Problem("that is not this topic’s name");
      await request("DELETE", path`v1/topics/${name}`);
      traffic.refresh();
      toast(`Deleted ${name}.`);
      location.hash = href("topics");
    },
  });
}

/**
 * @param {AbortSignal} signal
 * @param {string} name
 * @param {string} [asked]
 */
export function topicPage(signal, name, asked) {
  const tab = TABS.find((it) => it === asked) ?? TABS[0];
  /** @type {Feed<TopicDescription>} */
  const topic = new Feed(2000, (signal) =>
    request("GET", path`v1/topics/${name}`, { query: { offsets: false }, signal }),
  );
  const [facts, warning] = [h("span.facts"), h("div.stack")];
  const [writes, kept] = [plot("Records written a second", rough), plot("Size", bytes, 1024)];
  traffic.watch(signal, () => {
    const { at = 0, topics = [] } = traffic.value ?? {};
    const own = topics.find((it) => it.name === name);
    if (!own) return patch(facts);
    if (sizes.id !== own.id) sizes = { id: own.id, points: [] };
    if (sizes.points.at(-1)?.at !== at) remember(sizes.points, { at, value: own.size });
    writes.show(rates(own.id));
    kept.show(sizes.points);
    const records = own.records === 1 ? "1 record" : `${count(own.records)} records`;
    const parts = [
      plural(own.leaders.length, "partition"),
      plural(own.replicas, "replica"),
      records,
    ];
    patch(facts, topicState(own), h("span", {}, parts.join(" · ")));
  });

  const browser = tab === "records" ? recordBrowser(signal, name, topic) : undefined;
  const other = () =>
    tab === "partitions"
      ? partitionsTab(signal, name, topic)
      : settingsCard(signal, path`v1/topics/${name}/config`, "topic");
  const tabs = TABS.map((it) =>
    h("a", { href: href("topics", name, it), "aria-current": it === tab && "page" }, capital(it)),
  );
  const actions = [
    button("Delete", () => remove(name)),
    button([icon("plus"), "Produce"], () => produce(name, () => browser?.refresh()), "primary"),
  ];
  return [
    heading(name, { above: h("a", { href: href("topics") }, "Topics"), beside: facts, actions }),
    live(
      topic,
      signal,
      (it) => patch(warning, it.warning && notice("info", sentence(it.warning))),
      warning,
      h("div.pair.low", {}, writes.view, kept.view),
      h("nav.tabs", { "aria-label": "Parts of the topic" }, tabs),
      browser?.view ?? other(),
    ),
  ];
}
