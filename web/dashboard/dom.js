// Building elements, and putting them on the page. Strings are always inserted as text, never parsed as HTML.

/** @typedef {Node | string | false | undefined} Child */

const SVG_TAGS = new Set(["svg", "polygon"]);

/**
 * @param {string} tag A name, then any classes: "span.chip.bad".
 * @param {Child[]} children
 * @param {Record<string, string | number | boolean>} attributes
 * @returns {Element}
 */
export function element(tag, children = [], attributes = {}) {
  const [name, ...classes] = tag.split(".").filter(Boolean);
  const made = document.createElementNS(`http://www.w3.org/${SVG_TAGS.has(name) ? "2000/svg" : "1999/xhtml"}`, name);
  made.classList.add(...classes);
  for (const [attribute, value] of Object.entries(attributes)) {
    made.setAttribute(attribute, String(value));
  }
  made.append(...children.flatMap((child) => (child ? [child] : [])));
  return made;
}

/** @param {Element} target @param {Element} model */
function copyAttributes(target, model) {
  for (const name of new Set([...target.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    if (value === null) {
      target.removeAttribute(name);
    } else if (value !== target.getAttribute(name)) {
      target.setAttribute(name, value);
    }
  }
}

/**
 * Updates `target` to have these children. Existing elements are reused where possible, so an update loses no click,
 * focus or selection.
 * @param {Element} target
 * @param {Child[]} children
 */
export function show(target, children) {
  const wanted = [...element("div", children).childNodes];
  wanted.forEach((model, index) => {
    const present = target.childNodes[index];
    if (!present) {
      target.append(model);
    } else if (present instanceof Element && model instanceof Element && present.tagName === model.tagName) {
      copyAttributes(present, model);
      show(present, [...model.childNodes]);
    } else if (!present.isEqualNode(model)) {
      present.replaceWith(model);
    }
  });
  [...target.childNodes].slice(wanted.length).forEach((extra) => extra.remove());
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(selector, type) {
  const found = document.querySelector(selector);
  if (!(found instanceof type)) {
    throw new Error(`The page has no ${selector}`);
  }
  return found;
}

/** @param {string} text @param {string} tone "good", "warn", "bad" or nothing. */
export function chip(text, tone = "") {
  return element(`span.chip.${tone}`, [text]);
}

/** @param {Child[][][]} rows Each is a list of cells. */
export function table(rows) {
  return element("table", rows.map((cells) => element("tr", cells.map((cell) => element("td", cell)))));
}

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en", value < 100000 ? {} : { notation: "compact", maximumSignificantDigits: 3 });
}

/** @param {number} seconds */
export function duration(seconds) {
  /** @type {[number, string][]} */
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const [length, name] = units.find(([least]) => seconds >= least) ?? [0.001, "ms"];
  return `${Number((seconds / length).toFixed(seconds < 10 * length ? 1 : 0))} ${name}`;
}
