// Which thread touches which element: a line from each thread to its element, in the middle row.

import { h } from "../dom.js";

const [WIDTH, MARGIN, ROW, TOP] = [960, 12, 90, 22];

function drawn(tag, attributes, ...content) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...content.flat());
  return element;
}

/** Spreads keys over the width, in order. */
function scale(keys) {
  const step = (WIDTH - 2 * MARGIN) / keys.length;
  const places = new Map(keys.map((key, position) => [key, MARGIN + (position + 0.5) * step]));
  return { at: (key) => places.get(key), size: Math.max(Math.min(step - 1, 14), 1) };
}

function byIndex(a, b) {
  const axis = a.findIndex((value, position) => value !== b[position]);
  return axis < 0 ? 0 : a[axis] - b[axis];
}

export function threadMap(allAccesses) {
  const accesses = allAccesses.filter((each) => each.pattern.length);
  if (!accesses.length) return null;
  const indices = accesses.flatMap((each) => each.pattern.map(([, index]) => index)).sort(byIndex);
  const names = [...new Set(indices.map((index) => index.join(", ")))];
  const elements = scale(names);
  const middle = TOP + ROW;
  const faulty = new Set(accesses.map((each) => each.index.join(", ")));
  const label = (x, y, text, anchor) => drawn("text", { x, y, "text-anchor": anchor }, text);
  const box = (x, y, size, isFaulty, title) =>
    drawn(
      "rect",
      { x: x - size / 2, y: y - 5, width: size, height: 10, class: isFaulty ? "faulty" : "" },
      drawn("title", {}, title),
    );

  function side(access, position) {
    const numbers = [...new Set(access.pattern.map(([thread]) => thread))].sort((a, b) => a - b);
    const threads = scale(numbers);
    const y = position ? middle + ROW : TOP;
    const isFaulty = ([thread, index]) => thread === access.number && index.join() === access.index.join();
    const line = (pair) => {
      const name = pair[1].join(", ");
      const ends = { x1: threads.at(pair[0]), y1: y, x2: elements.at(name), y2: middle };
      const title = drawn("title", {}, `${pair[0]} ${access.action} ${access.buffer}[${name}]`);
      return drawn("line", { ...ends, class: isFaulty(pair) ? "faulty" : "" }, title);
    };
    const words = `${access.who} ${access.action} ${access.buffer}[${access.index.join(", ")}]`;
    const textY = position ? y + 20 : y - 10;
    return [
      ...access.pattern.toSorted((a, b) => isFaulty(a) - isFaulty(b)).map(line),
      ...numbers.map((each) => box(threads.at(each), y, threads.size, each === access.number, `${each}`)),
      label(MARGIN, textY, `${numbers[0]}`, "start"),
      label(WIDTH / 2, textY, words, "middle"),
      label(WIDTH - MARGIN, textY, `${numbers.at(-1)}`, "end"),
    ];
  }

  const { buffer } = accesses[0];
  const picture = drawn(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${middle + (accesses.length > 1 ? ROW + 26 : 12)}`, role: "img" },
    ...accesses.map(side),
    names.map((name) => box(elements.at(name), middle, elements.size, faulty.has(name), `${buffer}[${name}]`)),
  );
  const caption = `Each line joins a thread to the element that it touches. The elements in the row run from ` +
    `${buffer}[${names[0]}] to ${buffer}[${names.at(-1)}].`;
  return h("figure.thread-map", picture, h("figcaption.dim", caption));
}
