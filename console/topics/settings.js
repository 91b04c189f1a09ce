// The settings of a topic or a queue, or the defaults beneath every topic's.

import { Feed } from "../api/feed.js";
import { request } from "../api/request.js";
import { h } from "../ui/dom.js";
import { bytes, duration } from "../ui/format.js";
import { ask, field, input } from "../ui/forms.js";
import { badge, card, heading, href, live, loading, toast } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Setting } from "../api/shapes.js" */
/** @import { Column } from "../ui/table.js" */

/** These follow the ones that have been set. The rest are seldom wanted. */
const COMMON = ["retention.ms", "retention.bytes", "cleanup.policy", "max.message.bytes"];
const SOURCES = {
  topic: "This topic",
  queue: "This queue",
  cluster: "Cluster default",
  built_in: "Built in",
};

/**
 * A long number, in its unit.
 * @param {Setting} setting
 */
function gloss({ name, value }) {
  const isLimit = name.startsWith("retention.");
  if ((isLimit && value === "-1") || value === "9223372036854775807") return "no limit";
  if (!/^\d{4,}$/.test(value)) return "";
  if (name.endsWith(".ms")) return duration(Number(value));
  return name.endsWith(".bytes") ? bytes(Number(value)) : "";
}

/**
 * @param {AbortSignal} signal
 * @param {string} route
 * @param {"topic" | "queue" | "cluster"} level Where a change is made.
 */
export function settingsCard(signal, route, level) {
  /** @type {Feed<{settings: Setting[]}>} */
  const feed = new Feed(5000, (signal) => request("GET", route, { signal }));

  /** @param {Setting} setting */
  function edit({ name, value, help }) {
    const next = input({ value });
    ask({
      title: `Change ${name}`,
      action: "Save",
      body: field("Value", next, `${help} Leave it blank for the default.`),
      async submit() {
        await request("POST", route, { body: { config: { [name]: next.value.trim() || null } } });
        feed.refresh();
        toast(`Saved ${name}.`);
      },
    });
  }

  /** @param {Setting} it */
  const change = (it) => {
    const props = { type: "button", "aria-label": `Change ${it.name}`, onclick: () => edit(it) };
    return h("button.small", props, "Change");
  };
  /** @type {Column<Setting>[]} */
  const columns = [
    {
      title: "Setting",
      kind: "prose",
      cell: (it) => [h("code", {}, it.name), h("small", {}, it.help)],
    },
    { title: "Value", cell: (it) => [h("code", {}, it.value), h("small", {}, gloss(it))] },
    {
      title: "From",
      cell: (it) => badge(it.source === level ? "info" : "plain", SOURCES[it.source]),
    },
    { title: "", kind: "number", cell: change },
  ];
  const list = table({ noun: "settings", columns, text: (it) => it.name, none: loading });
  /** @param {Setting} it */
  const rank = (it) => (it.source === level ? 0 : COMMON.includes(it.name) ? 1 : 2);
  /** @param {{settings: Setting[]}} document */
  const show = ({ settings }) => list.show(settings.toSorted((a, b) => rank(a) - rank(b)));
  return live(feed, signal, show, card("Settings", list.filter, list.view));
}

/** @param {AbortSignal} signal */
export function defaultsPage(signal) {
  const above = h("a", { href: href("topics") }, "Topics");
  const beside = h("span.facts", {}, "They apply at once to each topic that does not set its own.");
  return [
    heading("Default settings", { above, beside }),
    settingsCard(signal, "v1/defaults", "cluster"),
  ];
}
