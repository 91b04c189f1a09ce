// The form that writes one record.

import { path, request } from "../api/request.js";
import { h } from "../ui/dom.js";
import { ask, field, input, numberIn, pairs, select, textarea } from "../ui/forms.js";
import { toast } from "../ui/parts.js";
import { hexToBase64 } from "./bytes.js";

/** @import { BatchWritten, Fields } from "../api/shapes.js" */

const ENCODINGS = { text: "Text", hex: "Hex", base64: "Base64", null: "Null (a tombstone)" };

/**
 * @param {string} encoding
 * @param {string} typed
 * @returns {Fields}
 */
function encode(encoding, typed) {
  if (encoding === "hex") return { value_base64: hexToBase64(typed) };
  if (encoding === "base64") return { value_base64: typed.replace(/\s/g, "") };
  return { value: encoding === "null" ? null : typed };
}

/**
 * @param {string} topic
 * @param {() => void} written
 */
export function produce(topic, written) {
  const key = input({ placeholder: "None" });
  const value = textarea({ rows: 7 });
  const headers = textarea({ rows: 2, placeholder: "trace=a1" });
  const partition = input({ type: "number", min: 0, placeholder: "By key" });
  const encoding = select(ENCODINGS, {
    onchange: () => value.toggleAttribute("disabled", encoding.value === "null"),
  });
  let attempt = { content: "", key: "" };
  ask({
    title: "Produce a record",
    action: "Write",
    body: [
      field("Key", key),
      field("Value", value),
      h("div.fields", {}, field("Encoding", encoding), field("Partition", partition)),
      field("Headers", headers, "One name=value on each line."),
    ],
    async submit() {
      const body = {
        key: key.value || null,
        ...encode(encoding.value, value.value),
        headers: pairs("headers", headers.value),
        partition: numberIn(partition),
      };
      // Sending the same record again, after a failure, must not write it twice.
      const content = JSON.stringify(body);
      if (content !== attempt.content) {
        attempt = { content, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
      }
      const options = { body, headers: { "Idempotency-Key": attempt.key } };
      /** @type {BatchWritten} */
      const { ranges } = await request("POST", path`v1/topics/${topic}/records/batch`, options);
      toast(`Written to partition ${ranges[0].partition}, at offset ${ranges[0].offset}.`);
      written();
    },
  });
}
