// Where a run's first NaN or inf was made.

import { h, styledLines } from "../dom.js";
import { linkButtons } from "./links.js";

export function nonfiniteBanner(run, { lines, first }, ...more) {
  return lines.length > 0 &&
    h(first ? ".banner.alarm" : ".banner", styledLines(lines), first && linkButtons(run, [first], more));
}
