// Shows the page that the address names. Every module is loaded at the start, so that the console
// still works while its node is down.

import { overviewPage } from "./cluster/overview.js";
import { drillsPage } from "./drills/list.js";
import { drillPage } from "./drills/report.js";
import { frame } from "./frame.js";
import { groupPage } from "./groups/group.js";
import { groupsPage } from "./groups/list.js";
import { queuesPage } from "./queues/list.js";
import { queuePage } from "./queues/queue.js";
import { topicsPage } from "./topics/list.js";
import { defaultsPage } from "./topics/settings.js";
import { topicPage } from "./topics/topic.js";
import { fill, h } from "./ui/dom.js";
import { empty, heading, href } from "./ui/parts.js";

/** @import { Child } from "./ui/dom.js" */
/**
 * Its signal is aborted when it is left.
 * @typedef {(signal: AbortSignal, ...names: string[]) => Child} Page
 */

/** For each section, its own page, and the page of a thing in it. @type {Map<string, Page[]>} */
const PAGES = new Map([
  ["overview", [overviewPage]],
  ["topics", [topicsPage, topicPage]],
  ["defaults", [defaultsPage]],
  ["groups", [groupsPage, groupPage]],
  ["queues", [queuesPage, queuePage]],
  ["drills", [drillsPage, drillPage]],
]);

const { main, mark } = frame(["overview", "topics", "groups", "queues", "drills"]);
let visit = new AbortController();

function address() {
  try {
    return location.hash.split("/").slice(1).filter(Boolean).map(decodeURIComponent);
  } catch {
    return [location.hash];
  }
}

/** @type {Page} */
const missingPage = () => [
  heading("Not found"),
  empty("There is no such page", "Go to the ", h("a", { href: href() }, "overview"), "."),
];

function show() {
  const [section = "overview", ...names] = address();
  const page = PAGES.get(section)?.[Math.min(names.length, 1)] ?? missingPage;
  visit.abort();
  visit = new AbortController();
  for (const box of document.querySelectorAll("dialog")) {
    if (!box.matches(".required")) box.close();
  }
  mark(section === "defaults" ? "topics" : section);
  fill(main, page(visit.signal, ...names));
  document.title = `${main.querySelector("h1")?.textContent} · Plait`;
}

addEventListener("hashchange", () => {
  const wasTab = document.activeElement?.closest(".tabs");
  show();
  scrollTo(0, 0);
  const start = (wasTab && main.querySelector(".tabs [aria-current]")) || main.querySelector("h1");
  if (start instanceof HTMLElement) start.focus();
});

addEventListener("keydown", (event) => {
  const isTyping = document.activeElement?.matches("input, textarea, select, dialog *");
  const filter = main.querySelector("input[type=search]:not([hidden])");
  if (event.key !== "/" || isTyping || !(filter instanceof HTMLElement)) return;
  event.preventDefault();
  filter.focus();
});

show();
