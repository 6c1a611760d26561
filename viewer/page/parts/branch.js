// The children of one entry. Only a window of them is in the page; the others load as it moves.

import { idsIn } from "../address.js";
import { button, h, show } from "../dom.js";
import { failure } from "../pane.js";
import { TreeNode } from "./tree_node.js";

const MOST_NODES = 600;

/** `tree` is what the view of that name shares with its branches. */
export class Branch {
  nodes = [];
  #before = null;
  #after = null;
  #anchor; // The entry that the window was loaded around. It may be one that would be folded otherwise.
  #reading = Promise.resolve();

  constructor(tree, parent) {
    this.tree = tree;
    this.parent = parent;
    this.element = h(".branch", { role: parent ? "group" : "tree" });
    this.element.branch = this;
  }

  branchOf(parent) {
    return new Branch(this.tree, parent);
  }

  /** `where` is nothing for the first children, `{end: true}` or `{around: id}`. */
  load(where = {}) {
    return this.#read(() => (this.#anchor = where.around, this.#ask(where)));
  }

  async find(id) {
    await this.#reading;
    const present = () => this.nodes.find((node) => node.item.id === id);
    if (!present()) await this.load({ around: id });
    return present();
  }

  /** Reads the whole window again, since a live run may add entries anywhere, and may say more of any. */
  refresh() {
    const window = async () => {
      if (this.tree.isFollowing()) return this.#ask({ end: true });
      const page = await this.#ask({ since: this.#before });
      while (page.after !== null && page.items.length < this.nodes.length) {
        const { items, after } = await this.#ask({ after: page.after });
        Object.assign(page, { items: [...page.items, ...items], after });
      }
      if (page.after !== null && page.items.length > this.nodes.length) keepUpTo(page, this.#after);
      const hasAnchor = (items) => items.some(({ id }) => id && id === this.#anchor);
      const isFoldedAway = hasAnchor(this.nodes.map((node) => node.item)) && !hasAnchor(page.items);
      return isFoldedAway ? this.#ask({ around: this.#anchor }) : page;
    };
    return this.attempt(() => this.#read(window, true));
  }

  /** Opens and closes its nodes as the address says. */
  follow(isStale = false) {
    const [opened, closed] = ["open", "closed"].map(idsIn);
    return Promise.all(this.nodes.map((node) => node.follow(opened, closed, isStale)));
  }

  extend(isLater) {
    return this.attempt(() =>
      this.#read(async () => {
        const known = { items: this.nodes.map((node) => node.item), before: this.#before, after: this.#after };
        if ((isLater ? known.after : known.before) === null) return known;
        const page = await this.#ask(isLater ? { after: known.after } : { before: known.before });
        return isLater ? joined(known, page, true) : joined(page, known, false);
      })
    );
  }

  /** Runs what a click asked for, and shows here if it fails. */
  attempt(action) {
    return action().catch((error) => {
      if (!this.tree.signal.aborted) show(this.element, failure(error, () => this.attempt(action)));
    });
  }

  /** Shows the window that `make` gives. One is read at a time, since each starts from the last. */
  #read(make, isStale = false) {
    const shown = this.#reading.then(async () => this.#show(await make()));
    this.#reading = shown.catch(() => {});
    return this.tree.track(shown.then(() => this.follow(isStale)));
  }

  async #ask(where) {
    const unfold = idsIn("unfolded")?.has(`${this.parent}`);
    const page = await this.tree.ask("children", { parent: this.parent, ...(unfold && { unfold }), ...where });
    this.matches = page.matches;
    return page;
  }

  /** A node that is already here stays, with all that is open inside it. */
  #show({ items, before, after }) {
    const keyOf = (item) => item.id ?? `${item.omitted} ${item.first}`;
    const known = new Map(this.nodes.map((node) => [keyOf(node.item), node]));
    this.nodes = items.map((item) => known.get(keyOf(item))?.update(item) ?? new TreeNode(this, item));
    const [earlier, later] = [false, true].map((isLater) => this.#more(isLater, isLater ? after : before));
    [this.#before, this.#after] = [before, after];
    const wanted = [earlier, ...this.nodes.map((node) => node.element), later].filter(Boolean);
    // Elements that stay are left in place, so that the browser holds the scroll position and the focus.
    const staying = new Set(wanted);
    for (const child of [...this.element.children]) if (!staying.has(child)) child.remove();
    let next = this.element.firstChild;
    for (const each of wanted) each === next ? next = next.nextSibling : this.element.insertBefore(each, next);
    // Inside a scope that would never let anyone scroll past it.
    if (later && this === this.tree.root) this.tree.whenSeen(later, () => this.extend(true));
  }

  #more(isLater, edge) {
    if (edge === null) return null;
    const kind = isLater ? "later" : "earlier";
    const step = button(isLater ? "↓ later entries" : "↑ earlier entries", () => this.extend(isLater));
    const jump = button(isLater ? "to the end" : "to the start", () => this.attempt(() => this.load({ end: isLater })));
    return this.element.querySelector(`:scope > .${kind}`) ?? h(`.more.${kind}`, step, jump);
  }
}

/** Two neighbouring pages as one, without what is too far from the later or the earlier end. */
function joined(first, second, keepsLater) {
  const items = [...first.items, ...second.items];
  const page = { items, before: first.before, after: second.after };
  if (items.length <= MOST_NODES) return page;
  // The window must end at an entry, whose id the page beyond is asked by.
  if (!keepsLater) return keepUpTo(page, items.findLast(({ id }, at) => id && at < MOST_NODES)?.id);
  const edge = items.findIndex(({ id }, at) => id && items.length - at <= MOST_NODES);
  return edge < 0 ? page : { ...page, items: items.slice(edge), before: items[edge].id };
}

function keepUpTo(page, id) {
  const edge = page.items.findIndex((item) => id && item.id === id);
  return edge < 0 ? page : Object.assign(page, { items: page.items.slice(0, edge + 1), after: id });
}
