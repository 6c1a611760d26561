// The bar at the top: the run, and its views.

import { addressOf } from "./address.js";
import { button, h, select, showControls } from "./dom.js";
import { showHelp } from "./keys.js";
import { toggleTheme } from "./theme.js";
import { runOptions, statusBadge } from "./words.js";

export const TABS = ["tree", "passes", "compare", "values", "time"];

const header = document.querySelector("header");
const offline = h("span.badge", { "data-status": "failed", role: "alert", hidden: true });

export function showReached(isReached, lacksToken) {
  offline.textContent = lacksToken ? "✕ open the address that tracer view printed" : "✕ no answer from the server";
  offline.hidden = isReached;
}

/** `name` is the run in the address, and `run` what is known of it. */
export function showHeader(place, runs, name, run) {
  const link = (view) => {
    const current = view === place.view ? "page" : null;
    return h("a", { href: addressOf({ view, run: view === "runs" ? null : name }), "aria-current": current }, view);
  };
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
    h("code.command", { title: run && `${run.command}\n${run.circumstances}` }, run?.command),
    offline,
    h(
      ".group",
      button("◐", toggleTheme, { title: "Light or dark (t)", "aria-label": "Light or dark" }),
      button("?", showHelp, { title: "Keys (?)", "aria-label": "Keys" }),
    ),
  );
}
