// Builds elements. Text only ever becomes a text node.

import { plain } from "./format.js";

export const byId = (id) => document.getElementById(id);

/** `kind` is a tag with any classes, as in "td.number". Children that are false are left out. */
export function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child !== false));
  return element;
}

export function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Text that a user chose. */
export const named = (text) => make("bdi", plain(text));
export const quiet = (...children) => make("span.quiet", ...children);
export const colorName = (index) => `--color-${index}`;

function painted(kind, color) {
  const element = make(kind);
  element.style.background = `var(${colorName(color)})`;
  return element;
}

export const swatch = (color) => painted("span.swatch", color);

/** Each part is a share of the whole and a colour. */
export function bar(...parts) {
  const pieces = parts.map(([share, color]) => {
    const piece = painted("span", color);
    piece.style.width = `${(100 * Math.min(share || 0, 1)).toFixed(2)}%`;
    return piece;
  });
  return make("span.bar", pieces);
}

/** A column has a `title`, a `cell` that is given an item, and perhaps a class as its `kind`. */
export function table(columns, items) {
  const cell = (tag, column, content) => make(column.kind ? `${tag}.${column.kind}` : tag, content);
  const heading = (column) =>
    withAttributes(cell("th", column, column.title), column.attributes ?? {});
  const row = (item) => columns.map((column) => cell("td", column, column.cell(item)));
  const rows = items.map((item) => make("tr", row(item)));
  const head = make("thead", make("tr", columns.map(heading)));
  return make("div.scroll", make("table", head, make("tbody", rows)));
}

/** Gives `parent` these children. Nodes that need no change stay, and so keep the focus, the
 * selection and their scrolling. */
export function show(parent, ...children) {
  const wanted = [...make("div", ...children).childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((fresh, place) => {
    const old = parent.childNodes[place];
    if (!old) parent.append(fresh);
    else if (!old.cloneNode().isEqualNode(fresh.cloneNode())) old.replaceWith(fresh);
    else if (old instanceof HTMLInputElement) old.checked = fresh.checked;
    else if (old instanceof Element) show(old, ...fresh.childNodes);
  });
}

/** Shows the text, or hides the element if there is none. */
export function announce(element, text) {
  element.hidden = !text;
  show(element, plain(text));
}
