// What stands above every view: why the page cannot be kept up to date, and the verdict on the run.

import { h, show } from "./dom.js";
import { sentence } from "./pane.js";
import { linkButtons } from "./parts/links.js";
import { statusBadge } from "./words.js";

const trouble = h(".banner.trouble", { role: "alert", hidden: true });
const verdicts = h("div");
let shown, message;

show(document.querySelector(".banners"), trouble, verdicts);

export function showTrouble(error) {
  trouble.hidden = !error;
  if (error?.message !== message) show(trouble, error && sentence(error.message));
  message = error?.message;
}

/** It starts closed in the views that need the room. */
export function showVerdict(run, verdict, view) {
  const now = JSON.stringify([run, verdict, view]);
  if (now === shown) return;
  shown = now;
  const summary = verdict && h("summary", statusBadge(verdict.status, verdict.text), linkButtons(run, verdict.links));
  const text = verdict?.lines.join("\n").trim();
  const open = ["tree", "model"].includes(view);
  show(verdicts, verdict && h("details.banner.verdict", { open }, summary, text && h("pre.lines", text)));
}
