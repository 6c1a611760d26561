// Where a run's time went, alone or beside another's, and how its IR grew.

import { adjust, elsewhere, go } from "../address.js";
import { button, h } from "../dom.js";
import { notice, Pane } from "../pane.js";
import { barChart } from "../parts/bars.js";
import { costTable } from "../parts/costs.js";
import { Flame, KINDS, spanText } from "../parts/flame.js";
import { linkButtons } from "../parts/links.js";
import { pairOf, pairReport, showPairControls } from "../parts/pair.js";
import { counted } from "../words.js";

const MOST_LABELS = 80;
const REST = 120; // Milliseconds without a move, after which the finer spans are fetched.

export function time({ run, life }) {
  const choices = h(".group.wrap");
  const verdict = new Pane("div", life);
  const chart = new Pane(".padded", life);
  const costs = new Pane(".padded", life);
  const sizes = new Pane(".padded", life);
  const chosen = new Pane(".toolbar", life);
  const flame = new Flame(moved, choose, life);
  let timer;
  life.addEventListener("abort", () => clearTimeout(timer));

  function moved([from, to]) {
    clearTimeout(timer);
    timer = setTimeout(() => (timer = undefined, adjust({ from, to })), REST);
  }

  function choose(span) {
    if (span.merged > 1) return zoomTo(span);
    const isOwn = span.run === run;
    adjust({
      entry: span.id,
      of: !isOwn && span.run,
      ...(isOwn && span.kind === "pass" && { pass: span.id, function: null }),
    });
  }

  function zoomTo({ started, ended }) {
    const margin = Math.max((ended - started) / 50, 500);
    go({ from: Math.max(Math.round(started - margin), 0), to: Math.round(ended + margin) });
  }

  async function spanned(ask, place) {
    const found = await ask("spans", { run, with: place.with, from: place.from, to: place.to });
    flame.setLanes(found);
    if (!timer) flame.range = found.range;
    const advice = "Passes, calls and `tracer.scope()` blocks show here. A dump has no times.";
    return found.is_timed ? flame.element : notice("No times are recorded", advice);
  }

  async function described(ask, span) {
    if (!span) return h("span.dim", "Ctrl and the wheel zoom. Drag to move, click to choose.");
    const { links } = await ask("links", { run: span.run, entry: span.id });
    return [
      h("span.bold.broken", spanText(span)),
      button("Zoom to it", () => zoomTo(span)),
      linkButtons(span.run, [
        { label: "In the tree", to: { view: "tree", entry: span.id } },
        ...links.filter(({ to }) => to),
      ]),
    ];
  }

  async function showChart(place, key) {
    const waiting = flame.height ? null : "Loading…";
    if (!await chart.load([place.from, place.to, key], (ask) => spanned(ask, place), waiting)) return;
    const span = flame.chosen = flame.find(place.of ?? run, place.entry);
    flame.draw();
    await chosen.load([span && spanText(span), place.of, place.entry, key], (ask) => described(ask, span), null);
  }

  async function update(place, state) {
    showPairControls(choices, run, place, state, { isOptional: true, hasTolerance: false });
    const { pair, key, isLive } = pairOf(run, place, state);
    await showChart(place, key);
    const judged = async (ask) => place.with && pairReport(run, await ask("slowdown", pair));
    await Promise.all([
      verdict.load(key, judged, isLive ? null : "Comparing the times…"),
      costs.load(key, async (ask) => costTable((await ask("costs", pair)).costs, run, place.with), null),
      sizes.load([state.version], async (ask) => sizeChart(run, (await ask("sizes", { run })).passes), null),
    ]);
  }

  const whole = () => go({ from: null, to: null });
  const legend = h(".legend", KINDS.map((kind) => [h(`span.swatch.${kind}`), kind]));
  return {
    element: h(
      ".view",
      h(".toolbar", choices, button("Whole run", whole), h(".grow"), legend),
      chosen.element,
      h(".scroll", verdict.element, chart.element, costs.element, sizes.element),
    ),
    update,
    keys: [
      ["w s", "zoom in, out", (key) => flame.move(key === "w" ? 0.6 : 1 / 0.6)],
      ["a d", "earlier, later", (key) => flame.move(1, 0, key === "a" ? -0.2 : 0.2)],
      ["0", "the whole run", whole],
    ],
  };
}

function sizeChart(run, passes) {
  if (!passes.length) return null;
  const most = passes.reduce((most, { lines }) => Math.max(most, lines), 1);
  const bar = ({ id, name, lines }) => ({
    value: lines / most,
    label: passes.length <= MOST_LABELS && name,
    text: `${name}: ${counted(lines, "line")}`,
    href: elsewhere(run, { view: "passes", pass: id }),
  });
  const ticks = [0, 0.5, 1].map((share) => [share, Math.round(share * most).toLocaleString("en")]);
  const ends = passes.length <= MOST_LABELS ? [] : [passes[0].name, passes.at(-1).name];
  return barChart("Lines of IR after each pass that changed it", passes.map(bar), ticks, ends);
}
