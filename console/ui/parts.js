// The pieces that pages are made of.

import { h, patch } from "./dom.js";
import { sentence } from "./format.js";

/** @import { Feed } from "../api/feed.js" */
/** @import { Problem } from "../api/request.js" */
/** @import { Child, Children } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

const NODE_COLOURS = 8;

/**
 * The address of a page.
 * @param {string[]} parts
 */
export const href = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/**
 * @param {string} section
 * @param {string} name
 */
export const link = (section, name) =>
  h("a.name", { href: href(section, name), title: name }, name);

/**
 * The top of a page.
 * @param {string} title
 * @param {{above?: Child, beside?: Child, actions?: Child}} [extras]
 */
export function heading(title, { above, beside, actions } = {}) {
  return h(
    "header.heading",
    {},
    above && h("div.above", {}, above),
    h("h1", { tabindex: -1 }, title),
    beside,
    h("div.actions", {}, actions),
  );
}

/**
 * @param {Child} label
 * @param {() => void} onclick
 * @param {string} [classes]
 */
export const button = (label, onclick, classes) =>
  h("button", { type: "button", onclick, class: classes }, label);

/**
 * @param {Tone} tone
 * @param {Child} text
 */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Children} body
 */
export const card = (title, aside, ...body) =>
  h("section.card", { "aria-label": title }, h("header", {}, h("h2", {}, title), aside), body);

/**
 * One figure, for a `dl.tiles`.
 * @param {string} label
 * @param {Child} value
 * @param {Child} [note]
 * @param {Tone} [tone]
 */
export function tile(label, value, note, tone = "plain") {
  const figure = [h("dd.figure", {}, value), h("dd.note", {}, note)];
  return h(`div.tile.${tone}`, {}, h("dt", {}, label), figure);
}

/** @param {number} node */
export const nodeColour = (node) => `var(--node-${(node + NODE_COLOURS - 1) % NODE_COLOURS})`;

/**
 * @param {number} node
 * @param {string} [label]
 */
export const nodeChip = (node, label = `Node ${node}`) =>
  h("span.chip", { style: { "--colour": nodeColour(node) } }, label);

/**
 * @param {string} title
 * @param {Children} advice
 */
export const empty = (title, ...advice) =>
  h("div.empty", {}, h("strong", {}, title), h("p", {}, advice));

/**
 * @param {Tone} tone
 * @param {Children} body
 */
export const notice = (tone, ...body) => h(`div.notice.${tone}`, {}, body);

/** @param {Problem} problem */
export function failure({ message, hint, outcome }) {
  const doubt = outcome === "unknown" && " It may have taken effect.";
  const advice = hint.split("`").map((part, place) => (place % 2 ? h("code", {}, part) : part));
  const body = [h("strong", {}, sentence(message.trim())), " ", advice, doubt];
  return h("div.notice.bad", { role: "alert" }, body);
}

export const loading = () => h("div.loading", { role: "status" }, "Loading…");

/**
 * Holds back `content` until the feed has something for it, and says why meanwhile. After that, a
 * failure leaves it in view, and says that it is stale.
 * @template T
 * @param {Feed<T>} feed
 * @param {AbortSignal} signal
 * @param {(value: T) => void} show
 * @param {Children} content
 */
export function live(feed, signal, show, ...content) {
  const state = h("div.stack");
  const body = h("div.stack", {}, content);
  feed.watch(signal, () => {
    const { value, problem } = feed;
    const isGone = /^(unknown_|forbidden)/.test(problem?.code ?? "");
    body.hidden = value === undefined || isGone;
    body.classList.toggle("stale", problem !== undefined);
    // The frame already says that the node is lost, or asks for a sign-in.
    const isNews =
      problem &&
      problem.code !== "unauthenticated" &&
      (body.hidden || problem.code !== "unreachable");
    patch(state, isNews ? failure(problem) : body.hidden && loading());
    if (value !== undefined) show(value);
  });
  return h("div.stack", {}, state, body);
}

/** @param {string} text */
export function toast(text) {
  const note = h("div.toast", {}, text);
  document.querySelector(".toasts")?.append(note);
  setTimeout(() => note.remove(), 6000);
}

/**
 * Has the browser save bytes as a file. They are never opened as a page of this origin.
 * @param {string} name
 * @param {BlobPart} content
 */
export function download(name, content) {
  const url = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
