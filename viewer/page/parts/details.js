// What is known of one entry, and of the run as a whole.

import { atEntry, changed, elsewhere } from "../address.js";
import { h, styled } from "../dom.js";
import { linkButtons } from "./links.js";

const LONG_TEXT = 60;

export function entryDetails(run, entry) {
  const hit = ({ label, to, line }) =>
    h(
      "a.hit",
      { href: to.view === "tree" ? changed(atEntry(to.entry, to.store)) : elsewhere(run, to) },
      h("span.dim", `${label} `),
      styled(line),
    );
  return [
    h("p.dim", `${entry.kind}, entry ${entry.id}`),
    h("pre.title", entry.text),
    entry.hits.length > 0 &&
    h(
      ".hits",
      entry.hits.slice(0, entry.most_hits).map(hit),
      entry.hits.length > entry.most_hits && h("span.dim", "More lines match."),
    ),
    linkButtons(run, entry.links),
    facts(entry.facts),
  ];
}

export function runDetails(about) {
  return [
    h("p.dim", `run ${about.id}`),
    h("pre.title", about.command),
    facts([["experiment", about.experiment], ["outcome", about.outcome], ["took", about.took], [
      "started",
      about.circumstances,
    ]]),
    h("p.dim", "Choose an entry to see its fields and its place in the source."),
  ];
}

function facts(pairs) {
  const fact = ([name, text]) => [h("dt", name), h(text.length > LONG_TEXT ? "dd.long" : "dd", text)];
  return h("dl.facts", pairs.filter(([, text]) => text).map(fact));
}
