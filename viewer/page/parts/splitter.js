// The edge of a side panel, which the user can move. The browser remembers the width.

import { h } from "../dom.js";

const NARROWEST = 160;
const STEP = 40;

/** The panel and its edge, in order. One of the class `details` stands on the right. */
export function withSplitter(panel) {
  const [name, outward] = panel.matches(".details") ? ["details", -1] : ["side", 1];
  const apply = () => localStorage[name] && panel.style.setProperty(`--${name}`, `${localStorage[name]}px`);
  const resize = (width) => {
    localStorage[name] = Math.max(Math.round(width), NARROWEST);
    apply();
  };
  const edge = h(".splitter", {
    role: "separator",
    tabindex: 0,
    "aria-label": "Width of the panel",
    "aria-orientation": "vertical",
    onpointerdown(event) {
      event.preventDefault();
      edge.setPointerCapture(event.pointerId);
    },
    onpointermove({ pointerId, clientX }) {
      const { left, right } = panel.getBoundingClientRect();
      if (edge.hasPointerCapture(pointerId)) resize(outward > 0 ? clientX - left : right - clientX);
    },
    onkeydown(event) {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!direction) return;
      event.stopPropagation();
      resize(panel.offsetWidth + direction * outward * STEP);
    },
  });
  apply();
  return outward > 0 ? [panel, edge] : [edge, panel];
}
