// One row of the tree, with what is open inside it.

import { atEntry, go, here, idsIn, rememberId } from "../address.js";
import { h, show, styled } from "../dom.js";
import { accusedBadge } from "../words.js";

export class TreeNode {
  branch;
  #stores;
  #shown;

  /** `owner` is the branch that it is in. */
  constructor(owner, item) {
    this.owner = owner;
    this.tree = owner.tree;
    this.row = h(".row", { onclick: (event) => this.#clicked(event), ondblclick: () => this.toggle() });
    this.row.node = this;
    this.under = h(".under");
    this.inside = h(".inside", { hidden: true });
    this.element = h(".node", { role: "treeitem" }, this.row, this.under, this.inside);
    this.update(item);
  }

  get opens() {
    return Boolean(this.item.opens || this.item.stores);
  }

  get isOpen() {
    return Boolean(this.branch);
  }

  /** Under pruning, the way to every match is open unless the user closes it. */
  get #opensItself() {
    return Boolean(this.tree.isPruned && this.item.highlight && this.item.opens);
  }

  update(item) {
    this.item = item;
    const accuser = this.tree.accuser(item.id);
    const now = JSON.stringify([item, accuser, this.isOpen]);
    if (now === this.#shown) return this;
    this.#shown = now;
    const [sign, title] = item.match ? ["●", "matches the highlight"] : ["○", "holds a match"];
    this.element.ariaExpanded = this.opens ? this.isOpen : null;
    this.inside.hidden = !this.isOpen;
    show(
      this.row,
      h("span.time", item.time),
      item.highlight && h("span.sign", { title }, sign),
      h("span.twisty", this.opens && (this.isOpen ? "▾" : "▸")),
      h("span.text", accusedBadge(accuser), styled(item.line), item.folded && h("span.unfold", "show")),
    );
    show(this.under, item.under?.map((line) => h("div", styled(line))));
    return this;
  }

  /** Opens or closes as the address says. If it `isStale`, what is open is read again. */
  async follow(opened, closed, isStale) {
    const id = `${this.item.id}`;
    const isImplied = this.#opensItself && !closed?.has(id);
    if (!this.opens || !(opened?.has(id) || isImplied)) return this.#close();
    if (!this.isOpen) return opened?.has(id) ? this.#open() : this.tree.whenNear(this.row, () => this.#openItself());
    await Promise.all([isStale ? this.branch.refresh() : this.branch.follow(), this.#showStores()]);
  }

  /** `where` says which children to load first. */
  async open(where) {
    if (!this.opens) return;
    this.#remember(true);
    await (this.isOpen ? this.#showStores() : this.#open(where));
  }

  toggle() {
    if (this.item.folded) {
      const unfolded = [...idsIn("unfolded") ?? [], this.owner.parent].join();
      return go({ unfolded, ...atEntry(this.item.first) });
    }
    if (!this.isOpen) return this.open();
    this.#remember(false);
    if (this.inside.querySelector(".chosen") || here().store) this.tree.choose(this.item.id);
    this.#close();
  }

  #remember(isOpen) {
    rememberId("tree", "open", this.item.id, isOpen);
    if (this.#opensItself) rememberId("tree", "closed", this.item.id, !isOpen);
  }

  #openItself() {
    if (!this.isOpen && !idsIn("closed")?.has(`${this.item.id}`)) return this.#open();
  }

  async #open(where) {
    this.branch = this.owner.branchOf(this.item.id);
    show(this.inside, this.branch.element);
    this.update(this.item);
    await Promise.all([this.branch.attempt(() => this.branch.load(where)), this.#showStores()]);
  }

  async #showStores() {
    if (!this.item.stores) return;
    const { Stores } = await import("./stores.js");
    if (!this.isOpen) return;
    if (!this.#stores) this.inside.append((this.#stores = new Stores(this.tree, this.item.id)).element);
    await this.#stores.update(this.item.stores);
  }

  #close() {
    if (!this.isOpen) return;
    this.branch = this.#stores = undefined;
    show(this.inside);
    this.update(this.item);
  }

  #clicked({ target }) {
    if (target.matches(".twisty") || this.item.folded) this.toggle();
    else if (this.item.id) this.tree.choose(this.item.id);
  }
}
