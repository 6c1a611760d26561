// A flame chart: each thread's spans, each under the one it ran in.

import { colour, h, keepDrawn, penFor, show } from "../dom.js";
import { counted, duration } from "../words.js";

const ROW = 20;
const AXIS = 26;
const HEADING = 24;
const TALLEST = 8000; // A browser draws nothing at all on a canvas that is too large.
export const KINDS = ["scope", "compile", "pass", "codegen", "call", "transfer"];

export class Flame {
  range = [0, 1];
  #lanes = [];
  #end = 1;
  #drag;

  /** `moved(range)` hears of zooming and panning, and `chosen(span)` of a click. */
  constructor(moved, chosen, life) {
    this.moved = moved;
    this.tip = h(".tip", { hidden: true });
    this.canvas = h("canvas", { role: "img", "aria-label": "Flame chart" });
    this.rest = h("p.dim");
    this.element = h(".flame", this.canvas, this.rest, this.tip);
    const listen = (name, action) => this.canvas.addEventListener(name, action, { passive: false });
    listen("wheel", (event) => this.#wheeled(event));
    listen("pointerdown", (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      this.#drag = { x: event.clientX, distance: 0 };
    });
    listen("pointermove", (event) => this.#drag ? this.#dragged(event) : this.#hover(event));
    listen("pointerup", (event) => {
      const span = this.#drag?.distance < 4 && this.#spanAt(event);
      this.#drag = undefined;
      if (span) chosen(span);
    });
    listen("pointerleave", () => this.tip.hidden = true);
    keepDrawn(this.element, () => this.draw(), life);
  }

  /** A lane's spans come in the order they began, outer ones first. With two runs, each lane names its own. */
  setLanes({ lanes, end }) {
    this.#end = Math.max(end, 1);
    const runs = new Set(lanes.map(({ run }) => run));
    let top = AXIS;
    this.#lanes = [];
    for (const [position, run] of [...runs].entries()) {
      for (const { name, spans } of lanes.filter((lane) => lane.run === run)) {
        if (top > TALLEST * (position + 1) / runs.size) break;
        this.#lanes.push({ name: runs.size > 1 ? `run ${run}: ${name}` : name, top, spans });
        top += HEADING + stack(spans, run, top + HEADING) * ROW + 12;
      }
    }
    this.height = Math.min(top, 2 * TALLEST);
    const more = lanes.length - this.#lanes.length;
    show(this.rest, more > 0 && `And ${counted(more, "more thread")}. Zoom in to see only those of a shorter time.`);
  }

  /** The span of this entry, if it is drawn by itself. */
  find(run, entry) {
    return this.#lanes.flatMap((lane) => lane.spans).find((span) =>
      span.merged === 1 && span.run === run && `${span.id}` === entry
    );
  }

  /** Zooms by a factor around a share of the width, and pans by a share of it. */
  move(factor, around = 0.5, pan = 0) {
    const [from, to] = this.range;
    const size = Math.min(Math.max((to - from) * factor, 1000), this.#end);
    const start = Math.max(Math.min(from + (to - from - size) * around + size * pan, this.#end - size), 0);
    this.range = [Math.round(start), Math.round(start + size)];
    this.draw();
    this.moved(this.range);
  }

  draw() {
    const width = this.element.clientWidth;
    if (!width || !this.height) return;
    const pen = penFor(this.canvas, width, this.height);
    Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
    const colours = Object.fromEntries([...KINDS, "ink", "faint", "rule", "red"].map((name) => [name, colour(name)]));
    this.#drawAxis(pen, width, colours);
    for (const lane of this.#lanes) {
      pen.fillStyle = colours.ink;
      pen.fillText(lane.name, 0, lane.top + HEADING / 2);
      lane.spans.forEach((span) => this.#drawSpan(pen, span, colours));
    }
  }

  #drawAxis(pen, width, colours) {
    const [from, to] = this.range;
    const rough = (to - from) / (width / 130);
    const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
    const decimals = Math.max(9 - Math.floor(Math.log10(step)), 0);
    for (let moment = Math.ceil(from / step) * step; moment <= to; moment += step) {
      pen.fillStyle = colours.rule;
      pen.fillRect(Math.round(this.#x(moment)), 4, 1, this.height);
      pen.fillStyle = colours.faint;
      pen.fillText(`${(moment / 1e9).toFixed(decimals)} s`, this.#x(moment) + 5, 12);
    }
  }

  #drawSpan(pen, span, colours) {
    const [left, right] = [Math.max(this.#x(span.started), 0), Math.min(this.#x(span.ended), this.element.clientWidth)];
    if (right < left) return;
    pen.fillStyle = colours[span.kind];
    pen.fillRect(left, span.top, Math.max(right - left - 1, 1), ROW - 1);
    pen.strokeStyle = span === this.chosen ? colours.ink : colours.red;
    if (span === this.chosen || span.status !== "ok") {
      pen.strokeRect(left + 0.5, span.top + 0.5, Math.max(right - left - 2, 1), ROW - 2);
    }
    const label = `${span.status === "ok" ? "" : "✕ "}${span.text}`;
    const fitting = Math.floor((right - left - 8) / 6.8);
    pen.fillStyle = colours.ink;
    const shown = label.length > fitting ? `${label.slice(0, fitting - 1)}…` : label;
    if (fitting > 3) pen.fillText(shown, left + 4, span.top + ROW / 2, right - left - 8);
  }

  #x(moment) {
    return (moment - this.range[0]) / (this.range[1] - this.range[0]) * this.canvas.clientWidth;
  }

  #spanAt({ offsetX: x, offsetY: y }) {
    const isUnder = (span) =>
      y >= span.top && y < span.top + ROW && x >= this.#x(span.started) - 1 && x <= this.#x(span.ended) + 1;
    return this.#lanes.flatMap((lane) => lane.spans).findLast(isUnder);
  }

  #hover(event) {
    const span = this.#spanAt(event);
    this.tip.hidden = !span;
    if (!span) return;
    show(this.tip, spanText(span));
    const left = Math.max(Math.min(event.clientX + 12, innerWidth - this.tip.offsetWidth - 12), 0);
    Object.assign(this.tip.style, { left: `${left}px`, top: `${event.clientY + 16}px` });
  }

  #dragged({ clientX }) {
    const moved = this.#drag.x - clientX;
    this.#drag = { x: clientX, distance: this.#drag.distance + Math.abs(moved) };
    if (moved) this.move(1, 0, moved / this.canvas.clientWidth);
  }

  /** The wheel alone is left to scroll the page. A pinch comes as the wheel with Ctrl. */
  #wheeled(event) {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && Math.abs(event.deltaY) > Math.abs(event.deltaX)) return;
    event.preventDefault();
    this.tip.hidden = true;
    const width = this.canvas.clientWidth;
    this.move(zooms ? Math.exp(event.deltaY / 300) : 1, event.offsetX / width, event.deltaX / width);
  }
}

/** Puts each span under the one it ran in, and gives the number of rows. */
function stack(spans, run, top) {
  const open = [];
  let deepest = 0;
  for (const span of spans) {
    while (open.length && open.at(-1).ended <= span.started) open.pop();
    Object.assign(span, { run, top: top + open.length * ROW });
    deepest = Math.max(deepest, open.length);
    if (span.merged === 1) open.push(span);
  }
  return deepest + 1;
}

export function spanText({ merged, kind, text, status, started, ended }) {
  if (merged > 1) {
    return `${merged.toLocaleString("en")} short spans within ${duration(ended - started)}; zoom in to tell them apart`;
  }
  return `${kind} ${text}, ${duration(ended - started)}${status === "ok" ? "" : `, ${status}`}`;
}
