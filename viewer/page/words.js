// Numbers and states in words.

import { h } from "./dom.js";

const SIGNS = { ok: "✓", running: "●", failed: "✕", crashed: "✕", killed: "■", unfinished: "…" };

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : /(s|ch)$/.test(noun) ? "es" : "s"}`;
}

export function duration(nanoseconds) {
  const [size, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([size]) => nanoseconds >= size) ?? [1, "ns"];
  return `${Number((nanoseconds / size).toPrecision(3))} ${unit}`;
}

/** No digit before the point is rounded away. Whole numbers come from the server as text, and stay as they are. */
export function number(value, digits = 4) {
  if (typeof value !== "number") return `${value ?? "none"}`;
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) return value.toExponential(digits - 1);
  return `${Number(value.toPrecision(Math.max(digits, size.toFixed(0).length)))}`;
}

export function seconds(value) {
  return value == null ? "" : duration(value * 1e9);
}

export function statusBadge(status, text = status) {
  return h("span.badge", { "data-status": status }, `${SIGNS[status] ?? "?"} ${text}`);
}

export function runTitle(run) {
  return [`run ${run.id}`, run.label, run.experiment && "experiment"].filter(Boolean).join(" · ");
}

export function experimentChip({ experiment }) {
  return experiment && h("span.chip.experiment", `experiment: ${experiment}`);
}

/** `who` is blame or the sanitizer. */
export function accusedBadge(who) {
  return who && h("span.badge.accused", `✕ named by ${who}`);
}

/** For a menu of runs and their snapshots. */
export function runOptions(runs) {
  return runs.flatMap((run) => [[run.id, runTitle(run)], ...run.snapshots.map((file) => [file, file])]);
}
