// What is known of one entry, and of the run as a whole.

import { addressOf } from "../address.js";
import { h } from "../dom.js";
import { prose } from "../pane.js";

const LONG_TEXT = 60;

export function entryDetails(run, entry) {
  const link = (label, parts) => h("a.button", { href: addressOf({ run, ...parts }) }, label);
  return [
    h("p.dim", `${entry.kind}, entry ${entry.id}`),
    h("pre.title", entry.text),
    h(
      ".group",
      entry.has_ir &&
        link(entry.kind === "pass" ? "See its IR" : "See the code", { view: "passes", pass: entry.id }),
      entry.has_tensors && link("See its tensors", { view: "values", from: entry.id }),
    ),
    facts(entry.facts),
  ];
}

export function runDetails(about) {
  return [
    h("p.dim", `run ${about.id}`),
    h("pre.title", about.command),
    facts([["outcome", about.outcome], ["took", about.took], ["started", about.circumstances]]),
    h("p.dim", "Choose an entry to see its fields and its place in the source."),
  ];
}

/** What must be seen before the tree: blame's verdict, and what the record lacks. */
export function banners(about) {
  const [headline, ...rest] = about.verdict;
  const gaps = about.gaps.map((gap) => h("li", prose(gap)));
  return [
    headline &&
    h("details.banner.verdict", { open: true }, h("summary", headline), h("pre.lines", rest.join("\n").trim())),
    gaps.length > 0 &&
    h("details.banner", { open: gaps.length < 3 }, h("summary", "The record is not complete"), h("ul", gaps)),
  ];
}

function facts(pairs) {
  const fact = ([name, text]) => [h("dt", name), h(text.length > LONG_TEXT ? "dd.long" : "dd", text)];
  return h("dl.facts", pairs.filter(([, text]) => text).map(fact));
}
