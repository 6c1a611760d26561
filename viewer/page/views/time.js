// Where a run's time went, and how its IR grew.

import { addressOf, adjust, go } from "../address.js";
import { button, h, show } from "../dom.js";
import { notice, Pane } from "../pane.js";
import { barChart } from "../parts/bars.js";
import { Flame, KINDS, spanText } from "../parts/flame.js";
import { counted } from "../words.js";

const MOST_LABELS = 80;
const REST = 120; // Milliseconds without a move, after which the finer spans are fetched.

export function time({ run, life }) {
  const chart = new Pane(".padded", life);
  const sizes = new Pane(".padded", life);
  const chosen = h(".group.grow");
  const flame = new Flame(moved, choose, life);
  let spans = [];
  let timer;
  life.addEventListener("abort", () => clearTimeout(timer));

  function moved([from, to]) {
    clearTimeout(timer);
    timer = setTimeout(() => (timer = undefined, adjust({ from, to })), REST);
  }

  function choose(span) {
    span.merged > 1 ? zoomTo(span) : adjust({ entry: span.id });
  }

  function zoomTo(span) {
    const [from, to] = around([span]);
    go({ from, to });
  }

  async function spanned(ask, { from, to }) {
    const found = await ask("spans", { run, from, to });
    ({ spans } = found);
    if (!spans.length && !to) {
      return notice("Nothing here took time", "Passes, calls and `tracer.scope()` blocks show here.");
    }
    flame.setSpans(found);
    if (!timer) flame.range = to ? [Number(from ?? 0), Number(to)] : around(spans);
    return flame.element;
  }

  async function update(place, { version }) {
    sizes.load([version], async (ask) => sizeChart(run, (await ask("sizes", { run })).passes), null);
    await chart.load([place.from, place.to, version], (ask) => spanned(ask, place), spans.length ? null : "Loading…");
    const span = spans.find(({ id, merged }) => merged === 1 && `${id}` === place.entry);
    flame.chosen = span?.id;
    flame.draw();
    const link = (label, parts) => h("a.button", { href: addressOf({ run, ...parts }) }, label);
    show(
      chosen,
      !span ? h("span.dim", "Scroll to zoom, drag to move, click to choose.") : [
        h("span.bold.cut", spanText(span)),
        button("Zoom to it", () => zoomTo(span)),
        link("In the tree", { view: "tree", entry: span.id }),
        span.kind === "pass" && link("Its IR", { view: "passes", pass: span.id }),
      ],
    );
  }

  const whole = () => go({ from: null, to: null });
  const legend = h(".legend", KINDS.map((kind) => [h(`span.swatch.${kind}`), kind]));
  return {
    element: h(
      ".view",
      h(".toolbar", chosen, legend, button("Whole run", whole)),
      h(".scroll", chart.element, sizes.element),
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
    href: addressOf({ view: "passes", run, pass: id }),
  });
  const ticks = [0, 0.5, 1].map((share) => [share, Math.round(share * most).toLocaleString("en")]);
  const ends = passes.length <= MOST_LABELS ? [] : [passes[0].name, passes.at(-1).name];
  return barChart("Lines of IR after each pass that changed it", passes.map(bar), ticks, ends);
}

/** A stretch of time that holds these spans, with a margin. */
function around(spans) {
  const [from, to] = [spans[0].started, spans.reduce((last, { ended }) => Math.max(last, ended), 0)];
  const margin = Math.max((to - from) / 50, 500);
  return [Math.max(Math.round(from - margin), 0), Math.round(to + margin)];
}
