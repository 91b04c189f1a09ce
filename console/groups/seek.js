// The form that moves a group's offsets. It shows what would move before anything does.

import { path, request } from "../api/request.js";
import { startFields } from "../records/start.js";
import { fill, h } from "../ui/dom.js";
import { count, offset, plural } from "../ui/format.js";
import { ask, field, input, numberIn, select } from "../ui/forms.js";
import { toast } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Move, Progress } from "../api/shapes.js" */
/** @import { Column } from "../ui/table.js" */

const PLACES = { start: "The oldest record", end: "The end", offset: "An offset", time: "A time" };

/** @param {Move} move */
function effect({ from, to }) {
  if (from === null) return "Begins here";
  const step = BigInt(to) - BigInt(from);
  if (step === 0n) return "None";
  return step > 0n ? `Skips ${count(step)}` : `Reads ${count(-step)} again`;
}

/** @type {Column<Move>[]} */
const COLUMNS = [
  { title: "Partition", kind: "wide", cell: (it) => `${it.topic}/${it.partition}` },
  { title: "From", kind: "number", cell: (it) => offset(it.from) },
  { title: "To", kind: "number", cell: (it) => offset(it.to) },
  { title: "Effect", cell: effect },
];

/**
 * @param {string} group
 * @param {Progress[]} progress
 * @param {() => void} moved
 */
export function seek(group, progress, moved) {
  const place = startFields("Move to", PLACES);
  const topic = select({ "": "All that it has offsets in" });
  for (const name of new Set(progress.map((it) => it.topic))) topic.add(new Option(name, name));
  const partition = input({ type: "number", min: 0, placeholder: "All" });
  const moves = table({ noun: "moves", columns: COLUMNS, none: () => false, pageRows: 6 });
  let isPreviewed = false;
  /** @param {Move[] | undefined} previewed */
  const preview = (previewed) => {
    isPreviewed = previewed !== undefined;
    moves.show(previewed ?? []);
    fill(confirm, isPreviewed ? "Move offsets" : "Preview");
  };
  const asked = () => ({
    to: place.value(),
    topic: topic.value || undefined,
    partition: numberIn(partition),
  });
  const { box, confirm } = ask({
    title: "Seek",
    action: "Preview",
    body: [
      h("div.fields", {}, place.view),
      h("div.fields", {}, field("Topic", topic), field("Partition", partition)),
      moves.view,
    ],
    async submit() {
      const [body, dry_run] = [asked(), !isPreviewed];
      /** @type {{partitions: Move[]}} */
      const { partitions } = await request("POST", path`v1/groups/${group}/seek`, {
        body: { ...body, dry_run },
      });
      if (dry_run) {
        // The fields may have changed while the node worked this out.
        if (JSON.stringify(body) === JSON.stringify(asked())) preview(partitions);
        return "stay";
      }
      toast(`Moved the offsets of ${plural(partitions.length, "partition")}.`);
      moved();
    },
  });
  box.addEventListener("input", () => preview(undefined));
}
