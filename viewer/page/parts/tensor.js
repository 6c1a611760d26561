// One tensor, or the difference of two: its facts, the chooser of a plane, its heat map and its histogram.

import { changed, go } from "../address.js";
import { button, h, select, styledLines } from "../dom.js";
import { notice, sentence } from "../pane.js";
import { counted, number } from "../words.js";
import { barChart } from "./bars.js";
import { heatMap } from "./heat_map.js";
import { linkButtons } from "./links.js";

/** Whether an element is chosen: by the user, or as the first NaN or difference. */
export function hasChosen(place, plane) {
  return Boolean(place.cell || (!place.at && plane.marks));
}

/** Goes to the `next`, the `previous` or the `next_plane` of the NaNs or differences. */
export function stepTo(plane, which) {
  if (plane?.marks) go({ at: plane.marks[which].join(), cell: true, window: null });
}

/** `links` are those of the tensor's entry. */
export function tensorStage(run, place, plane, links, signal) {
  const { tensor, against } = plane;
  const hold = button("Compare with another…", () => go({ with: run, against: tensor.key }));
  const isWaiting = place.against && !against;
  const actions = {
    pick: (at) => go({ at: at.join() || null, cell: true }),
    zoom: (window, at) => go({ window: window.join(), at: at.join(), cell: true }),
  };
  const inTree = { label: "In the tree", to: { view: "tree", entry: tensor.call } };
  const tooLarge = () =>
    notice(
      "Only a sample of this tensor was kept",
      "Record again with a greater `--max-tensor-bytes` to see it whole.",
    );
  return [
    h(
      ".toolbar",
      h(
        "h1.broken",
        `${tensor.origin || tensor.name} `,
        h("span.dim", `${tensor.role} ${tensor.origin && `${tensor.name} `}of ${tensor.kernel}`),
      ),
      h(".grow"),
      place.against ? releaseButton() : hold,
    ),
    isWaiting &&
    h(".banner", "Now choose a tensor of the same shape: from the list, or from another run in the menu at the top."),
    against && !plane.missing && h(".banner.difference", differenceText(plane, place.with)),
    h(
      ".padded",
      figures(plane),
      linkButtons(run, [inTree, ...links.filter(({ to }) => to && to.view !== "values")]),
      tensor.nodes.length > 0 &&
        h(
          "details.nodes",
          { open: tensor.nodes.length <= 4 },
          h("summary", `${counted(tensor.nodes.length, "node")} of the model`),
          h("pre.lines", tensor.nodes.join("\n")),
        ),
      plane.cells
        ? [
          chooser(plane, place),
          stepper(plane, hasChosen(place, plane)),
          heatMap(plane, hasChosen(place, plane), actions, signal),
        ]
        : plane.missing
        ? notice("Only a hash of this tensor was kept", plane.missing)
        : plane.counted
        ? tooLarge()
        : notice("This tensor has no elements"),
    ),
  ];
}

export function releaseButton() {
  return button("Stop comparing", () => go({ with: null, against: null }));
}

function differenceText({ against, differing, unequal, tolerance, counted: total, sampled }, run) {
  const share = `${differing.toLocaleString("en")} of ${counted(total, sampled ? "sampled element" : "element")}`;
  const { absolute, relative } = tolerance;
  const beyond = (absolute || relative) &&
    ` beyond atol ${absolute} and rtol ${relative}, and ${(unequal - differing).toLocaleString("en")} within them`;
  return `This is the difference from ${against.name} of ${against.kernel} in run ${run}: ${share} differ${
    beyond || ""
  }.`;
}

function stepper(plane, isChosen) {
  if (!plane.marks) return null;
  const { kind, count, position, planes } = plane.marks;
  const all = count.toLocaleString("en");
  const where = isChosen && position ? `${kind} ${position.toLocaleString("en")} of ${all}` : `${kind}: ${all} in all`;
  return h(
    ".group.stepper",
    button("↑", () => stepTo(plane, "previous"), { title: "N", "aria-label": `Previous ${kind}` }),
    button("↓", () => stepTo(plane, "next"), { title: "n", "aria-label": `Next ${kind}` }),
    h("span.bold", `${where}${planes > 1 ? `, in ${counted(planes, "plane")}` : ""}`),
    planes > 1 && button("Next plane", () => stepTo(plane, "next_plane"), { title: "p" }),
  );
}

