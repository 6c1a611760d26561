// What the views of two runs share: the choice of the other run, the tolerance, and the verdict.

import { go } from "../address.js";
import { button, h, select, showControls, styledLines } from "../dom.js";
import { experimentChip, runOptions, statusBadge } from "../words.js";
import { linkButtons } from "./links.js";

const VERDICTS = { true: "ok", false: "failed", null: "unfinished" };
/** The parts of the address that are about one pair of runs. */
const OF_THE_PAIR = { step: null, top: null, unfolded: null, of: null };

/** The `pair` to ask the server about, and a `key` that changes with either run. Live runs count as at the `moment`,
 * or else as they are now. */
export function pairOf(run, place, { about, list, refreshes }, moment) {
  const other = otherRun(place, list);
  const isLive = Boolean(about.live || other?.live);
  const when = isLive ? moment ?? `${performance.timeOrigin}:${refreshes}` : null;
  const pair = { run, with: place.with, atol: place.atol, rtol: place.rtol, moment: when };
  return { pair, isLive, key: [pair, about.live || about.edition, other?.status] };
}

export function showPairControls(element, run, place, { list }, { isOptional, hasTolerance = true } = {}) {
  const other = otherRun(place, list);
  const none = isOptional ? [["", "no other run"]] : place.with ? [] : [["", "choose a run"]];
  const options = [...none, ...runOptions(list.runs)];
  const box = (name, title) => {
    const onchange = ({ target }) => go({ [name]: target.value, ...OF_THE_PAIR });
    return h("label", { title }, name, h("input.short", { name, value: place[name], onchange }));
  };
  const choose = (chosen) => go({ with: chosen, ...OF_THE_PAIR });
  const swap = () => go({ run: place.with, with: run, ...OF_THE_PAIR, entry: null, pass: null, from: null, to: null });
  showControls(
    element,
    [place.with, place.atol, place.rtol, options],
    h("label", "Compared with", select("The other run", options, other?.id ?? place.with ?? "", choose)),
    other && experimentChip(other),
    place.with && [
      button("⇄ Swap", swap),
      hasTolerance && [box("atol", "Absolute tolerance"), box("rtol", "Relative tolerance")],
    ],
  );
}

/** The one in force, which need not be in the address. What the user is typing stays. */
export function showTolerance(element, { absolute, relative }) {
  for (const box of element.querySelectorAll("input")) {
    box.defaultValue = box.placeholder = box.name === "atol" ? absolute : relative;
  }
}

export function pairReport(run, { same, headline, lines, links }) {
  const summary = h("summary", statusBadge(VERDICTS[same], headline), linkButtons(run, links));
  return h("details.report", { open: true }, summary, styledLines(lines));
}

function otherRun(place, { runs }) {
  return place.with && runs.find(({ id, label }) => [`${id}`, label].includes(place.with));
}
