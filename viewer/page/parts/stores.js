// The routine lines of one call, a page at a time.

import { atEntry, go, here } from "../address.js";
import { button, h } from "../dom.js";
import { Pane } from "../pane.js";

const PAGE = 100;

export class Stores extends Pane {
  #from;

  constructor(tree, call) {
    super(".stores", tree.signal);
    Object.assign(this, { tree, call });
  }

  /** The page with the store that the address names; else the one that it showed last. */
  async update(count) {
    const { entry, store } = here();
    const isChosen = entry === `${this.call}`;
    const marked = isChosen && store !== undefined ? Number(store) : undefined;
    if (isChosen) this.#from = marked && marked - marked % PAGE;
    await this.load([this.#from, marked, count], () => this.#page(marked), null);
  }

  async #page(marked) {
    const { first, count, lines } = await this.tree.ask("stores", { call: this.call, from: this.#from });
    const last = count - 1 - (count - 1) % PAGE;
    const targets = { first: 0, earlier: Math.max(first - PAGE, 0), later: first + PAGE, last };
    const buttons = Object.entries(targets).map(([label, to]) =>
      button(label, () => go(atEntry(this.call, to)), {
        disabled: to === first || to >= count,
        "data-key": `${label} of ${this.call}`,
      })
    );
    const [start, end, all] = [first + 1, first + lines.length, count].map((each) => each.toLocaleString("en"));
    return [
      lines.length < count && h(".more", h("span.dim", `stores ${start} to ${end} of ${all}`), buttons),
      lines.map((line, offset) => h(first + offset === marked ? ".store.chosen" : ".store", line)),
    ];
  }
}
