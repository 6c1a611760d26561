// A part of the page that is loading, shows something, has nothing to show, or has failed.

import { ask } from "./api.js";
import { button, h, show } from "./dom.js";

const SPINNER_DELAY = 250;

export class Pane {
  #request = new AbortController();
  #key;
  #loading;

  /** Whatever it is loading stops when `life` ends. */
  constructor(selector, life) {
    this.element = h(selector);
    life.addEventListener("abort", () => this.#request.abort());
  }

  /** The next load happens, whatever its key. */
  forget() {
    this.#key = undefined;
  }

  /** Shows what `make` gives, unless the pane already shows that `key`. `make` gets a function to ask the server with.
   * It gives whether that is shown: not if it failed, was cancelled, or gave way to a later load. */
  load(key, make, waiting = "Loading…") {
    if (this.#key !== JSON.stringify(key)) this.#loading = this.#show(make, waiting);
    this.#key = JSON.stringify(key);
    return this.#loading;
  }

  async #show(make, waiting) {
    this.#request.abort();
    const { signal } = this.#request = new AbortController();
    const again = async () => {
      await (this.#loading = this.#show(make, waiting));
      dispatchEvent(new Event("hashchange")); // The panes that depend on this one get their turn.
    };
    const cancel = () => {
      this.#request.abort();
      show(this.element, notice("Cancelled", button("Try again", again)));
    };
    const timer = setTimeout(() => {
      if (waiting && !signal.aborted) {
        show(this.element, h(".notice", { role: "status" }, h(".spinner"), waiting, button("Cancel", cancel)));
      }
    }, SPINNER_DELAY);
    try {
      const content = await make((route, parameters) => ask(route, parameters, signal), signal);
      if (!signal.aborted) show(this.element, content);
      return !signal.aborted;
    } catch (error) {
      // What it waited for may have been another pane's, and cancelled.
      if (!signal.aborted && error.name !== "AbortError") show(this.element, failure(error, again));
      return false;
    } finally {
      clearTimeout(timer);
    }
  }
}

export function notice(title, ...advice) {
  return h(".notice", h("h2", title), advice.map((each) => typeof each === "string" ? h("p", prose(each)) : each));
}

export function failure(error, again) {
  const message = h("p", sentence(error.message));
  return h(".notice.failure", { role: "alert" }, h("h2", "⚠ That did not work"), message, button("Try again", again));
}

export function sentence(text) {
  return prose(text[0].toUpperCase() + text.slice(1));
}

/** Commands stand between backquotes. */
export function prose(text) {
  return text.split("`").map((part, position) => position % 2 ? h("code", part) : part);
}
