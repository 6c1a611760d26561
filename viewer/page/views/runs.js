// The runs of the database.

import { addressOf, adjust, here, numbers, remember } from "../address.js";
import { button, h, show } from "../dom.js";
import { notice } from "../pane.js";
import { counted, experimentChip, runTitle, statusBadge } from "../words.js";

const COLUMNS = ["", "run", "status", "label", "command", "settings that differ", "started", "took", ""];
const MOST_SETTINGS = 4;

export function runs() {
  const filter = h("input.wide", {
    type: "search",
    placeholder: "Filter by label, command, status or setting",
    "aria-label": "Filter",
    oninput: () => adjust({ filter: filter.value }),
  });
  const compare = button("", () => compareChosen(), { class: "primary" });
  const summary = h("span.dim.grow.cut");
  const body = h(".scroll");
  let listed = [];
  let picked = [];
  let cursor = 0;
  let shown;

  function compareChosen() {
    const [earlier, later] = picked.toSorted((a, b) => a - b);
    if (later) location.hash = addressOf({ view: "compare", run: later, with: earlier });
  }

  function pick({ id }) {
    adjust({ pick: (picked.includes(id) ? picked.filter((each) => each !== id) : [...picked, id].slice(-2)).join() });
  }

  /** With no step, it only brings the cursor into view. */
  function move(step) {
    cursor = Math.max(Math.min(cursor + (step ?? 0), listed.length - 1), 0);
    body.querySelectorAll("tbody tr").forEach((row, position) => row.classList.toggle("chosen", position === cursor));
    if (step) remember("runs", { at: listed[cursor]?.id });
    if (step !== 0) body.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
  }

  function row(run) {
    const href = addressOf({ view: "tree", run: run.id });
    const box = { type: "checkbox", "aria-label": `Pick run ${run.id}`, checked: picked.includes(run.id) };
    const onclick = ({ target }) => {
      if (!target.closest("input")) remember("runs", { at: run.id });
      if (!target.closest("a, input")) location.hash = href;
    };
    const cause = { href: addressOf({ view: "cause", run: run.id }), "data-key": `cause ${run.id}` };
    const beside = {
      href: addressOf({ view: "compare", run: run.id, with: run.previous }),
      "data-key": `pair ${run.id}`,
    };
    return h(
      "tr",
      { onclick },
      h("td", h("input", box, { onchange: () => pick(run) })),
      h("td", h("a.bold", { href }, `${run.id}`)),
      h("td", statusBadge(run.status, run.outcome)),
      h("td", run.label, run.pinned && h("span.chip", "pinned")),
      h(
        "td.program",
        experimentChip(run),
        h("code", run.command),
        run.verdict && h("div", h("a.verdict", cause, statusBadge(run.verdict.status, run.verdict.text))),
        snapshots(run),
      ),
      h("td.settings", settings(run)),
      h("td.dim", started(new Date(run.started))),
      h("td.dim.unbroken.right", run.took),
      h("td.right", run.previous && h("a.unbroken", beside, `Compare with ${run.previous}`)),
    );
  }

  function update(place, { list }) {
    if (document.activeElement !== filter) filter.value = place.filter ?? "";
    const words = (place.filter ?? "").toLowerCase().split(/\s+/);
    const text = (run) =>
      [runTitle(run), run.outcome, run.command, run.experiment, run.verdict?.text, ...run.settings].join(" ")
        .toLowerCase();
    listed = list.runs.filter((run) => words.every((word) => text(run).includes(word)));
    picked = numbers(place.pick);
    compare.disabled = picked.length < 2;
    compare.textContent = compare.disabled ? "Pick two runs to compare" : `Compare ${picked.join(" and ")}`;
    const share = words[0] && `${listed.length} of `;
    summary.textContent = `${share}${counted(list.runs.length, "run")} in ${list.database}`;
    const isFirst = shown === undefined;
    const now = JSON.stringify([listed, picked, list.runs.length]);
    if (now !== shown) show(body, listed.length ? table() : whyEmpty(list.runs));
    shown = now;
    cursor = Math.max(listed.findIndex(({ id }) => `${id}` === here().at), 0);
    move(isFirst ? undefined : 0);
  }

  function table() {
    return h("table.runs", h("thead", h("tr", COLUMNS.map((name) => h("th", name)))), h("tbody", listed.map(row)));
  }

  const atCursor = (action) => () => listed[cursor] && action(listed[cursor]);
  return {
    element: h(".view", h(".toolbar", filter, summary, compare), body),
    update,
    keys: [
      ["j ArrowDown", "next run", () => move(1)],
      ["k ArrowUp", "previous run", () => move(-1)],
      ["Enter", "open it", atCursor((run) => location.hash = addressOf({ view: "tree", run: run.id }))],
      ["x", "pick it", atCursor(pick)],
      ["c", "compare the two picked", compareChosen],
      ["/", "filter", () => filter.select()],
    ],
  };
}

function started(date) {
  const parts = [date.toLocaleDateString([], { dateStyle: "medium" }), date.toLocaleTimeString()];
  return parts.map((part) => [h("span.unbroken", part), " "]);
}

function whyEmpty(runs) {
  return runs.length
    ? notice("No run matches", "Clear the filter, or use fewer words.")
    : notice("No runs yet", "Record one with `tracer run script.py`. It will appear here.");
}

function settings(run) {
  const rest = run.settings.slice(MOST_SETTINGS);
  return [
    run.settings.slice(0, MOST_SETTINGS).map((text) => h("span.chip", text)),
    rest.length > 0 && h("span.chip", { title: rest.join("\n") }, `${rest.length} more`),
  ];
}

/** The newest few; the menu in the header has them all. */
function snapshots(run) {
  const links = run.snapshots.slice(-3).map((file) =>
    h("a.chip", { href: addressOf({ view: "tree", run: file }) }, file)
  );
  return links.length > 0 && h(".dim", `${counted(run.snapshots.length, "snapshot")} `, links);
}
