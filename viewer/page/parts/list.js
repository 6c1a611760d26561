// A list of links at the side of a view, one of them chosen.

import { h } from "../dom.js";

export function listItem(key, href, ...content) {
  return h("a.item", { href, "data-key": key }, content);
}

export function markItem(list, key) {
  for (const item of list.querySelectorAll(".item")) {
    const isNew = item.dataset.key === `${key}` && !item.ariaCurrent;
    item.ariaCurrent = item.dataset.key === `${key}` ? "true" : null;
    if (isNew) item.scrollIntoView({ block: "nearest" });
  }
}

/** The key of the item so many places from the chosen one. */
export function neighbour(list, step) {
  const items = [...list.querySelectorAll(".item")];
  return items[items.findIndex((item) => item.ariaCurrent) + step]?.dataset.key;
}

/** Links to the item's key in the address as it is at the click, so that a list need not be redrawn. */
export function follows(choose) {
  return {
    onclick(event) {
      const item = event.target.closest(".item");
      if (!item || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      choose(item.dataset.key);
    },
  };
}
