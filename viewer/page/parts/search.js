// The box that finds the next or the previous entry, and can be told to give up.

import { atEntry, go, here } from "../address.js";
import { ask } from "../api.js";
import { button, h, show } from "../dom.js";

export function searchBox(run, life) {
  const input = h("input", {
    type: "search",
    placeholder: "Search logs, IR, code, stores",
    "aria-label": "Search",
    onkeydown: (event) => event.key === "Enter" && find(event.shiftKey),
    oninput: stop,
  });
  const status = h("span.dim.searching", { role: "status" });
  let request = new AbortController();
  let shown;
  life.addEventListener("abort", stop);

  function stop() {
    request.abort();
    show(status);
  }

  async function find(back) {
    stop();
    if (!input.value) return input.focus();
    const { signal } = request = new AbortController();
    const { entry: start, regex } = here();
    const text = input.value;
    const from = async (entry) => (await ask("search", { run, text, regex, entry, back }, signal)).entry;
    show(status, h(".spinner"), "searching", button("Cancel", stop));
    try {
      const next = await from(start);
      const entry = next ?? (start && await from(null));
      show(status, !entry ? "no match" : !next && `went on from the ${back ? "end" : "start"}`);
      shown = text;
      go({ search: text, ...(entry && atEntry(entry)) });
    } catch (error) {
      if (!signal.aborted) show(status, h("span.red", error.message));
    }
  }

  /** What the user is typing stays, unless the address has another search, as after Back. */
  function update({ search = "" }) {
    if (search === shown) return;
    stop();
    input.value = shown = search;
  }

  const previous = button("↑", () => find(true), { title: "Previous match (N)", "aria-label": "Previous match" });
  const next = button("↓", () => find(false), { title: "Next match (n)", "aria-label": "Next match" });
  return {
    element: h(".group", input, previous, next, status),
    update,
    keys: [
      ["/", "search", () => input.select()],
      ["n N", "next, previous match", (key) => find(key === "N")],
      ["Escape", "stop searching", stop],
    ],
  };
}
