// One plane of a tensor. A cell may stand for a block of elements, and then shows the most extreme of them.

import { colour, h, keepDrawn, penFor, show } from "../dom.js";
import { number } from "../words.js";

const LARGEST_CELL = { width: 72, height: 34 };
const HEIGHT = 420;
const LEAST_MARK = 10; // Pixels, of a NaN or an inf.
const CHARACTER = 6.7;
const GLYPHS = { "nan": "×", "inf": "▲", "-inf": "▼" };

/** `pick(at)` hears of a click on an element, and `zoom(window, at)` of one on a block. */
export function heatMap(plane, showsChosen, { pick, zoom }, signal) {
  const canvas = h("canvas", { role: "img", "aria-label": `Heat map of ${plane.tensor.name}` });
  const readout = h("span.code.grow.right");
  const [rows, columns] = [plane.cells.length, plane.cells[0].length];
  const [top, bottom, left, right] = plane.window;
  const [down, across] = plane.block;
  const isPooled = down * across > 1;
  const reach = Math.max(-plane.histogram.low, plane.histogram.high) || 1;

  /** The element under the pointer; of a block, the one that it shows. */
  function cellAt({ offsetX, offsetY }) {
    const [width, height] = [canvas.clientWidth / columns, canvas.clientHeight / rows];
    const [row, column] = cellUnder(plane.cells, offsetY / height, offsetX / width, width, height, chosen);
    const inside = plane.extremes?.[row][column] ?? 0;
    const place = [top + row * down + Math.floor(inside / across), left + column * across + inside % across];
    const at = plane.at.map((each, axis) => place[plane.axes.indexOf(axis)] ?? each);
    return { at, place, value: plane.cells[row][column] };
  }

  canvas.addEventListener("pointermove", (event) => {
    const { at, value } = cellAt(event);
    show(readout, `[${at.join(", ")}] = ${number(value, 7)}${isPooled ? ", the extreme of its block" : ""}`);
  });
  canvas.addEventListener("click", (event) => {
    const { at, place } = cellAt(event);
    if (!isPooled || !zoom) return pick(at);
    zoom([...narrowed(place[0], top, bottom, down, 64), ...narrowed(place[1], left, right, across, 128)], at);
  });

  const axis = (position, arrow, from, to) =>
    plane.axes[position] >= 0 && `${arrow} axis ${plane.axes[position]}: ${from} to ${to - 1}`;
  const blocks = isPooled && `each cell is ${down} × ${across} elements${zoom ? "; click to zoom" : ""}`;
  const about = [axis(0, "↓", top, bottom), axis(1, "→", left, right), blocks, plane.is_complex && "magnitudes"];
  const ramp = [number(-reach, 3), h("span.ramp"), `+${number(reach, 3)}`];
  const element = h(
    "figure.heat",
    h("figcaption", h("span.dim", about.filter(Boolean).join(" · ")), readout),
    canvas,
    h(".legend", ramp, h("span.swatch.nan", "×"), "NaN", h("span.swatch.inf", "▲"), "±inf"),
  );
  const [chosenRow, chosenColumn] = plane.axes.map((axis) => plane.at[axis] ?? 0);
  const chosen = showsChosen && [Math.floor((chosenRow - top) / down), Math.floor((chosenColumn - left) / across)];
  const redraw = () => element.clientWidth && draw(canvas, plane.cells, reach, element.clientWidth, chosen);
  keepDrawn(element, redraw, signal);
  return element;
}

/** The mark of a NaN, an inf or the chosen element is larger than its cell, and lies over its neighbours. */
function cellUnder(cells, y, x, width, height, chosen) {
  const [row, column] = [Math.min(Math.floor(y), cells.length - 1), Math.min(Math.floor(x), cells[0].length - 1)];
  const around = (middle, size) => {
    const reach = Math.ceil(growth(width, height) / size);
    return Array.from({ length: 2 * reach + 1 }, (_, offset) => middle - reach + offset);
  };
  const gap = ([down, across]) =>
    Math.max((Math.abs(down + 0.5 - y) - 0.5) * height, (Math.abs(across + 0.5 - x) - 0.5) * width);
  const near = around(row, height).flatMap((down) => around(column, width).map((across) => [down, across]));
  const isMarked = (cell) => cells[cell[0]]?.[cell[1]] in GLYPHS || `${cell}` === `${chosen}`;
  const marks = near.filter((cell) =>
    isMarked(cell) && cell[0] in cells && cell[1] in cells[0] && gap(cell) <= growth(width, height)
  );
  return marks.toSorted((a, b) => gap(a) - gap(b))[0] ?? [Math.max(row, 0), Math.max(column, 0)];
}

function growth(width, height) {
  return Math.max(Math.ceil((LEAST_MARK - Math.min(width, height)) / 2), 0);
}

/** A stretch of an axis around an element, in which blocks are far smaller. */
function narrowed(start, low, high, block, least) {
  const size = Math.min(block === 1 ? high - low : Math.max(least, 4 * block), high - low);
  const from = Math.max(Math.min(Math.round(start - size / 2), high - size), low);
  return [from, from + size];
}

function draw(canvas, cells, reach, room, chosen) {
  // A whole number is written in full or not at all.
  const longest = cells.flat().reduce((most, value) => Math.max(most, value.length ?? 0), 0) * CHARACTER + 4;
  const width = Math.min(room / cells[0].length, Math.max(LARGEST_CELL.width, longest));
  const height = Math.min(HEIGHT / cells.length, LARGEST_CELL.height, Math.max(width, 14));
  const [wide, tall] = [width * cells[0].length, height * cells.length];
  const pen = penFor(canvas, wide, tall);
  Object.assign(pen, { font: "11px ui-monospace, monospace", textAlign: "center", textBaseline: "middle" });
  const [zero, below, above, ink, nan, inf] = ["zero", "negative", "positive", "ink", "nan", "inf"].map(colour);
  const box = (row, column, grown = 0) => {
    const [x, y] = [Math.round(column * width) - grown, Math.round(row * height) - grown];
    return [x, y, Math.round((column + 1) * width) + grown - x, Math.round((row + 1) * height) + grown - y];
  };
  const write = (text, row, column, style) => {
    Object.assign(pen, { globalAlpha: 1, fillStyle: style });
    pen.fillText(text, (column + 0.5) * width, (row + 0.5) * height);
  };
  const each = (action) => cells.forEach((line, row) => line.forEach((value, column) => action(value, row, column)));
  pen.fillStyle = zero;
  pen.fillRect(0, 0, wide, tall);
  each((value, row, column) => {
    if (value in GLYPHS) return;
    // The root lets small values show beside a few large ones.
    const strength = Math.sqrt(Math.abs(value) / reach);
    Object.assign(pen, { globalAlpha: strength, fillStyle: value < 0 ? below : above });
    pen.fillRect(...box(row, column));
    if (width >= Math.max(longest, 60) && height >= 14) write(number(value, 3), row, column, ink);
  });
  // Last and enlarged, so that a single one is seen among thousands.
  each((value, row, column) => {
    if (!(value in GLYPHS)) return;
    Object.assign(pen, { globalAlpha: 1, fillStyle: value === "nan" ? nan : inf });
    pen.fillRect(...box(row, column, growth(width, height)));
    write(width >= 60 ? value : GLYPHS[value], row, column, "white");
  });
  Object.assign(pen, { globalAlpha: 1, strokeStyle: ink, lineWidth: 2 });
  if (chosen) pen.strokeRect(...box(...chosen, width < 8 ? 2 : -1));
}
