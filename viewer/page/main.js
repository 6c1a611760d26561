// Shows the view that the address names, and keeps it up to date.
//
// A view is a function of {run, life}. It gives an `element`, its `keys`, and `update(place, state)`, which is called
// for each new address and whenever the database has changed. `life` is a signal that ends with the view.
// `state.version` changes with the run. All else that a view shows follows from the address, so a reload gives the same.

import { here, tab } from "./address.js";
import { ask, watch } from "./api.js";
import { h, show } from "./dom.js";
import { forgetFocus } from "./focus.js";
import { showHeader, TABS } from "./header.js";
import { setKeys, showHelp } from "./keys.js";
import { failure, notice } from "./pane.js";
import { restoreScrolling } from "./scrolling.js";
import { applyTheme, toggleTheme } from "./theme.js";
import { runTitle } from "./words.js";

const VIEWS = ["runs", ...TABS, "findings", "cause"];
const main = document.querySelector("main");

const modules = {};
let listing, described, shown, lastRun, banners;
let updates = 0;
let refreshes = 0;

const everywhere = [
  ["r", "the list of runs", () => location.hash = "#/runs"],
  ["1 2 3 4 5 6", TABS.join(", "), (key) => location.hash = tab(lastRun, TABS[key - 1])],
  ["t", "light or dark", toggleTheme],
  ["?", "these keys", showHelp],
];

async function update() {
  const place = here();
  const ordinal = ++updates;
  try {
    const name = place.view === "runs" ? undefined : place.run ?? "last";
    const [list, run, make] = await Promise.all([listing ??= ask("runs"), name && describe(name), load(place.view)]);
    if (run?.verdict) banners ??= await import("./banners.js");
    if (ordinal !== updates) return;
    lastRun = name ?? lastRun ?? list.runs[0]?.id.toString();
    showHeader(place, list.runs, lastRun, run);
    showTitle(place, run);
    // `last` may come to mean another run, so the view is tied to the number.
    const fixed = run && (name.endsWith(".db") ? name : `${run.id}`);
    banners?.showVerdict(fixed, run?.verdict, place.view);
    const view = mount(place.view, fixed, make);
    const hasJustStopped = Boolean(shown.wasLive && !run?.live);
    shown.wasLive = run?.live;
    const state = { list, about: run, version: run?.live ? refreshes : run?.edition, refreshes, hasJustStopped };
    await view.update(place, state);
    if (ordinal === updates) restoreScrolling();
  } catch (error) {
    if (ordinal !== updates) return;
    listing = described = undefined;
    unmount();
    showHeader(place, [], undefined, undefined);
    showTitle(place);
    banners?.showVerdict();
    show(main, failure(error, update));
  }
}

function showTitle(place, run) {
  document.title = [run && runTitle(run), place.view, "tracer"].filter(Boolean).join(" – ");
}

function describe(name) {
  if (described?.name !== name) described = { name, run: ask("run", { run: name }) };
  return described.run;
}

async function load(view) {
  return VIEWS.includes(view) ? (await (modules[view] ??= import(`./views/${view}.js`)))[view] : missing;
}

function mount(name, run, make) {
  if (shown?.name === name && shown.run === run) return shown.view;
  unmount();
  const life = new AbortController();
  const view = make({ run, life: life.signal });
  shown = { name, run, view, life };
  setKeys({ [name]: view.keys, everywhere });
  show(main, view.element);
  return view;
}

function unmount() {
  shown?.life.abort();
  shown = undefined;
  if (!document.activeElement.closest("header")) forgetFocus();
  setKeys({ everywhere });
}

function missing() {
  return {
    element: notice("There is no such view", h("a", { href: "#/runs" }, "Go to the runs")),
    keys: [],
    update() {},
  };
}

function refresh(isBack) {
  if (isBack) unmount(); // Any part of it may have failed.
  listing = described = undefined;
  refreshes++;
  return update();
}

applyTheme();
addEventListener("hashchange", update);
update();
watch(refresh, (error) => banners?.showTrouble(error));
// The first view does not wait for the others. They come soon after, since a browser never retries a module that failed.
setTimeout(async () => {
  Promise.allSettled([...VIEWS.map(load), import("./parts/stores.js")]);
  banners ??= await import("./banners.js");
}, 600);
