// One tensor, or the difference of two: its facts, the chooser of a plane, its heat map and its histogram.

import { changed, go } from "../address.js";
import { button, h, select, styledLines } from "../dom.js";
import { notice, sentence } from "../pane.js";
import { counted, number } from "../words.js";
import { barChart } from "./bars.js";
import { heatMap } from "./heat_map.js";

export function tensorStage(run, place, plane, signal) {
  const { tensor, against } = plane;
  const hold = button("Compare with another…", () => go({ with: run, against: tensor.key }));
  const isWaiting = place.against && !against;
  const actions = {
    pick: (at) => go({ at: at.join() || null, cell: true }),
    zoom: (window, at) => go({ window: window.join(), at: at.join(), cell: null }),
  };
  const tooLarge = () =>
    notice("Only a sample of this tensor was kept", "Record again with a greater `max_tensor_bytes` to see it whole.");
  return [
    h(
      ".toolbar",
      h(
        "h1.cut",
        `${tensor.origin || tensor.name} `,
        h("span.dim", `${tensor.role} ${tensor.origin && `${tensor.name} `}of ${tensor.kernel}`),
      ),
      h(".grow"),
      place.against ? releaseButton() : hold,
    ),
    isWaiting &&
    h(".banner", "Now choose a tensor of the same shape: from the list, or from another run in the menu at the top."),
    against && !plane.missing && h(".banner", differenceText(plane, place.with)),
    h(
      ".padded",
      figures(tensor),
      tensor.nodes.length > 0 &&
        h(
          "details.nodes",
          { open: tensor.nodes.length <= 4 },
          h("summary", `${counted(tensor.nodes.length, "node")} of the model`),
          h("pre.lines", tensor.nodes.join("\n")),
        ),
      plane.cells
        ? [chooser(plane, place), heatMap(plane, Boolean(place.cell), actions, signal)]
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

function differenceText({ against, differing, counted: total, sampled }, run) {
  const share = `${differing.toLocaleString("en")} of ${counted(total, sampled ? "sampled element" : "element")}`;
  return `This is the difference from ${against.name} of ${against.kernel} in run ${run}: ${share} differ.`;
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

export function cellDetails(name, at, cell) {
  const was = cell.against && h("span.dim", `  and ${cell.against} in the other`);
  return [
    h("h2.code", `${name}[${at.join(", ")}] = ${cell.value}`, was),
    cell.missing ? h("p.dim", sentence(cell.missing)) : [
      cell.stores.length > 0 &&
      h("details", { open: cell.stores.length <= 12 }, h("summary", "Its stores"), styledLines(cell.stores)),
      h("details", { open: true }, h("summary", "Why"), styledLines(cell.why)),
    ],
  ];
}

function figures(tensor) {
  const figure = (name, text, isAlarming) =>
    h(isAlarming ? ".figure.red" : ".figure", h("span.dim", name), h("span.code", text));
  return h(
    ".figures",
    figure("type", tensor.type),
    tensor.label && figure("holds", tensor.label),
    tensor.nan !== null && [
      ["min", "max", "mean"].map((name) => figure(name, number(tensor[name]))),
      figure("NaN", tensor.nan.toLocaleString("en"), tensor.nan),
      figure("inf", tensor.inf.toLocaleString("en"), tensor.inf),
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
