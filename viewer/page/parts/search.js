// The box that finds the next or the previous entry, and can be told to give up.

import { adjust, go, here } from "../address.js";
import { ask } from "../api.js";
import { button, h, show } from "../dom.js";

export function searchBox(run, life) {
  const input = h("input", {
    type: "search",
    placeholder: "Search logs, IR and stores",
    "aria-label": "Search",
    onkeydown: (event) => event.key === "Enter" && find(event.shiftKey),
    oninput: stop,
  });
  const status = h("span.dim.searching", { role: "status" });
  let request = new AbortController();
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
    const from = async (entry) => (await ask("search", { run, text: input.value, regex, entry, back }, signal)).entry;
    adjust({ search: input.value });
    show(status, h(".spinner"), "searching", button("Cancel", stop));
    try {
      const next = await from(start);
      const entry = next ?? (start && await from(null));
      show(status, !entry ? "no match" : !next && `went on from the ${back ? "end" : "start"}`);
      if (entry) go({ entry });
    } catch (error) {
      if (!signal.aborted) show(status, h("span.red", error.message));
    }
  }

  const previous = button("↑", () => find(true), { title: "Previous match (N)", "aria-label": "Previous match" });
  const next = button("↓", () => find(false), { title: "Next match (n)", "aria-label": "Next match" });
  return {
    element: h(".group", input, previous, next, status),
    update: (place) => document.activeElement === input || (input.value = place.search ?? ""),
    keys: [
      ["/", "search", () => input.select()],
      ["n N", "next, previous match", (key) => find(key === "N")],
      ["Escape", "stop searching", stop],
    ],
  };
}
