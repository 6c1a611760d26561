// The runs of the database.

import { addressOf, adjust, numbers } from "../address.js";
import { button, h, show } from "../dom.js";
import { notice } from "../pane.js";
import { counted, statusBadge } from "../words.js";

const COLUMNS = ["", "run", "status", "label", "command", "settings that differ", "started", "took"];
const MOST_SETTINGS = 4;

export function runs() {
  const filter = h("input.wide", {
    type: "search",
    placeholder: "Filter by label, command, status or setting",
    "aria-label": "Filter",
    oninput: () => adjust({ filter: filter.value }),
  });
  const compare = button("", () => compareChosen(), { class: "primary" });
  const summary = h("span.dim.grow");
  const body = h(".scroll");
  let listed = [];
  let picked = [];
  let cursor = 0;

  function compareChosen() {
    const [earlier, later] = picked.toSorted((a, b) => a - b);
    if (later) location.hash = addressOf({ view: "compare", run: later, with: earlier });
  }

  function pick({ id }) {
    adjust({ pick: (picked.includes(id) ? picked.filter((each) => each !== id) : [...picked, id].slice(-2)).join() });
  }

  function move(step) {
    cursor = Math.max(Math.min(cursor + step, listed.length - 1), 0);
    body.querySelectorAll("tbody tr").forEach((row, position) => row.classList.toggle("chosen", position === cursor));
    if (step) body.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
  }

  function row(run) {
    const href = addressOf({ view: "tree", run: run.id });
    const box = { type: "checkbox", "aria-label": `Pick run ${run.id}`, checked: picked.includes(run.id) };
    return h(
      "tr",
      { onclick: ({ target }) => target.closest("a, input, summary") || (location.hash = href) },
      h("td", h("input", box, { onchange: () => pick(run) })),
      h("td", h("a.bold", { href }, `${run.id}`)),
      h("td", statusBadge(run.status, run.outcome)),
      h("td", run.label, run.pinned && h("span.chip", "pinned")),
      h("td.code", run.command, snapshots(run)),
      h("td", settings(run)),
      h("td.dim.unbroken", new Date(run.started).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" })),
      h("td.dim.unbroken.right", run.took),
    );
  }

  function update(place, { list }) {
    if (document.activeElement !== filter) filter.value = place.filter ?? "";
    const words = (place.filter ?? "").toLowerCase().split(/\s+/);
    const text = (run) => [run.id, run.label, run.outcome, run.command, ...run.settings].join(" ").toLowerCase();
    listed = list.runs.filter((run) => words.every((word) => text(run).includes(word)));
    picked = numbers(place.pick);
    compare.disabled = picked.length < 2;
    compare.textContent = compare.disabled ? "Pick two runs to compare" : `Compare ${picked.join(" and ")}`;
    summary.textContent = `${words[0] && `${listed.length} of `}${
      counted(list.runs.length, "run")
    } in ${list.database}`;
    if (!list.runs.length) {
      show(body, notice("No runs yet", "Record one with `tracer run script.py`. It will appear here."));
    } else if (!listed.length) show(body, notice("No run matches", "Clear the filter, or use fewer words."));
    else {show(
        body,
        h("table.runs", h("thead", h("tr", COLUMNS.map((name) => h("th", name)))), h("tbody", listed.map(row))),
      );}
    move(0);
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
