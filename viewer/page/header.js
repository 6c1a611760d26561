// The bar at the top: the run, and its views.

import { addressOf, tab } from "./address.js";
import { button, h, select, showControls } from "./dom.js";
import { showHelp } from "./keys.js";
import { toggleTheme } from "./theme.js";
import { experimentChip, runOptions, statusBadge } from "./words.js";

export const TABS = ["tree", "passes", "compare", "values", "time", "model"];

const header = document.querySelector("header");

/** `name` is the run in the address, and `run` what is known of it. */
export function showHeader(place, runs, name, run) {
  const link = (view) => h("a", { "data-view": view, "aria-current": view === place.view ? "page" : null }, view);
  const options = runOptions(runs);
  // A tensor that is held for comparing stays held, since its counterpart may be in the other run.
  const kept = place.against && { with: place.with, against: place.against };
  const choose = (run) =>
    location.hash = addressOf({ view: place.view === "runs" ? "tree" : place.view, run, ...kept });
  showControls(
    header,
    [name, place.view, run?.id, run?.status, run?.findings, options.length, kept],
    h("a.brand", { href: "#/runs" }, h("img", { src: "icon.svg", alt: "" }), "tracer"),
    h("nav", link("runs"), name && TABS.map(link), run?.findings > 0 && link("findings")),
    run && [select("Run", options, name.endsWith(".db") ? name : run.id, choose), statusBadge(run.status, run.outcome)],
    h(".command", run && [experimentChip(run), h("code", { title: run.circumstances }, run.command)]),
    h(
      ".group",
      button("◐", toggleTheme, { title: "Light or dark (t)", "aria-label": "Light or dark" }),
      button("?", showHelp, { title: "Keys (?)", "aria-label": "Keys" }),
    ),
  );
  for (const each of header.querySelectorAll("nav a")) {
    each.href = each.dataset.view === "runs" ? "#/runs" : tab(name, each.dataset.view);
  }
}
