// One record in full, as JSON, text or hex.

import { Problem, path, request } from "../api/request.js";
import { fill, h } from "../ui/dom.js";
import { count, moment, bytes as size } from "../ui/format.js";
import { dialog } from "../ui/forms.js";
import { button, download, failure, loading } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { bytesOf, glimpse, hexDump, isJson, prettyJson, showGlimpse, visible } from "./bytes.js";

/** @import { Fields, RecordPage, StoredRecord } from "../api/shapes.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { Found } from "./scan.js" */

/** A browser would take many seconds to lay out a whole value of megabytes. */
const PART_BYTES = { JSON: 256 << 10, Text: 64 << 10, Hex: 16 << 10 };

/**
 * A part of some text, with its ends moved back to where characters begin.
 * @param {Uint8Array} bytes
 * @param {number[]} ends
 */
function textPart(bytes, ...ends) {
  const [from, to] = ends.map(
    (end) => [0, 1, 2, 3].map((back) => end - back).find((place) => bytes[place] >> 6 !== 2) ?? end,
  );
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes.subarray(from, to));
}

/**
 * @param {string} title
 * @param {Fields} fields
 * @param {"key" | "value"} name
 * @param {string} file
 */
function viewer(title, fields, name, file) {
  const bytes = bytesOf(fields, name);
  const note = h("span.dim", {}, bytes === null ? "null" : size(bytes.length));
  const top = h("header", {}, h("h3", {}, title), note);
  if (!bytes?.length) return h("section.viewer", { "aria-label": title }, top);
  const text = fields[name];
  const canBeJson = text != null && bytes.length <= PART_BYTES.JSON && isJson(text);
  /** @type {(keyof typeof PART_BYTES)[]} */
  const modes = canBeJson ? ["JSON", "Text", "Hex"] : ["Text", "Hex"];
  const [content, place] = [h("pre", { tabindex: 0 }), h("span")];
  let [mode, part] = [text == null ? "Hex" : modes[0], 0];

  /** @type {(next: typeof mode, nextPart: number) => void} */
  const show = (next, nextPart) => {
    const parts = Math.ceil(bytes.length / PART_BYTES[next]);
    [mode, part] = [next, Math.max(0, Math.min(nextPart, parts - 1))];
    const [from, to] = [part * PART_BYTES[mode], (part + 1) * PART_BYTES[mode]];
    if (mode === "JSON") fill(content, prettyJson(text ?? ""));
    else if (mode === "Hex") fill(content, hexDump(bytes.subarray(from, to), from));
    else fill(content, visible(textPart(bytes, from, to), "\n\t"));
    content.className = mode.toLowerCase();
    pager.hidden = parts === 1;
    fill(place, `Part ${count(part + 1)} of ${count(parts)}`);
    for (const choice of choices) choice.ariaPressed = String(choice.textContent === mode);
  };
  const choices = modes.map((it) => button(it, () => show(it, 0), "small"));
  const pager = h(
    "footer.pager",
    {},
    place,
    button("Previous", () => show(mode, part - 1), "small"),
    button("Next", () => show(mode, part + 1), "small"),
  );
  show(mode, 0);
  top.append(
    h("div.segments", {}, choices),
    button("Save", () => download(file, bytes), "small"),
  );
  return h("section.viewer", { "aria-label": title }, top, content, pager);
}

/**
 * @param {Fields[]} headers
 * @param {string} file
 */
function headerTable(headers, file) {
  /** @param {Fields} it */
  const open = (it) =>
    dialog(
      "Header",
      "drawer",
      h(
        "div.stack",
        {},
        viewer("Name", it, "key", `${file}.name`),
        viewer("Value", it, "value", `${file}.header`),
      ),
    );
  /** @param {Fields} it */
  const name = (it) => h("button.link", { type: "button" }, showGlimpse(glimpse(it, "key")));
  /** @type {Column<Fields>[]} */
  const columns = [
    { title: "Name", kind: "bytes key", cell: name },
    { title: "Value", kind: "bytes wide", cell: (it) => showGlimpse(glimpse(it, "value")) },
  ];
  const list = table({ noun: "headers", columns, none: () => false, open, pageRows: 20 });
  list.show(headers);
  const note = h("span.dim", {}, headers.length === 0 ? "none" : count(headers.length));
  return h("section.viewer", {}, h("header", {}, h("h3", {}, "Headers"), note), list.view);
}

/**
 * @param {string} topic
 * @param {Found} found
 * @returns {Promise<StoredRecord>}
 */
async function reread(topic, { partition, offset }) {
  const query = { partition, from: offset, limit: 1 };
  /** @type {RecordPage} */
  const { records } = await request("GET", path`v1/topics/${topic}/records`, { query });
  if (records[0]?.offset === offset) return records[0];
  throw new Problem("this record is no longer kept", "Search again.");
}

/**
 * @param {string} topic
 * @param {Found} found
 */
export async function inspect(topic, found) {
  const body = h("div.stack", {}, loading());
  dialog(`Partition ${found.partition}, offset ${found.offset}`, "drawer", body);
  try {
    const record = found.record ?? (await reread(topic, found));
    const file = `${topic}-${record.partition}-${record.offset}`;
    fill(
      body,
      h("p.dim", {}, `${moment(record.timestamp)} · timestamp ${record.timestamp}`),
      viewer("Key", record, "key", `${file}.key`),
      viewer("Value", record, "value", `${file}.value`),
      headerTable(record.headers, file),
    );
  } catch (error) {
    fill(body, failure(Problem.from(error)));
  }
}
