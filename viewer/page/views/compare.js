// Two runs: the verdict, and each difference in turn.

import { adjust, changed, elsewhere, go, here } from "../address.js";
import { button, h, show, styledLines } from "../dom.js";
import { notice, Pane } from "../pane.js";
import { barChart } from "../parts/bars.js";
import { diffHeads, DiffRows, FROM_THE_START } from "../parts/diff_rows.js";
import { heatMap } from "../parts/heat_map.js";
import { linkButtons } from "../parts/links.js";
import { follows, listItem, markItem } from "../parts/list.js";
import { pairOf, pairReport, showPairControls, showTolerance } from "../parts/pair.js";
import { withSplitter } from "../parts/splitter.js";
import { counted, number } from "../words.js";

const PAGE = 100;

const stepParts = (step) => ({ step, ...FROM_THE_START });

export function compare({ run, life }) {
  const choices = h(".group.wrap.grow");
  const again = h(".group");
  const verdict = new Pane(".view", life);
  const plot = h(".plot");
  const list = new Pane(".scroll.list", life);
  const stage = new Pane(".stage", life);
  const position = h("span.dim.grow");
  let moment = Date.now();
  let summary, page, diffRows;

  function step(by) {
    const to = Number(here().step ?? 0) + by;
    if (summary) go(stepParts(Math.max(Math.min(to, summary.count - 1), 0)));
  }

  async function summarised(ask, pair) {
    summary = undefined;
    summary = await ask("comparison", pair);
    const report = pairReport(run, summary);
    if (!summary.count) return report;
    const steps = h(
      ".toolbar",
      position,
      button("↑", () => step(-1), { title: "Previous (k)" }),
      button("↓", () => step(1), { title: "Next (j)" }),
    );
    return [
      h(".overview", report, plot),
      h(".split", withSplitter(h("aside.side", steps, list.element)), stage.element),
    ];
  }

  async function listed(ask, pair, at) {
    page = await ask("differences", { ...pair, step: at });
    const item = ({ kind, title, detail }, offset) => {
      const step = page.first + offset;
      return listItem(
        step,
        changed(stepParts(step)),
        h("span.chip.kind", kind),
        h(".grow", h(".broken", title), h(".dim.cut.code", detail)),
      );
    };
    const pageLink = (label, step) =>
      step >= 0 && step < summary.count && h(".more", h("a", { href: changed(stepParts(step)) }, label));
    return [
      pageLink("↑ earlier", page.first - 1),
      h("nav", follows((step) => go(stepParts(step))), page.differences.map(item)),
      pageLink("↓ later", page.first + PAGE),
    ];
  }

  async function staged(ask, signal, pair, at) {
    const difference = page.differences[at - page.first];
    diffRows = undefined;
    const { links } = await ask("causes", { ...pair, step: at });
    const title = (text, ...more) => h(".toolbar", h("h1.broken", text), more, h(".grow"), linkButtons(run, links));
    if (difference.lines) return [title(difference.title), await figuresStage(ask, signal, pair, difference)];
    const fetchRows = (rows) => ask("difference", { ...pair, step: at, rows });
    diffRows = new DiffRows(await fetchRows(), fetchRows, null, signal);
    return [
      title(`${difference.kind} ${difference.title}`, h("span.dim.cut", difference.detail)),
      diffHeads(diffRows, `run ${pair.with}`, diffRows.isSingle ? "no line shows it; see above" : `run ${run}`),
      diffRows.element,
    ];
  }

  async function update(place, state) {
    if (!place.with && state.about.previous) return adjust({ with: state.about.previous });
    showPairControls(choices, run, place, state);
    if (!place.with) {
      const advice = "Record the program again with `tracer run`, or choose a run above.";
      return verdict.load([], () => notice("There is no earlier run", advice));
    }
    const { pair, isLive, key } = pairOf(run, place, state, moment);
    const renew = () => (moment = Date.now(), update(here(), state));
    const since = h("span.dim", `as it was at ${new Date(moment).toLocaleTimeString()}`);
    show(again, isLive && [since, button("Compare again", renew)]);
    if (!await verdict.load(key, (ask) => summarised(ask, pair), "Comparing the runs…")) return;
    showTolerance(choices, summary.tolerance);
    if (!summary.count || here().step !== place.step) return;
    const at = Math.max(Math.min(Math.floor(Number(place.step)) || 0, summary.count - 1), 0);
    position.textContent = `${at + 1} of ${counted(summary.count, "difference")}`;
    show(plot, errorChart(summary.errors, at));
    if (!await list.load([key, Math.floor(at / PAGE)], (ask) => listed(ask, pair, at))) return;
    markItem(list.element, at);
    await stage.load([key, at], (ask, signal) => staged(ask, signal, pair, at));
  }

  return {
    element: h(".view", h(".toolbar", choices, again), verdict.element),
    update,
    keys: [
      ["j k", "next, previous difference", (key) => step(key === "j" ? 1 : -1)],
      ["n N", "next, previous change in the text", (key) => diffRows?.step(key === "n" ? 1 : -1)],
      ["Enter", "go to its cause", () => stage.element.querySelector("a.button")?.click()],
    ],
  };
}

/** A difference of values or of times. */
async function figuresStage(ask, signal, pair, { lines, tensors, index }) {
  const parts = tensors && { against: tensors[0], tensor: tensors[1] };
  const pick = (at) => location.hash = elsewhere(pair.run, { view: "values", ...parts, at, cell: true });
  const ofOtherShapes = (error) => error.isRefusal ? null : Promise.reject(error);
  const plane = parts && index && await ask("plane", { ...pair, ...parts, at: index }).catch(ofOtherShapes);
  return h(
    ".scroll.padded",
    styledLines(lines),
    plane?.cells && [h("p.bold", `Run ${pair.run} minus run ${pair.with}`), heatMap(plane, true, { pick }, signal)],
  );
}

/** On a logarithmic scale, since an error grows by factors. */
function errorChart(points, chosen) {
  if (points.length < 2) return null;
  const powers = points.filter(({ error }) => error > 0 && Number.isFinite(error)).map(({ error }) =>
    Math.log10(error)
  );
  const [low, high] = powers.length ? [Math.floor(Math.min(...powers) - 0.2), Math.ceil(Math.max(...powers))] : [0, 1];
  const height = (power) => (power - low) / (high - low);
  const bar = ({ kernel, call, function: caller, error, nonfinite, step, of }) => ({
    value: nonfinite ? 1 : Math.min(height(Math.log10(error)), 1),
    kind: nonfinite ? "nonfinite" : step === null ? "hollow" : "",
    text: [
      `${kernel}: ${nonfinite ? `${nonfinite} NaN or inf` : number(error, 3)}`,
      caller ? `call ${call}, in ${caller}` : `call ${call}`,
      step === null && "within the tolerance",
      of > 1 && `the worst of ${of}`,
    ].filter(Boolean).join(", "),
    href: step !== null && changed(stepParts(step)),
    isChosen: step === chosen,
  });
  const ticks = [...new Set([low, Math.round((low + high) / 2), high])].map((power) => [height(power), `1e${power}`]);
  return barChart("Greatest error by kernel", points.map(bar), ticks, ["first call that differs", "last"]);
}
