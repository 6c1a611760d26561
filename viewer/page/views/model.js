// The user's own modules and nodes, each with its kernels, time, NaNs and error against another run.

import { adjust, go, here, idsIn, rememberIds } from "../address.js";
import { h, show } from "../dom.js";
import { notice, Pane, prose } from "../pane.js";
import { modelTable, partDetails } from "../parts/model_table.js";
import { pairOf, showPairControls, showTolerance } from "../parts/pair.js";
import { withSplitter } from "../parts/splitter.js";

const MOST_OPEN_AT_FIRST = 30;

export function model({ run, life }) {
  const choices = h(".group.wrap");
  const body = new Pane(".view", life);
  const table = h(".scroll");
  const details = new Pane("aside.details", life);
  const split = h(".split", table, withSplitter(details.element));
  let found, rows = [], opened, chosen, scrolled, isFirst = true;

  async function loaded(ask, pair) {
    found = await ask("model", pair);
    // The browser forgets how far the table was scrolled when it is put into the page anew.
    scrolled = table.scrollTop;
    if (!table.isConnected) chosen = undefined;
    const above = [];
    for (const part of found.parts) {
      above.length = part.depth;
      part.parent = above.at(-1);
      if (part.parent) part.parent.opens = true;
      above.push(part);
    }
    const advice = "They are known for a model that is imported from ONNX or PyTorch, exported from " +
      "`relax.frontend.nn` or written in TVMScript, and compiled while a run is open.";
    if (!found.parts.length) return notice("No nodes of a model are recorded", advice);
    return [found.notes.length > 0 && h(".banner", found.notes.map((note) => h("div", prose(note)))), split];
  }

  function draw(place) {
    const before = chosen?.id;
    chosen = found.parts.find(({ id }) => id === (place.node ?? found.focus));
    opened = idsIn("open") ?? openAtFirst(found.parts);
    for (let part = chosen?.parent; part; part = part.parent) opened.add(part.id);
    const isShown = ({ parent }) => !parent || (opened.has(parent.id) && isShown(parent));
    rows = found.parts.filter(isShown);
    show(table, modelTable(rows, { opened, chosen, seconds: found.seconds, other: place.with }, { choose, toggle }));
    if (chosen?.id !== before) table.querySelector(".chosen")?.scrollIntoView({ block: before ? "nearest" : "center" });
  }

  function choose(part, move = go) {
    rememberIds("model", "open", opened);
    if (part) move({ node: part.id });
  }

  function toggle(part) {
    if (!opened.delete(part.id)) opened.add(part.id);
    choose(part, adjust);
    draw(here());
  }

  async function update(place, state) {
    const previous = state.list.runs.find(({ id }) => `${id}` === run)?.previous;
    const isBare = isFirst && !place.with && !place.node && !place.open;
    isFirst = false;
    if (isBare && previous) return adjust({ with: previous });
    showPairControls(choices, run, place, state, { isOptional: true });
    const { pair, key, isLive } = pairOf(run, place, state);
    const waiting = isLive && found ? null : place.with ? "Comparing the runs…" : "Loading…";
    if (!await body.load(key, (ask) => loaded(ask, pair), waiting)) return;
    if (found.tolerance) showTolerance(choices, found.tolerance);
    if (scrolled) table.scrollTop = scrolled;
    scrolled = 0;
    draw(here());
    await details.load([key, chosen?.id], (ask) => partDetails(ask, run, chosen), null);
  }

  const step = (by) => {
    const at = rows.findIndex(({ id }) => id === (here().node ?? chosen?.id));
    choose(rows[Math.max(at + by, 0)], adjust);
  };
  const isOpen = () => opened?.has(chosen?.id);
  return {
    element: h(".view", h(".toolbar", choices), body.element),
    update,
    keys: [
      ["j ArrowDown", "next row", () => found && step(1)],
      ["k ArrowUp", "previous row", () => found && step(-1)],
      ["l ArrowRight", "open", () => chosen?.opens && (isOpen() ? step(1) : toggle(chosen))],
      ["h ArrowLeft", "close, or go up", () => chosen && (isOpen() ? toggle(chosen) : choose(chosen.parent, adjust))],
      ["Enter", "see its values or its IR", () => details.element.querySelector("a")?.click()],
    ],
  };
}

/** As many levels as fit a screen. */
function openAtFirst(parts) {
  const fits = (levels) => parts.filter(({ depth }) => depth <= levels).length <= MOST_OPEN_AT_FIRST;
  return new Set(parts.filter(({ opens, depth }) => opens && fits(depth + 1)).map(({ id }) => id));
}
