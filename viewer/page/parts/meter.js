// Bars in a table's cell.

import { h } from "../dom.js";

/** Each bar is a pair of its share of the width, or null, and its class. */
export function meterCell(...bars) {
  const bar = ([share, kind = ""]) => {
    const element = h(`div.${kind}`);
    element.style.width = `${100 * Math.min(share, 1)}%`;
    return element;
  };
  return h("td.meter", bars.filter(([share]) => share != null).map(bar));
}
