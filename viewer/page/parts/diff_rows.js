// Two texts side by side. Only the rows on screen are in the page, or even fetched.

import { addressOf, here, numbers, remember } from "../address.js";
import { button, h, show, styled } from "../dom.js";
import { failure } from "../pane.js";
import { counted } from "../words.js";

const LINE = 19; // Pixels, as in the stylesheet.
const GUTTER = 76;
const CONTEXT = 3;
const MARGIN = 400;
const MOST_KEPT = 5000;
const REST = 200; // Milliseconds without scrolling, after which the address takes the place.
/** The parts of the address that are about one text. */
export const FROM_THE_START = { top: null, unfolded: null };
const SIGNS = { a: { "-": "−", "~": "−" }, b: { "+": "+", "~": "+" } };

export class DiffRows {
  #rows = new Map();
  #mounted = new Map();
  #view = here().view;
  #unfolded = new Set(numbers(here().unfolded));
  #top = here().top;
  #timer;
  #isFetching = false;
  #items = [];
  #chosen;

  /** `fetchRows(numbers)` gives those rows; `onLine(line)` hears of a click on a line's number. */
  constructor(outline, fetchRows, onLine, signal) {
    Object.assign(this, { outline, fetchRows, onLine, signal });
    this.isSingle = !/[-+~]/.test(outline.kinds);
    this.canvas = h(".rows");
    this.element = h(
      this.isSingle ? ".diff-rows.single" : ".diff-rows",
      { tabindex: 0, "aria-label": "The text", onscroll: () => this.#scrolled() },
      this.canvas,
    );
    const watcher = new ResizeObserver(() => this.#layOut());
    watcher.observe(this.element);
    signal.addEventListener("abort", () => (watcher.disconnect(), clearTimeout(this.#timer)));
  }

  /** Marks a line on one side of a function, and brings it into view. */
  choose(name, side, line) {
    const { kinds, shown } = this.outline;
    const heading = [...kinds.matchAll(/@/g)][shown.indexOf(name)]?.index;
    let row = heading ?? kinds.length;
    for (let left = line; left > 0 && ++row < kinds.length;) left -= kinds[row] !== (side === "a" ? "+" : "-");
    const chosen = line > 0 && row < kinds.length ? { row, side: this.isSingle ? "b" : side } : {};
    if (chosen.row === this.#chosen?.row && chosen.side === this.#chosen?.side) return;
    this.#chosen = { ...chosen, isNew: true };
    this.#layOut();
  }

  /** Scrolls to the next change, or with -1 to the one before. */
  step(direction) {
    const { kinds } = this.outline;
    const starts = this.#items.filter(({ row, count }) =>
      !count && !"=@".includes(kinds[row]) && "=@".includes(kinds[row - 1])
    );
    const offsets = starts.map((item) => item.top - (CONTEXT + 1) * LINE);
    const now = this.element.scrollTop;
    const next = direction > 0 ? offsets.find((top) => top > now + 1) : offsets.findLast((top) => top < now - 1);
    if (next !== undefined) this.element.scrollTop = next;
  }

  #layOut() {
    if (!this.element.clientWidth) return;
    const probe = this.canvas.appendChild(h("span.probe", "0".repeat(100)));
    const room = this.element.clientWidth / (this.isSingle ? 1 : 2) - GUTTER;
    const columns = Math.max(Math.floor(room / (probe.getBoundingClientRect().width / 100)), 8);
    this.canvas.style.setProperty("--columns", columns);
    let top = 0;
    this.#items = [...this.#folded()];
    for (const item of this.#items) {
      const lines = Math.max(Math.ceil(this.outline.lengths[item.row] / columns), 1);
      item.top = top;
      top += item.height = item.count || this.outline.kinds[item.row] === "@" ? LINE + 9 : lines * LINE;
    }
    this.canvas.style.height = `${top}px`;
    this.#mounted.clear();
    show(this.canvas);
    const target = this.#chosen?.isNew && this.#items.find((item) => item.row === this.#chosen.row);
    const { scrollTop, clientHeight } = this.element;
    if (target && (target.top < scrollTop || target.top > scrollTop + clientHeight)) {
      this.element.scrollTop = target.top - clientHeight / 3;
    }
    if (target) this.#chosen.isNew = false;
    if (this.#top) this.element.scrollTop = this.#items.find((item) => item.row >= this.#top)?.top ?? 0;
    this.#top = undefined;
    this.#draw();
  }

  #scrolled() {
    this.#draw();
    clearTimeout(this.#timer);
    const first = () => this.#between(this.element.scrollTop, this.element.scrollTop)[0]?.row || null;
    this.#timer = setTimeout(() => this.element.isConnected && remember(this.#view, { top: first() }), REST);
  }

  /** Rows, and in place of each long unchanged stretch an item with its `count`. */
  *#folded() {
    const { kinds } = this.outline;
    for (const { 0: stretch, index: start } of kinds.matchAll(/=+|[^=]+/g)) {
      const end = start + stretch.length;
      const [from, to] = [
        start + (kinds[start - 1] === "@" ? 0 : CONTEXT),
        end - ((kinds[end] ?? "@") === "@" ? 0 : CONTEXT),
      ];
      const holdsChosen = this.#chosen?.row >= from && this.#chosen.row < to;
      const folds = stretch[0] === "=" && !this.isSingle && to - from > 2 && !this.#unfolded.has(from) && !holdsChosen;
      for (let row = start; row < end; row++) {
        if (!folds || row < from || row >= to) yield { row };
        else if (row === from) yield { row, count: to - from };
      }
    }
  }

  #draw() {
    const { scrollTop, clientHeight } = this.element;
    const wanted = this.#between(scrollTop - MARGIN, scrollTop + clientHeight + MARGIN);
    for (const [item, element] of this.#mounted) {
      if (!wanted.includes(item)) element.remove(), this.#mounted.delete(item);
    }
    for (const [position, item] of wanted.entries()) {
      if (this.#mounted.has(item) || !(item.count || this.#rows.has(item.row))) continue;
      const element = item.count ? this.#fold(item) : this.#row(item.row);
      Object.assign(element.style, { top: `${item.top}px`, height: `${item.height}px` });
      // In order, so that text can be selected across rows.
      this.canvas.insertBefore(
        element,
        this.#mounted.get(wanted.slice(position).find((each) => this.#mounted.has(each))) ?? null,
      );
      this.#mounted.set(item, element);
    }
    if (wanted.some((item) => !this.#mounted.has(item))) {
      this.#fetch(scrollTop - 3 * MARGIN, scrollTop + clientHeight + 3 * MARGIN);
    }
  }

  #between(top, bottom) {
    const firstBelow = (offset) => {
      let [low, high] = [0, this.#items.length];
      while (low < high) {
        const middle = (low + high) >> 1;
        this.#items[middle].top + this.#items[middle].height <= offset ? low = middle + 1 : high = middle;
      }
      return low;
    };
    return this.#items.slice(firstBelow(top), firstBelow(bottom) + 1);
  }

  async #fetch(top, bottom) {
    if (this.#isFetching) return;
    this.#isFetching = true;
    if (this.#rows.size > MOST_KEPT) this.#rows.clear();
    const lacking = this.#between(top, bottom).filter(({ row, count }) => !count && !this.#rows.has(row));
    const wanted = lacking.map(({ row }) => row);
    try {
      (await this.fetchRows(wanted)).rows.forEach((row, position) => this.#rows.set(wanted[position], row));
      this.#isFetching = false;
      this.#draw();
    } catch (error) {
      if (!this.signal.aborted) this.element.replaceWith(failure(error, () => location.reload()));
    }
  }

  #fold({ row, count }) {
    const unfold = () => {
      remember(this.#view, { unfolded: [...this.#unfolded.add(row)].join() });
      this.#layOut();
    };
    return button(`↕ ${counted(count, "unchanged line")}`, unfold, { class: "fold" });
  }

  #row(number) {
    const row = this.#rows.get(number);
    const kind = this.outline.kinds[number];
    if (kind === "@") return h(".heading", row.function);
    const half = (side) => {
      if (!row[side]) return h(".half.absent");
      const { line, pieces, finding } = row[side];
      const isChosen = this.#chosen?.row === number && this.#chosen.side === side;
      const onclick = () => this.onLine({ side, line, function: row.function });
      return h(
        `.half.${SIGNS[side][kind] ? { a: "removed", b: "added" }[side] : ""}.${isChosen ? "chosen" : ""}`,
        { "data-flagged": finding !== undefined },
        this.onLine
          ? button(`${line}`, onclick, {
            class: "line",
            "data-key": `${number}${side}`,
            title: "Which pass wrote this line?",
          })
          : h("span.line", `${line}`),
        finding === undefined ? h("span.sign", SIGNS[side][kind]) : flag(finding),
        h("code", styled(pieces)),
      );
    };
    return h(".pair", !this.isSingle && half("a"), half("b"));
  }
}

function flag(finding) {
  const href = addressOf({ view: "findings", run: here().run, finding });
  return h("a.sign", { href, title: "The sanitizer has a finding here" }, "⚠");
}

export function diffHeads(diffRows, a, b) {
  return h(".heads", !diffRows.isSingle && h("span", "− ", a), h("span", !diffRows.isSingle && "+ ", b));
}
