// The fields that name a place in a log, for a read or a seek.

import { Problem } from "../api/request.js";
import { moment } from "../ui/format.js";
import { field, input, select } from "../ui/forms.js";

/**
 * @param {string} label
 * @param {Record<string, string>} choices Any of `offset` and `time` bring a field of their own.
 */
export function startFields(label, choices) {
  const kind = select(choices, { onchange: reveal });
  // It is text, since a field for numbers would round one of 64 bits.
  const offset = input({ inputmode: "numeric", value: "0" });
  const hourAgo = moment(Date.now() - 3_600_000)
    .slice(0, 19)
    .replace(" ", "T");
  const time = input({ type: "datetime-local", step: 1, value: hourAgo });
  const [offsetField, timeField] = [field("Offset", offset), field("Local time", time)];

  function reveal() {
    offsetField.hidden = kind.value !== "offset";
    timeField.hidden = kind.value !== "time";
  }

  /** As the API spells it. */
  function value() {
    if (kind.value === "offset") {
      const digits = offset.value.replace(/[\s,_]/g, "");
      if (/^\d+$/.test(digits)) return digits;
      throw new Problem("an offset is a whole number", "A partition’s first record had offset 0.");
    }
    if (kind.value !== "time") return kind.value;
    const ms = new Date(time.value).getTime();
    if (Number.isNaN(ms)) throw new Problem("the time is not complete", "Give a date and a time.");
    return `@${Math.max(0, ms)}`;
  }

  reveal();
  return {
    view: [field(label, kind), offsetField, timeField],
    value,
    choice: () => kind.value,
    /** @param {string} choice */
    choose(choice) {
      kind.value = choice;
      reveal();
    },
  };
}
