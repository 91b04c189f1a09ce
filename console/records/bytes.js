// A record's bytes, and the ways to show them.

import { Problem } from "../api/request.js";
import { h } from "../ui/dom.js";

/** @import { Fields } from "../api/shapes.js" */
/** @import { Child } from "../ui/dom.js" */

/** Deeper JSON is indented no further, or its text would grow as the square of its depth. */
const DEEPEST_INDENT = 24;
/** Controls, and the marks that reorder or hide what is around them. */
const UNSEEN = /[\p{Cc}\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]/gu;
const JSON_TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|([[{])\s*([\]}])?|([\]}])|(,)|[^\s,\]}]+/g;

/**
 * @param {Fields} fields
 * @param {"key" | "value"} name
 */
export function bytesOf(fields, name) {
  const [text, base64] = [fields[name], fields[`${name}_base64`]];
  if (base64 === undefined) return text == null ? null : new TextEncoder().encode(text);
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let place = 0; place < binary.length; place++) bytes[place] = binary.charCodeAt(place);
  return bytes;
}

/**
 * The field as text. Where it is not UTF-8, each byte is a character, so words in it are found.
 * @param {Fields} fields
 * @param {"key" | "value"} name
 */
export const textOf = (fields, name) => fields[name] ?? atob(fields[`${name}_base64`] ?? "");

/**
 * Spells out the characters that would not be seen.
 * @param {string} text
 * @param {string} [spared]
 */
export function visible(text, spared = "") {
  return text.replace(UNSEEN, (unseen) => {
    const code = unseen.charCodeAt(0);
    if (spared.includes(unseen)) return unseen;
    return code < 32 ? String.fromCharCode(0x2400 + code) : `\\u${hex(code, 4)}`;
  });
}

/**
 * @param {number} number
 * @param {number} [digits]
 */
const hex = (number, digits = 2) => number.toString(16).padStart(digits, "0");

/** @param {Uint8Array} bytes */
const spaced = (bytes) => Array.from(bytes, (byte) => hex(byte)).join(" ");

/**
 * The start of a field, on one line.
 * @param {Fields} fields
 * @param {"key" | "value"} name
 * @returns {{kind: "text" | "binary" | "null" | "empty", text: string}}
 */
export function glimpse(fields, name) {
  const [text, base64] = [fields[name], fields[`${name}_base64`]];
  if (base64 !== undefined) {
    const start = bytesOf({ key_base64: base64.slice(0, 88) }, "key") ?? new Uint8Array();
    return { kind: "binary", text: spaced(start) };
  }
  if (!text) return { kind: text === "" ? "empty" : "null", text: "" };
  // A slice would keep the whole of a large value alive.
  const start = Array.from(text.slice(0, 240)).join("");
  return { kind: "text", text: visible(start) + (text.length > start.length ? "…" : "") };
}

/** @param {ReturnType<typeof glimpse>} glimpsed */
export function showGlimpse({ kind, text }) {
  return [kind !== "text" && h("span.tag", {}, kind), h("bdi", {}, text)];
}

/**
 * @param {Uint8Array} bytes
 * @param {number} first The place of the first of them in their field.
 */
export function hexDump(bytes, first) {
  const lines = [];
  for (let place = 0; place < bytes.length; place += 16) {
    const row = bytes.subarray(place, place + 16);
    const text = String.fromCharCode(...row.map((byte) => (byte > 31 && byte < 127 ? byte : 46)));
    const halves = `${spaced(row.subarray(0, 8))}  ${spaced(row.subarray(8))}`;
    lines.push(`${hex(first + place, 8)}  ${halves.padEnd(48)}  ${text}`);
  }
  return lines.join("\n");
}

/** @param {string} text */
export function isJson(text) {
  try {
    return JSON.parse(text) !== undefined;
  } catch {
    return false;
  }
}

/**
 * Indents and colours JSON. It works on the text, since parsing would round long numbers, drop
 * repeated names and reorder others.
 * @param {string} json
 */
export function prettyJson(json) {
  /** @type {Child[]} */
  const pieces = [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  for (const [token, string, colon, open, closed, close, comma] of json.matchAll(JSON_TOKEN)) {
    depth += open && !closed ? 1 : close ? -1 : 0;
    if (string)
      pieces.push(h(colon ? "span.member" : "span.string", {}, visible(string)), colon && ": ");
    else if (open) pieces.push(open + (closed ?? newLine()));
    else if (close) pieces.push(newLine() + close);
    else if (comma) pieces.push(comma + newLine());
    else pieces.push(h("span.literal", {}, token));
  }
  return pieces;
}

/** @param {string} text Pairs of digits, with any spaces between. */
export function hexToBase64(text) {
  const digits = text.replace(/\s/g, "");
  if (digits.length % 2 === 1 || /[^\da-f]/i.test(digits)) {
    throw new Problem("the value is not hex", "Give two digits for each byte, such as 00 ff 1a.");
  }
  return btoa(digits.replace(/../g, (pair) => String.fromCharCode(Number.parseInt(pair, 16))));
}
