// The passes of a run, and the IR before and after each.

import { adjust, changed, go, here } from "../address.js";
import { button, checkbox, h, select, show } from "../dom.js";
import { notice, Pane } from "../pane.js";
import { follows, listItem, markItem, neighbour } from "../parts/list.js";
import { diffHeads, DiffRows } from "../parts/diff_rows.js";
import { counted, statusBadge } from "../words.js";

const NO_LINE = { row: null, side: null, line: null, in: null };

export function passes({ run, life }) {
  const options = h(".toolbar");
  const list = new Pane(".scroll.list", life);
  const stage = new Pane(".stage", life);
  const origin = new Pane(".origin", life);
  let known = [];
  let diffRows, functions;

  const passParts = (pass) => ({ pass, ...NO_LINE, ...(!here().history && { function: null }) });
  const choose = (pass) => pass && go(passParts(pass));

  async function listed(ask, place) {
    const all = (await ask("passes", { run })).passes;
    const items = place.history ? (await ask("history", { run, function: place.function })).passes : all;
    const isWorthSeeing = (pass) => place.all || place.history || pass.status !== "ok" || !(pass.idle || pass.wrapper);
    const shown = items.filter((pass) => isWorthSeeing(pass) || `${pass.id}` === place.pass);
    known = all;
    const count = place.history ? `history of ${place.function}` : `${shown.length} of ${all.length}`;
    show(
      options,
      place.history
        ? button("← All passes", () => go({ history: null }))
        : checkbox("changed only", !place.all, (only) => go({ all: !only })),
      h("span.dim.grow.right.cut", count),
    );
    const item = (pass) => listItem(pass.id, changed(passParts(pass.id)), passSummary(pass, place.all));
    return h("nav", follows(choose), shown.map(item));
  }

  async function staged(ask, signal, place) {
    const pass = known.find((each) => `${each.id}` === place.pass);
    const fetchRows = (rows) => ask("diff_rows", { run, pass: place.pass, function: place.function, rows });
    const outline = await fetchRows();
    const pick = ({ row, side, line, function: name }) => adjust({ row, side, line, in: name });
    diffRows = new DiffRows(outline, fetchRows, !pass?.code && pick, signal);
    const isChanged = new Set(outline.changed);
    functions = [...outline.changed, ...outline.functions.filter((name) => !isChanged.has(name))];
    const everything = isChanged.size ? "all that changed" : "all functions";
    const choices = [["", everything], ...functions.map((name) => [name, `${isChanged.has(name) ? "± " : ""}${name}`])];
    const nodes = new Map(outline.nodes).get(place.function ?? (isChanged.size === 1 && functions[0]));
    const followed = place.function ?? functions[0];
    return [
      h(
        ".toolbar",
        h("h1.cut", pass?.name),
        pass && pass.status !== "ok" && statusBadge(pass.status),
        h("span.dim.cut.grow", { title: nodes }, nodes),
        select(
          "Function",
          choices,
          place.function ?? "",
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
      diffHeads(diffRows, "before", diffRows.isSingle ? whySingle(pass) : "after"),
      diffRows.element,
    ];
  }

  async function traced(ask, place) {
    if (!place.line) return diffRows?.onLine && h("span.dim", "Click a line's number to see which pass wrote it.");
    const { pass } = await ask("origin", {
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
      h("a.bold", { href: changed({ pass: pass.id, function: place.in, ...NO_LINE }) }, pass.name),
      ".",
    ];
  }

  async function update(place, { version }) {
    const hasPass = known.some((pass) => `${pass.id}` === place.pass) &&
      list.element.querySelector(`[data-key="${Number(place.pass)}"]`);
    const key = [version, place.all, place.history && place.function];
    if (!hasPass) list.forget();
    await list.load(key, (ask) => listed(ask, place), known.length ? null : "Loading…");
    if (here().pass !== place.pass) return;
    const first = known.findLast((pass) =>
      pass.status === "failed" || (pass.status === "unfinished" && pass.missing?.[0] !== "before")
    )?.id;
    const isListed = list.element.querySelector(`[data-key="${Number(place.pass)}"]`);
    const fallback = (!place.history && first) || neighbour(list.element, 1);
    if ((!place.pass || (place.history && !isListed)) && fallback) return adjust({ pass: fallback });
    markItem(list.element, place.pass);
    if (!place.pass) {
      return stage.load([], () =>
        notice(
          "This run has no passes",
          "They are recorded from `log_level=1` on, whenever the program compiles with TVM.",
        ));
    }
    const status = known.find((pass) => `${pass.id}` === place.pass)?.status;
    await stage.load([place.pass, place.function, status], (ask, signal) => staged(ask, signal, place));
    diffRows?.choose(Number(place.row ?? -1), place.side);
    await origin.load([place.pass, place.in, place.side, place.line], (ask) => traced(ask, place), null);
  }

  function stepFunction(step) {
    const name = functions?.[functions.indexOf(here().function) + step];
    if (name) go({ function: name, ...NO_LINE });
  }

  return {
    element: h(".view.split", h("aside.side", options, list.element), h(".view", stage.element, origin.element)),
    update,
    keys: [
      ["j k", "next, previous pass", (key) => choose(neighbour(list.element, key === "j" ? 1 : -1))],
      ["n N", "next, previous change", (key) => diffRows?.step(key === "n" ? 1 : -1)],
      ["] [", "next, previous function", (key) => stepFunction(key === "]" ? 1 : -1)],
      [
        "h",
        "the function's history",
        () => functions && go({ history: !here().history, function: here().function ?? functions[0] }),
      ],
      ["a", "all passes, or the changed only", () => go({ all: !here().all })],
    ],
  };
}

function passSummary(pass, isIndented) {
  const name = h("span.cut.grow", { title: pass.name }, pass.name);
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