export function histogram({ histogram: { low, high, counts, nan, inf }, counted: total, cells }) {
  const most = Math.max(...counts, nan, inf);
  const bar = (count, label, kind) => ({
    value: Math.log1p(count) / Math.log1p(most),
    text: `${label}: ${counted(count, "element")}`,
    kind,
  });
  const edge = (position) => number(low + (high / counts.length - low / counts.length) * position, 3);
  const bars = counts.map((count, position) => bar(count, `${edge(position)} to ${edge(position + 1)}`));
  const others = Object.entries({ NaN: nan, inf }).filter(([, count]) => count);
  const ends = [number(low, 3), `${number(high, 3)}${others.map(([name]) => `, then ${name}`).join("")}`];
  const title = `Histogram of ${counted(total, cells ? "element" : "sampled element")}, log scale`;
  const ticks = [[0, "0"], [1, most.toLocaleString("en")]];
  return barChart(title, [...bars, ...others.map(([name, count]) => bar(count, name, "nonfinite"))], ticks, ends);
}

/** `runs` are the names of the run, and of that of the other tensor. */
export function cellDetails(name, at, cell, runs) {
  const was = cell.against && h("span.dim", `  and ${cell.against} in the other`);
  const heading = h("h2.code", `${name}[${at.join(", ")}] = ${cell.value}`, was);
  if (cell.missing) return [heading, h("p.dim", sentence(cell.missing))];
  const titles = runs[0] === runs[1] ? ["this tensor", "the other"] : runs.map((run) => `run ${run}`);
  const side = (lines, position) => h("div", cell.against && h(".dim", titles[position]), styledLines(lines));
  const lacking = cell.missing_in_other && h("p.dim", sentence(cell.missing_in_other));
  const longest = Math.max(...cell.stores.map((lines) => lines.length));
  return [
    heading,
    longest > 0 &&
    h(
      "details",
      { open: longest <= 12 || Boolean(cell.against) },
      h("summary", "Its stores"),
      h(".sides", lacking, cell.stores.map(side).reverse()),
    ),
    h("details", { open: true }, h("summary", "Why"), styledLines(cell.why)),
  ];
}

/** Those of the `difference`, if one is shown. */
function figures({ tensor, difference, sampled }) {
  const figure = (name, text, isAlarming) =>
    h(isAlarming ? ".figure.red" : ".figure", h("span.dim", name), h("span.code", text));
  const shown = difference ?? tensor;
  return h(
    ".figures",
    figure("type", tensor.type),
    tensor.label && figure("holds", tensor.label),
    difference && sampled && figure("figures of", "a sample"),
    shown.nan !== null && [
      ["min", "max", "mean"].map((name) => figure(difference ? `${name} difference` : name, number(shown[name]))),
      figure("NaN", shown.nan.toLocaleString("en"), shown.nan),
      figure("inf", shown.inf.toLocaleString("en"), shown.inf),
    ],
  );
}

function chooser({ tensor: { shape }, axes, at }, place) {
  const options = [[-1, "none"], ...shape.map((size, axis) => [axis, `axis ${axis} (${size})`])];
  const axis = (label, position) => {
    const choose = (value) => {
      const chosen = axes.with(position, Number(value));
      if (chosen[0] === chosen[1] && chosen[0] >= 0) chosen[1 - position] = axes[position];
      go({ axes: chosen.join(), window: null });
    };
    return h("label", label, select(label, options, axes[position], choose));
  };
  const index = (size, axis) => {
    const onchange = ({ target }) => target.reportValidity() && go({ at: at.with(axis, Number(target.value)).join() });
    return size > 1 && !axes.includes(axis) &&
      h("label", `axis ${axis} at`, h("input", { type: "number", min: 0, max: size - 1, value: at[axis], onchange }));
  };
  const out = place.window && h("a.button", { href: changed({ window: null }) }, "Zoom out");
  return shape.length > 0 && h(".group.wrap", axis("down", 0), axis("across", 1), shape.map(index), out);
}
