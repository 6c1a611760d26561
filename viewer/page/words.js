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

export function number(value, digits = 4) {
  if (typeof value !== "number") return `${value ?? "none"}`;
  const isPlain = value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e5);
  return isPlain ? `${Number(value.toPrecision(digits))}` : value.toExponential(digits - 2);
}

export function statusBadge(status, text = status) {
  return h("span.badge", { "data-status": status }, `${SIGNS[status] ?? "?"} ${text}`);
}

export function runTitle(run) {
  return `run ${run.id}${run.label ? ` · ${run.label}` : ""}`;
}
