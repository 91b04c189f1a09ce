// Numbers, sizes and times, as people read them.

/** @import { Int } from "../api/shapes.js" */

export const UNKNOWN = "–";

const EXACT = new Intl.NumberFormat("en");
const ROUGH = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/** @param {Int | null | undefined} number */
export const count = (number) => (number == null ? UNKNOWN : EXACT.format(number));

/** @param {Int | null | undefined} number */
export const rough = (number) => (number == null ? UNKNOWN : ROUGH.format(number));

/**
 * Without separators, so that it can be pasted into a command.
 * @param {Int | null | undefined} number
 */
export const offset = (number) => String(number ?? UNKNOWN);

/**
 * @param {Int} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {Int | null | undefined} size */
export function bytes(size) {
  if (size == null) return UNKNOWN;
  const power = Math.min(Math.floor(Math.log2(Math.max(Number(size), 1)) / 10), UNITS.length - 1);
  const scaled = Number(size) / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${UNITS[power]}`;
}

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms == null) return UNKNOWN;
  if (ms < 1000) return `${Number(ms.toFixed(ms < 10 ? 1 : 0))} ms`;
  if (ms < 120_000) return `${Number((ms / 1000).toFixed(1))} s`;
  if (ms < 7_200_000) return `${Math.round(ms / 60_000)} min`;
  if (ms < 172_800_000) return `${Math.round(ms / 3_600_000)} h`;
  return `${count(Math.round(ms / 86_400_000))} days`;
}

/**
 * The local date and time. A producer may send any number, so one that is no date stays a number.
 * @param {Int | null | undefined} ms
 */
export function moment(ms) {
  if (ms == null || ms < 0) return UNKNOWN;
  const local = new Date(Number(ms) - new Date(Number(ms)).getTimezoneOffset() * 60_000);
  if (!(local.getUTCFullYear() <= 9999)) return String(ms);
  return local.toISOString().slice(0, -1).replace("T", " ");
}

/** @param {number} ms */
export const clock = (ms) => moment(ms).slice(11, 19);

/**
 * The API's messages begin in lower case, and have no full stop.
 * @param {string} text
 */
export const sentence = (text) => `${capital(text)}${/[.?!]$/.test(text) ? "" : "."}`;

/**
 * Leaves a first word such as `retention.ms` as it must be typed.
 * @param {string} text
 */
export const capital = (text) =>
  text.replace(/^[a-z](?=[a-z']*([ :,]|$))/, (it) => it.toUpperCase());
