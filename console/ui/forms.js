// Fields, and the dialogs that hold them.

import { Problem } from "../api/request.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { button, failure } from "./parts.js";

/** @import { Child, Children, Props } from "./dom.js" */

const LITERAL = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
/** So that a double click does not agree to a preview that nobody has read. */
const SECOND_THOUGHT_MS = 600;
let lastId = 0;

/** @param {Props} [props] */
export const input = (props) =>
  /** @type {HTMLInputElement} */ (h("input", { ...LITERAL, ...props }));

/** @param {Props} [props] */
export const textarea = (props) =>
  /** @type {HTMLTextAreaElement} */ (h("textarea", { ...LITERAL, ...props }));

/**
 * @param {Record<string, string>} labels By value.
 * @param {Props} [props]
 */
export function select(labels, props) {
  const options = Object.entries(labels).map(([value, label]) => h("option", { value }, label));
  return /** @type {HTMLSelectElement} */ (h("select", props, options));
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [help]
 */
export function field(label, control, help) {
  control.id = `field-${++lastId}`;
  if (help) control.setAttribute("aria-describedby", `${control.id}-help`);
  const note = help && h("small", { id: `${control.id}-help` }, help);
  return h("div.field", {}, h("label", { for: control.id }, label), control, note);
}

/**
 * The number in a field, unless it is blank.
 * @param {HTMLInputElement} control
 */
export const numberIn = (control) => (control.value === "" ? undefined : control.valueAsNumber);

/**
 * Splits lines such as `name=value` at their first `=`, and skips blank ones.
 * @param {string} what
 * @param {string} text
 */
export function pairs(what, text) {
  return text.split("\n").flatMap((line, place) => {
    if (line.trim() === "") return [];
    const split = line.indexOf("=");
    if (split < 1) throw new Problem(`line ${place + 1} of the ${what} is not name=value`);
    return [{ key: line.slice(0, split).trim(), value: line.slice(split + 1) }];
  });
}

/**
 * Shows a modal dialog, which is removed when it closes or the page changes.
 * @param {string} title
 * @param {string} classes
 * @param {Children} body
 */
export function dialog(title, classes, ...body) {
  const close = { type: "button", "aria-label": "Close", onclick: () => box.close() };
  const top = h("header", {}, h("h2", {}, title), h("button.quiet", close, icon("close")));
  const props = { class: classes, "aria-label": title, onclose: () => box.remove() };
  const box = /** @type {HTMLDialogElement} */ (h("dialog", props, top, body));
  document.body.append(box);
  box.showModal();
  return box;
}

/**
 * A form in a dialog. It closes once `submit` has succeeded, unless that gives `"stay"`. After a
 * failure it keeps what was typed.
 * @param {object} form
 * @param {string} form.title
 * @param {string} form.action
 * @param {boolean} [form.isDangerous]
 * @param {boolean} [form.isRequired] It hides the page, and cannot be dismissed.
 * @param {Child} form.body
 * @param {() => Promise<"stay" | undefined>} form.submit
 */
export function ask({ title, action, isDangerous, isRequired, body, submit }) {
  const outcome = h("div.stack");
  const confirm = h(isDangerous ? "button.danger" : "button.primary", { type: "submit" }, action);
  /** @param {Event} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    // A button that was really disabled would lose the focus.
    if (confirm.ariaDisabled) return;
    confirm.ariaDisabled = "true";
    fill(outcome);
    try {
      if ((await submit()) !== "stay") return box.close();
      await new Promise((resolve) => setTimeout(resolve, SECOND_THOUGHT_MS));
    } catch (error) {
      fill(outcome, failure(Problem.from(error)));
    }
    confirm.ariaDisabled = null;
  };
  const cancel = button("Cancel", () => box.close());
  const form = h(
    "form.stack",
    { onsubmit },
    body,
    outcome,
    h("footer", {}, !isRequired && cancel, confirm),
  );
  const box = dialog(title, isRequired ? "form required" : "form", form);
  if (isRequired) {
    box.setAttribute("closedby", "none");
    box.oncancel = (event) => event.preventDefault();
  }
  const first = form.querySelector("input, select, textarea");
  (first instanceof HTMLElement ? first : cancel).focus();
  return { box, confirm };
}
