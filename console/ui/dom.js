// Builds and updates elements. Strings only ever become text nodes or attribute values.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/**
 * Attributes, with handlers under `on...`, and CSS properties under `style`.
 * @typedef {Record<string, string | number | boolean | undefined | Handler | Record<string, string>>} Props
 */
/** @typedef {(event: any) => void} Handler */

/** The handlers that `patch` carries over. */
const HANDLERS = ["onclick", "onkeydown"];

/**
 * An element, from a tag with any classes: `h("p.hint", {}, "text")`.
 * @param {string} selector
 * @param {Props} [props]
 * @param {Children} children
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  return dress(document.createElement(tag), classes, props, children);
}

/**
 * As `h`, in SVG.
 * @param {string} selector
 * @param {Props} [props]
 * @param {Children} children
 */
export function svg(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return dress(element, classes, props, children);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {string[]} classes
 * @param {Props | undefined} props
 * @param {Children} children
 */
function dress(element, classes, props, children) {
  for (const [name, value] of Object.entries(props ?? {})) {
    if (typeof value === "function") {
      Reflect.set(element, name, value);
    } else if (typeof value === "object") {
      for (const [property, text] of Object.entries(value))
        element.style.setProperty(property, text);
    } else if (value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  element.classList.add(...classes);
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === false || child === null || child === undefined || child === "") return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/**
 * @param {Element} parent
 * @param {Children} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren();
  for (const node of nodes(children)) parent.append(node);
}

/**
 * As `fill`, but changes what is there in place, so that focus, selection and scrolling outlast a
 * refresh. The children must be made for this call, as most are copied from and dropped.
 * @param {Element} parent
 * @param {Children} children
 */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  const present = [...parent.childNodes];
  wanted.forEach((next, place) => {
    const old = present[place];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old instanceof Element && next instanceof Element) morph(old, next);
    else if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
  });
  for (const spare of present.slice(wanted.length)) spare.remove();
}

/**
 * @param {Element} old
 * @param {Element} next
 */
function morph(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The page's policy forbids setting a style as an attribute.
    if (name === "style") Reflect.get(old, "style").cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(next, name));
  patch(old, [...next.childNodes]);
}
