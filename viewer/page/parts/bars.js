// A bar chart with a caption that tells of the bar under the pointer.

import { h, show } from "../dom.js";

const WIDEST_BAR = 48;

/** Each bar is {value, text, label, href, kind, isChosen}, with a value from 0 to 1. `ticks` are pairs of such a value and its label. */
export function barChart(title, bars, ticks, ends = []) {
  const caption = h("span.dim.cut.grow.right");
  const bar = ({ value, text, label, href, kind = "", isChosen }) => {
    const fill = h("span");
    fill.style.height = value > 0 ? `max(${100 * value}%, 2px)` : "0";
    const attributes = { href, "aria-label": text, tabindex: -1, onpointerenter: () => show(caption, text) };
    return h(
      `${href ? "a" : "span"}.bar.${kind}.${isChosen ? "chosen" : ""}`,
      attributes,
      fill,
      label && h("i.label", label),
    );
  };
  const tick = ([value, label]) => {
    const line = h(".tick", h("span", label));
    line.style.bottom = `${100 * value}%`;
    return line;
  };
  const chart = h(
    "figure.chart",
    { onpointerleave: () => show(caption) },
    h("figcaption", h("span.bold", title), caption),
    h(`.bars.${bars.length > 200 ? "dense" : ""}.${bars[0]?.label ? "labelled" : ""}`, ticks.map(tick), bars.map(bar)),
    ends.length > 0 && h(".ends", ends.map((label) => h("span", label))),
  );
  chart.style.maxWidth = `${Math.max(bars.length * WIDEST_BAR, 420)}px`;
  return chart;
}
