// The parts of a model as rows, and all that is known of one.

import { h } from "../dom.js";
import { accusedBadge, counted, number, seconds } from "../words.js";
import { linkButtons } from "./links.js";
import { meterCell } from "./meter.js";

const INDENT = 16;
const MOST_LINKED_CALLS = 4;
const DECADES = 8; // Of error that a bar covers, down from the greatest.

/** `other` is the name of the run that it is compared with, if any. */
export function modelTable(parts, { opened, chosen, seconds: total, other }, { choose, toggle }) {
  const greatest = Math.max(...parts.map(({ difference }) => difference?.error).filter(Number.isFinite), 0);
  const row = (part) => {
    const name = h(
      ".name",
      h("span.twisty", part.opens && (opened.has(part.id) ? "▾" : "▸")),
      h(
        "span.broken",
        h(part.opens ? "span.bold" : "span", `${part.name} `),
        part.op && !part.name.startsWith(part.op) && h("span.dim", `${part.op} `),
        // An open module leaves its marks to the rows inside it.
        !(part.opens && opened.has(part.id)) &&
          [accusedBadge(part.accused), part.parts_here && h("span.badge", "✕ first difference")],
      ),
    );
    name.style.paddingLeft = `${part.depth * INDENT}px`;
    const onclick = ({ target }) =>
      part.opens && (target.matches(".twisty") || part === chosen) ? toggle(part) : choose(part);
    return h(
      part === chosen ? "tr.chosen" : "tr",
      { onclick, "aria-expanded": part.opens && opened.has(part.id) },
      h("td", name),
      h(
        "td.dim.cut.kernels",
        part.kernels.length > 2 ? counted(part.kernels.length, "kernel") : part.kernels.join(", "),
      ),
      other && h("td.dim.right.unbroken", seconds(part.other_seconds)),
      h("td.right.unbroken", seconds(part.seconds), part.is_shared && h("span.dim", { title: SHARED }, "*")),
      meterCell([part.seconds && part.seconds / total]),
      h("td", nonfiniteText(part)),
      other && [h("td.right.unbroken", errorText(part)), meterCell([errorShare(part.difference, greatest), "error"])],
    );
  };
  const heads = [
    h("th", "module or node"),
    h("th.kernels", "kernels"),
    other && h("th.right.unbroken", `in run ${other}`),
    h("th.right", "time"),
    h("th.meter"),
    h("th", "NaN"),
    other && [h("th.right", "error"), h("th.meter")],
  ];
  return h("table.figures-table.model", h("thead", h("tr", heads)), h("tbody", parts.map(row)));
}

const SHARED = "A time with a * includes kernels that were fused with other nodes. It counts for those too.";

export async function partDetails(ask, run, part) {
  if (!part) return h("p.dim", "Choose a row to see its kernels, with their IR, code and tensors. ", SHARED);
  const call = async ({ id, kernel, count, seconds: took }, position) => {
    const { links } = position < MOST_LINKED_CALLS ? await ask("links", { run, entry: id }) : { links: [] };
    const inTree = { label: "In the tree", to: { view: "tree", entry: id } };
    return [
      h("h3", kernel, h("span.dim", `  ${counted(count, "call")}, ${seconds(took)}`)),
      linkButtons(run, [...links.filter(({ to }) => to && to.view !== "model"), inTree]),
    ];
  };
  return [
    h("p.dim", part.opens ? "module" : "node"),
    h("pre.title", part.about),
    linkButtons(run, [part.nonfinite?.link, part.difference?.link].filter(Boolean)),
    await Promise.all(part.calls.map(call)),
    part.more_calls > 0 && h("p.dim", `And ${counted(part.more_calls, "quicker kernel")}.`),
    !part.calls.length && part.kernels.length > 0 && h("p.dim", `No call was timed of ${part.kernels.join(", ")}.`),
    part.is_shared && h("p.dim", SHARED),
  ];
}

function nonfiniteText({ nonfinite, is_checked: isChecked }) {
  if (!nonfinite) return isChecked ? h("span.dim", "none") : unknown("not checked");
  return h(
    nonfinite.is_made ? "span.badge" : "span.yellow.unbroken",
    `${nonfinite.is_made ? "made" : "has"} ${nonfinite.kind}`,
  );
}

function errorText({ difference, is_compared: isCompared }) {
  if (!difference) {
    return isCompared ? h("span.green", "same") : unknown("no difference was found, but not all was compared");
  }
  const text = difference.nonfinite
    ? "NaN or inf"
    : difference.error === null
    ? "differs"
    : number(difference.error, 2);
  return difference.is_tolerated ? h("span.dim", { title: "within the tolerance" }, text) : h("span.red", text);
}

function unknown(title) {
  return h("span.dim", { title }, "?");
}

function errorShare(difference, greatest) {
  if (!difference || difference.is_tolerated) return null;
  const isMeasured = !difference.nonfinite && difference.error > 0 && Number.isFinite(difference.error);
  return isMeasured
    ? Math.max(1 + Math.log10(difference.error / greatest) / DECADES, 0.02)
    : difference.nonfinite
    ? 1
    : null;
}
