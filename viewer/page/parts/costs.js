// The costliest functions, kernels and passes of a run, or of two side by side.

import { elsewhere } from "../address.js";
import { h } from "../dom.js";
import { seconds } from "../words.js";
import { meterCell } from "./meter.js";

const TITLES = { function: "functions", kernel: "kernels", launch: "launches on a device", pass: "passes, own time" };

export function costTable(costs, run, other) {
  const isPair = costs[0]?.runs.length > 1;
  const names = isPair ? [other, run] : [run];
  const section = ([kind, title]) => {
    const rows = costs.filter((each) => each.kind === kind);
    const most = Math.max(...rows.flatMap(({ runs }) => runs.map((each) => each?.seconds ?? 0))) || 1;
    const heads = names.map((name) => [h("th.right", isPair ? `run ${name}` : "time"), h("th", "")]);
    return rows.length > 0 &&
      [h("tr", h("th", `Costliest ${title}`), heads, h("th")), rows.map((each) => row(each, most, names))];
  };
  return costs.length > 0 && h("table.figures-table.costs", h("tbody", Object.entries(TITLES).map(section)));
}

function row({ name, runs }, most, names) {
  const cells = (figures) => [
    h("td.right.unbroken", figures ? seconds(figures.seconds) : "–"),
    h("td.dim.unbroken", figures && `× ${figures.count.toLocaleString("en")}`),
  ];
  const bars = runs.map((each, at) => [each && each.seconds / most, at < runs.length - 1 ? "other" : ""]);
  const latest = runs.findLastIndex(Boolean);
  const { nodes, link } = runs[latest];
  const title = link ? h("a", { href: elsewhere(names[latest], link.to) }, name) : name;
  return h("tr", h("td.broken", title, nodes && h("span.dim", `  ${nodes}`)), runs.map(cells), meterCell(...bars));
}
