// The passes of a run, and the IR before and after each.

import { adjust, changed, go, here } from "../address.js";
import { button, checkbox, h, select, show } from "../dom.js";
import { notice, Pane } from "../pane.js";
import { follows, listItem, markItem, neighbour } from "../parts/list.js";
import { diffHeads, DiffRows, FROM_THE_START } from "../parts/diff_rows.js";
import { withSplitter } from "../parts/splitter.js";
import { accusedBadge, counted, statusBadge } from "../words.js";

const NO_LINE = { side: null, line: null, in: null, ...FROM_THE_START };

export function passes({ run, life }) {
  const options = h(".toolbar");
  const list = new Pane(".scroll.list", life);
  const stage = new Pane(".stage", life);
  const origin = new Pane(".origin", life);
  let known = [];
  let diffRows, functions;

  const passParts = (pass) => ({ pass, ...NO_LINE, ...(!here().history && { function: null }) });
  const choose = (pass) => pass && go(passParts(pass));

  async function listed(ask, place, accused) {
    const all = (await ask("passes", { run })).passes;
    const items = place.history ? (await ask("history", { run, function: place.function })).passes : all;
    const isWorthSeeing = (pass) => place.all || place.history || pass.status !== "ok" || !(pass.idle || pass.wrapper);
    const shown = items.filter((pass) => isWorthSeeing(pass) || accused[pass.id] || `${pass.id}` === place.pass);
    known = all;
    const count = place.history ? `history of ${place.function}` : `${shown.length} of ${all.length}`;
    show(
      options,
      place.history
        ? button("← All passes", () => go({ history: null }))
        : checkbox("changed only", !place.all, (only) => go({ all: !only })),
      h("span.dim.grow.right.cut", count),
    );
    const item = (pass) =>
      listItem(pass.id, changed(passParts(pass.id)), passSummary(pass, place.all, accused[pass.id]));
    return h("nav", follows(choose), shown.map(item));
  }

  async function staged(ask, signal, place, pass, accuser) {
    diffRows = functions = undefined;
    const fetchRows = (rows) => ask("diff_rows", { run, pass: place.pass, function: place.function, rows });
    const outline = await fetchRows();
    const pick = ({ side, line, function: name }) => adjust({ side, line, in: name });
    diffRows = new DiffRows(outline, fetchRows, !pass?.code && pick, signal);
    const isChanged = new Set(outline.changed);
    functions = [...outline.changed, ...outline.functions.filter((name) => !isChanged.has(name))];
    const everything = isChanged.size ? "all that changed" : "all functions";
    const choices = [["", everything], ...functions.map((name) => [name, `${isChanged.has(name) ? "± " : ""}${name}`])];
    const chosen = functions.includes(place.function) ? place.function : undefined;
    const nodes = new Map(outline.nodes).get(chosen ?? (isChanged.size === 1 && functions[0]));
    const followed = chosen ?? functions[0];
    return [
      h(
        ".toolbar",
        h("h1.broken", pass?.name),
        accusedBadge(accuser),
        pass && pass.status !== "ok" && statusBadge(pass.status),
        h("span.dim.cut.grow", { title: nodes }, nodes),
        select(
          "Function",
          choices,
          chosen ?? "",
          (name) => go({ function: name, history: name && place.history, ...NO_LINE }),
        ),
        !place.history && followed &&
          button(`History of ${followed}`, () => go({ function: followed, history: true, ...NO_LINE }), {
            class: "cut",
          }),
        !diffRows.isSingle &&
          [
            button("↑", () => diffRows.step(-1), { title: "Previous change (N)" }),
            button("↓", () => diffRows.step(1), { title: "Next change (n)" }),
          ],
      ),
      place.function && !chosen &&
      h(".banner", `There is no ${place.function} here, so the other functions are shown.`),
      diffHeads(diffRows, "before", diffRows.isSingle ? whySingle(pass) : "after"),
      diffRows.element,
    ];
  }

  async function traced(ask, place) {
    if (!place.line) return diffRows?.onLine && h("span.dim", "Click a line's number to see which pass wrote it.");
    if (!diffRows.onLine) return null;
    const { pass, line: written } = await ask("origin", {
      run,
      pass: place.pass,
      function: place.in,
      side: place.side,
      line: place.line,
    });
    const line = `Line ${place.line} of ${place.in} `;
    if (!pass) return `${line}was written by no pass in the record. It came with the IR that the passes were given.`;
    if (`${pass.id}` === place.pass) return `${line}was written by this pass.`;
    return [
      `${line}was written by `,
      h(
        "a.bold",
        { href: changed({ pass: pass.id, function: place.in, side: "b", line: written, ...FROM_THE_START }) },
        pass.name,
      ),
      ".",
    ];
  }

  async function update(place, { version, about, hasJustStopped }) {
    if (hasJustStopped && about.stopped_in_pass) return go({ ...passParts(about.stopped_in_pass), history: null });
    const listing = (id) => list.element.querySelector(`[data-key="${Number(id)}"]`);
    // A pass that changed nothing is listed only while it is chosen.
    const isIdle = (pass) => `${pass.id}` === place.pass && (pass.idle || pass.wrapper);
    const key = [version, place.all, place.history && place.function, known.find(isIdle)?.id];
    if (place.pass && !listing(place.pass)) list.forget();
    const isListed = await list.load(key, (ask) => listed(ask, place, about.accused), known.length ? null : "Loading…");
    if (!isListed || here().pass !== place.pass) return;
    const worst = Object.keys(about.accused)[0] ?? (!about.live && about.stopped_in_pass);
    const fallback = (!place.history && worst) || neighbour(list.element, 1);
    if ((!place.pass || (place.history && !listing(place.pass))) && fallback) return adjust({ pass: fallback });
    markItem(list.element, place.pass);
    if (!place.pass) {
      const advice = "They are recorded from `--log-level=1` on, whenever the program compiles with TVM.";
      return stage.load([about.live], () => notice(`This run has no passes${about.live ? " yet" : ""}`, advice));
    }
    const pass = known.find((each) => `${each.id}` === place.pass);
    const shown = [place.pass, place.function, place.history, pass, about.live && pass?.missing?.length > 0];
    const accuser = about.accused[place.pass];
    if (!await stage.load([shown, accuser], (ask, signal) => staged(ask, signal, place, pass, accuser))) {
      return origin.load([], () => null);
    }
    diffRows.choose(place.in, place.side, Number(place.line));
    await origin.load([shown, place.in, place.side, place.line, version], (ask) => traced(ask, place), null);
  }

  function stepFunction(step) {
    const name = functions?.[functions.indexOf(here().function) + step];
    if (name) go({ function: name, ...NO_LINE });
  }

  return {
    element: h(
      ".view.split",
      withSplitter(h("aside.side", options, list.element)),
      h(".view", stage.element, origin.element),
    ),
    update,
    keys: [
      ["j k", "next, previous pass", (key) => choose(neighbour(list.element, key === "j" ? 1 : -1))],
      ["n N", "next, previous change", (key) => diffRows?.step(key === "n" ? 1 : -1)],
      ["] [", "next, previous function", (key) => stepFunction(key === "]" ? 1 : -1)],
      [
        "h",
        "the function's history",
        () => functions && go({ history: !here().history, function: here().function ?? functions[0], ...NO_LINE }),
      ],
      ["a", "all passes, or the changed only", () => go({ all: !here().all })],
    ],
  };
}

function passSummary(pass, isIndented, accuser) {
  const name = h("span.broken.grow", pass.name, accuser && h("div", accusedBadge(accuser)));
  if (isIndented) name.style.paddingLeft = `${Math.min(pass.depth - 1, 8) * 10}px`;
  name.classList.toggle("dim", Boolean(pass.idle));
  const count = pass.changed > 0 &&
    h("span.chip", { title: `${counted(pass.changed, "function")} changed` }, `±${pass.changed}`);
  return [name, pass.status === "ok" ? count : statusBadge(pass.status), pass.took && h("span.dim.took", pass.took)];
}

function whySingle(pass) {
  if (pass?.code) return "the generated code";
  if (pass && pass.status !== "ok") return "the IR that went in; the pass did not finish";
  return pass?.missing.length
    ? `the IR ${pass.missing[0]} this pass is not in the record, so this is the other side`
    : "the pass changed nothing here";
}
