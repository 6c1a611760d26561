// The keyboard, and the overlay that explains it. A key is [names, what it does, action].

import { button, h, show } from "./dom.js";
import { forgetFocus } from "./focus.js";

const NAMES = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→" };
const overlay = h("dialog.help", {
  "aria-label": "Keys",
  onclick: ({ target }) => target === overlay && overlay.close(),
});
let groups = {};

/** `keys` has a list of keys under each heading. */
export function setKeys(keys) {
  groups = keys;
}

export function showHelp() {
  const key = (name) => h("kbd", NAMES[name] ?? name);
  const row = ([names, meaning]) => [h("dt", names.split(" ").map(key)), h("dd", meaning)];
  const sections = Object.entries(groups).map(([title, keys]) => h("section", h("h2", title), h("dl", keys.map(row))));
  document.body.append(show(overlay, h(".columns", sections), button("Close", () => overlay.close())));
  overlay.showModal();
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || overlay.open) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key !== "Escape") return;
    event.preventDefault(); // It would clear a search field.
    forgetFocus();
    return event.target.blur();
  }
  if (event.key === "Enter" && event.target.matches("a, button, summary")) return;
  const key = Object.values(groups).flat().find(([names]) => names.split(" ").includes(event.key));
  if (key) {
    event.preventDefault();
    key[2](event.key);
  }
});
