// Building elements. Text only ever becomes text nodes, so nothing that was logged can act as markup.

import { restoreFocus } from "./focus.js";

/** `h("a.link", {href}, "text")`. Attributes that are false or absent are left out; `onclick` and the like listen. */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  return filled(element, content);
}

/** Replaces an element's children, with the same leniency as `h`. The focus moves to the new control of its name. */
export function show(element, ...content) {
  element.replaceChildren();
  restoreFocus(filled(element, content));
  return element;
}

/** Like `show`; but controls that are in use stay, unless their `state` has changed by other means, such as Back. */
export function showControls(element, state, ...content) {
  const hasChanged = element.state !== JSON.stringify(state);
  const isCurrent = Boolean(element.isEdited) === hasChanged; // Back may have undone an edit before it was ever shown.
  element.state = JSON.stringify(state);
  element.isEdited = false;
  element.onchange = ({ target }) => element.isEdited = target.matches("input");
  if (!(isCurrent && element.contains(document.activeElement))) show(element, content);
}

/** A line from the server: pairs of text and style. */
export function styled(pieces) {
  return pieces.map(([text, style]) => style ? h("span", { class: style }, text) : text);
}

export function styledLines(lines) {
  return h("pre.lines", lines.map((line) => h("div", styled(line))));
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/** `options` are pairs of a value and its label. */
export function select(label, options, chosen, choose) {
  const items = options.map(([value, text]) => h("option", { value, selected: `${value}` === `${chosen}` }, text));
  return h("select", { "aria-label": label, onchange: (event) => choose(event.target.value) }, items);
}

export function checkbox(label, checked, toggle) {
  const box = h("input", { type: "checkbox", checked, onchange: () => toggle(box.checked) });
  return h("label.check", box, label);
}

/** A colour of the current theme, as a canvas needs it. */
export function colour(name) {
  const probe = document.body.appendChild(h("span"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

/** Sizes a canvas in the page's pixels, sharp on any screen, and gives its context. */
export function penFor(canvas, width, height) {
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

/** Calls `draw` when the element's size or the theme changes, until the signal ends. */
export function keepDrawn(element, draw, signal) {
  const watcher = new ResizeObserver(() => requestAnimationFrame(draw));
  watcher.observe(element);
  signal.addEventListener("abort", () => watcher.disconnect());
  addEventListener("theme", draw, { signal });
}

function filled(element, content) {
  for (const each of content.flat(Infinity)) {
    if (each instanceof Node || typeof each === "string") element.append(each);
    else if (each?.constructor === Object) Object.entries(each).forEach((entry) => assign(element, ...entry));
  }
  return element;
}

function assign(element, name, value) {
  if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
  else if (name.startsWith("aria-") && value != null) element.setAttribute(name, value);
  else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
}
