// A table that sorts, filters, and draws one page of its rows however many there are.

import { h, patch } from "./dom.js";
import { count } from "./format.js";
import { input } from "./forms.js";
import { empty } from "./parts.js";

/** @import { Child } from "./dom.js" */
/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} cell
 * @property {(row: Row) => string | number | bigint | null | undefined} [sort]
 * @property {string} [kind] Classes. `number` also sorts the largest first.
 */

const BY_NAME = new Intl.Collator("en", { numeric: true });

/**
 * @param {string | number | bigint | null | undefined} a
 * @param {string | number | bigint | null | undefined} b
 */
function compare(a, b) {
  if (typeof a === "string" && typeof b === "string") return BY_NAME.compare(a, b);
  return Number((a ?? -1) > (b ?? -1)) - Number((a ?? -1) < (b ?? -1));
}

/**
 * @template Row
 * @param {object} plan
 * @param {string} plan.noun What the rows are, in the plural.
 * @param {Column<Row>[]} plan.columns
 * @param {() => Child} plan.none What to say when there are no rows.
 * @param {(row: Row) => string} [plan.text] What a filter looks in. Without it there is none.
 * @param {(row: Row) => void} [plan.open] What a click anywhere in a row does.
 * @param {number} [plan.pageRows]
 */
export function table({ noun, columns, none, text, open, pageRows = 50 }) {
  /** @type {Row[]} */
  let rows = [];
  /** @type {Column<Row> | undefined} */
  let sorted;
  let direction = 1;
  let page = 0;
  const view = h("div");
  const label = `Filter ${noun}`;
  const oninput = () => turnTo(0);
  const filter = input({ type: "search", placeholder: label, "aria-label": label, oninput });

  /** @param {number} next */
  function turnTo(next) {
    page = next;
    draw();
  }

  /** @param {Column<Row>} column */
  function head(column) {
    const onclick = () => {
      direction = column === sorted ? -direction : column.kind?.includes("number") ? -1 : 1;
      sorted = column;
      turnTo(0);
    };
    const order = column === sorted && (direction > 0 ? "ascending" : "descending");
    const title = column.sort
      ? h("button", { type: "button", onclick }, column.title)
      : column.title;
    return h("th", { scope: "col", class: column.kind, "aria-sort": order }, title);
  }

  /** @param {Row} row */
  function line(row) {
    const onclick = open && (() => getSelection()?.isCollapsed !== false && open(row));
    const cells = columns.map((column) => h("td", { class: column.kind }, column.cell(row)));
    return h("tr", { onclick, class: open && "opens" }, cells);
  }

  /** @param {number} total */
  function pager(total) {
    const [first, last] = [page * pageRows + 1, Math.min((page + 1) * pageRows, total)];
    /** @type {(label: string, step: number, isEnd: boolean) => Child} */
    const turn = (label, step, isEnd) => {
      const onclick = () => turnTo(page + step);
      return h("button.small", { type: "button", "aria-disabled": String(isEnd), onclick }, label);
    };
    const place = h("span", {}, `${count(first)}–${count(last)} of ${count(total)}`);
    const turns = [turn("Previous", -1, page === 0), turn("Next", 1, last === total)];
    return h("footer.pager", {}, place, turns);
  }

  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const shown = rows.filter((row) => !wanted || text?.(row).toLowerCase().includes(wanted));
    const key = sorted?.sort;
    if (key) shown.sort((a, b) => direction * compare(key(a), key(b)));
    page = Math.max(0, Math.min(page, Math.ceil(shown.length / pageRows) - 1));
    filter.hidden = rows.length === 0;
    if (rows.length === 0) return patch(view, none());
    if (shown.length === 0) return patch(view, empty(`No ${noun} match`, "Shorten the filter."));
    const body = h("tbody", {}, shown.slice(page * pageRows, (page + 1) * pageRows).map(line));
    const top = h("thead", {}, h("tr", {}, columns.map(head)));
    const grid = h("div.scrolls", {}, h("table", { "aria-label": noun }, top, body));
    patch(view, grid, shown.length > pageRows && pager(shown.length));
  }

  return {
    view,
    filter,
    /** @param {Row[]} next */
    show(next) {
      rows = next;
      draw();
    },
    rewind: () => turnTo(0),
  };
}
