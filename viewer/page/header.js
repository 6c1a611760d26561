// The bar at the top: the run, and its views.

import { addressOf } from "./address.js";
import { button, h, select, show } from "./dom.js";
import { showHelp } from "./keys.js";
import { toggleTheme } from "./theme.js";
import { runTitle, statusBadge } from "./words.js";

export const TABS = ["tree", "passes", "compare", "values", "time"];

const header = document.querySelector("header");
const offline = h(
  "span.badge",
  { "data-status": "failed", role: "alert", hidden: true },
  "✕ no answer from the server",
);

export function showReached(isReached) {
  offline.hidden = isReached;
}

/** `name` is the run in the address, and `run` what is known of it. */
export function showHeader(place, runs, name, run) {
  const link = (view) => {
    const current = view === place.view ? "page" : null;
    return h("a", { href: addressOf({ view, run: view === "runs" ? null : name }), "aria-current": current }, view);
  };
  const options = runs.flatMap((
    each,
  ) => [[each.id, runTitle(each)], ...each.snapshots.map((file) => [file, `  ${file}`])]);
  // A tensor that is held for comparing stays held, since its counterpart may be in the other run.
  const kept = place.against && { with: place.with, against: place.against };
  const choose = (run) =>
    location.hash = addressOf({ view: place.view === "runs" ? "tree" : place.view, run, ...kept });
  if (header.contains(document.activeElement) && header.dataset.shows === `${name} ${place.view}`) return;
  header.dataset.shows = `${name} ${place.view}`;
  show(
    header,
    h("a.brand", { href: "#/runs" }, h("img", { src: "icon.svg", alt: "" }), "tracer"),
    h("nav", link("runs"), name && TABS.map(link)),
    run && [select("Run", options, name.endsWith(".db") ? name : run.id, choose), statusBadge(run.status, run.outcome)],
    h("code.command", { title: run && `${run.command}\n${run.circumstances}` }, run?.command),
    offline,
    button("◐", toggleTheme, { title: "Light or dark (t)", "aria-label": "Light or dark" }),
    button("?", showHelp, { title: "Keys (?)", "aria-label": "Keys" }),
  );
}
