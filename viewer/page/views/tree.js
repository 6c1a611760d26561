// A run as a tree. The modules that its rows do not need are imported on use, since the first view waits for the others.

import { adjust, atEntry, changed, go, here, remember } from "../address.js";
import { checkbox, h, showControls } from "../dom.js";
import { notice, Pane, prose } from "../pane.js";
import { Branch } from "../parts/branch.js";
import { searchBox } from "../parts/search.js";
import { withSplitter } from "../parts/splitter.js";
import { counted } from "../words.js";

const CONTROLS = ["highlight", "regex", "prune", "truncate", "unfold"];
const OWN_PARTS = [...CONTROLS, "entry", "scope", "search", "open", "top", "unfolded"];
const DEEPEST = 40; // Browsers fail at far deeper elements, so the tree then starts further down.
const REST = 200; // Milliseconds without scrolling, after which the address takes the place.

export function tree({ run, life }) {
  const search = searchBox(run, life);
  const controls = h(".group.wrap");
  const matches = h("span.dim");
  const gaps = new Pane("div", life);
  const alarm = new Pane("div", life);
  const body = new Pane(".scroll.tree", life);
  const details = new Pane("aside.details", life);
  const empty = notice("Nothing is recorded here yet", "At `--log-level=0` a run holds only its outcome and errors.");
  const loads = new Set();
  let shown, about, version, revealed, isFollowing, timer, isFirst = true;
  let moves = Promise.resolve();
  life.addEventListener("abort", () => clearTimeout(timer));

  async function loadRoot(ask, signal, options, scope) {
    const context = {
      signal,
      isPruned: Boolean(options.highlight && options.prune),
      ask: (route, more) => ask(route, { run, ...options, ...more }),
      choose: (entry) => go(atEntry(entry)),
      accuser: (entry) => about.accused[entry],
      isFollowing: () => isFollowing,
      track: (load) => (loads.add(load), load.finally(() => loads.delete(load))),
      whenSeen: sightWatcher(body.element, 0, signal),
      whenNear: sightWatcher(body.element, 1500, signal),
    };
    const root = context.root = new Branch(context, Number(scope ?? 0));
    await root.load();
    await complete(context);
    [shown, revealed] = [context, undefined];
    const whole = h("a", { href: changed({ scope: null, entry: null, top: null }) }, "Whole run");
    return [scope && h(".more", `Inside entry ${scope}. `, whole), root.element, empty];
  }

  /** What follows from the root's latest window. */
  async function complete({ root }) {
    const { highlight, open } = here();
    matches.textContent = highlight ? counted(root.matches, "match") : "";
    empty.hidden = root.nodes.length > 0;
    if (open === undefined) await openFirst(root, highlight ? 8 : 2);
  }

  /** Opens the way to an entry, and gives its node. */
  async function reveal(entry, scope) {
    const path = [...entry.path, entry.id];
    const inside = path.slice(scope ? path.indexOf(Number(scope)) + 1 : 0);
    if (scope && !entry.path.includes(Number(scope))) return adjust({ scope: null });
    if (inside.length > DEEPEST) return adjust({ scope: path.at(-DEEPEST / 2) });
    let node = { branch: shown?.root };
    for (const [position, id] of inside.entries()) {
      node = await node?.branch?.find(id);
      if (id !== entry.id) await node?.open({ around: inside[position + 1] });
    }
    return node;
  }

  async function showChosen(entry, place) {
    const node = chosen()?.item.id === entry.id ? chosen() : await reveal(entry, place.scope);
    if (place.store) await node?.open();
    if (Number(here().entry) !== entry.id) return; // A key may have moved the choice on meanwhile.
    mark(node?.row);
    if (place.store) body.element.querySelector(".store.chosen")?.scrollIntoView({ block: "center" });
  }

  function mark(row) {
    body.element.querySelector(".row.chosen")?.classList.remove("chosen");
    row?.classList.add("chosen");
    row?.scrollIntoView({ block: isInSight(row, body.element) ? "nearest" : "center" });
  }

  async function described(ask, place) {
    const text = place.search ?? place.highlight;
    const wanted = `${place.entry} ${place.store}`;
    if (wanted !== revealed) clearTimeout(timer);
    const entry = place.entry && await ask("entry", { run, entry: place.entry, text, regex: place.regex });
    if (wanted !== revealed) {
      entry ? await showChosen(entry, place) : here().entry || mark();
      // After a reload or Back, the address knows how far the tree was scrolled.
      const top = place.top && await reveal(await ask("entry", { run, entry: place.top }), place.scope);
      top?.row.scrollIntoView({ block: "start" });
      revealed = wanted;
    }
    if (entry?.has_ir && here().entry === place.entry && here().pass !== place.entry) {
      adjust({ pass: entry.id, function: null }); // For the other tabs.
    }
    const { entryDetails, runDetails } = await import("../parts/details.js");
    return entry ? entryDetails(run, entry) : runDetails(about);
  }

  async function render(place, state) {
    const options = Object.fromEntries(CONTROLS.map((name) => [name, place[name]]));
    const waiting = place.highlight ? "Looking for the highlight in the whole run…" : "Loading…";
    const isStale = version !== state.version;
    let isNew = false;
    version = state.version;
    const load = (ask, signal) => ([shown, isNew] = [undefined, true], loadRoot(ask, signal, options, place.scope));
    if (!await body.load([options, place.scope, place.unfolded], load, waiting)) return;
    if (isNew || revealed === undefined) details.forget();
    else await (isStale ? grow(shown) : shown.root.follow());
    const now = here();
    if (life.aborted || now.view !== "tree") return;
    await details.load([now.entry, now.store, now.search, version], (ask) => described(ask, now), null);
  }

  async function grow(context) {
    await context.root.refresh();
    await complete(context);
    if (isFollowing) body.element.scrollTop = body.element.scrollHeight;
  }

  async function update(place, state) {
    about = state.about;
    const isBare = isFirst && !OWN_PARTS.some((name) => name in place);
    const entry = !about.live && (Object.keys(about.accused)[0] ?? about.stopped_in);
    const start = { ...about.controls, ...(entry && { entry }) };
    isFirst = false;
    if (isBare && Object.keys(start).length) return adjust(start);
    if (state.hasJustStopped && entry) {
      isFollowing = false;
      if (`${entry}` !== place.entry) return go(atEntry(entry));
    }
    search.update(place);
    showControls(controls, CONTROLS.map((name) => place[name]), matches, viewControls(place));
    gaps.load(about.gaps, () => gapsBanner(about.gaps));
    await render(place, state);
    // A long loop takes a while to check, and the tree goes on meanwhile.
    alarm.load([state.version], async (ask) => {
      const found = await ask("nonfinite", { run });
      return found.is_made && (await import("../parts/nonfinite.js")).nonfiniteBanner(run, found);
    }, null);
  }

  const chosen = () => body.element.querySelector(".row.chosen")?.node;

  function choose(node) {
    isFollowing = false;
    mark(node?.row);
    if (node?.item.id) adjust(atEntry(node.item.id));
  }

  /** A key acts on the tree as it is once all that earlier keys opened has arrived. */
  const inTurn = (action) => () =>
    moves = moves.then(async () => {
      while (loads.size) await Promise.allSettled(loads);
      if (shown) await action();
    });

  async function move(step) {
    const steps = () => [...body.element.querySelectorAll(".row, .more.earlier, .more.later")];
    const next = () => steps()[steps().indexOf(chosen()?.row) + step];
    // Beyond the edge of a branch's window, there are more of its children.
    if (next()?.matches(".more")) {
      const { branch } = next().parentElement;
      const isInside = branch.element.contains(chosen()?.row);
      await (isInside ? branch.extend(step > 0) : branch.attempt(() => branch.load({ end: step < 0 })));
    }
    choose(next()?.node ?? chosen());
  }

  async function jump(end) {
    await shown.root.attempt(() => shown.root.load({ end }));
    choose(shown?.root.nodes.at(end ? -1 : 0));
    isFollowing = end;
  }

  function leave(node) {
    if (node.isOpen) node.toggle();
    else choose(node.element.parentElement.closest(".node")?.firstChild.node ?? node);
  }

  function rememberTop() {
    const { top } = body.element.getBoundingClientRect();
    const rows = [...body.element.querySelectorAll(".row")];
    const first = rows.find((row) => row.node.item.id && row.getBoundingClientRect().top >= top - 1);
    if (shown && revealed === `${here().entry} ${here().store}`) {
      remember("tree", { top: body.element.scrollTop > 0 && first?.node.item.id });
    }
  }

  body.element.addEventListener("wheel", () => isFollowing = false, { passive: true });
  body.element.addEventListener("scroll", () => (clearTimeout(timer), timer = setTimeout(rememberTop, REST)));
  return {
    element: h(
      ".view",
      h(".toolbar", search.element, h(".grow"), controls),
      h(".banners", alarm.element, gaps.element),
      h(".split", body.element, withSplitter(details.element)),
    ),
    update,
    keys: [
      ["j ArrowDown", "next entry", inTurn(() => move(1))],
      ["k ArrowUp", "previous entry", inTurn(() => move(-1))],
      ["l ArrowRight", "open", inTurn(() => chosen()?.isOpen ? move(1) : chosen()?.toggle())],
      ["h ArrowLeft", "close, or go up", inTurn(() => chosen() && leave(chosen()))],
      ["Enter", "see the matching line, its IR or its tensors", () => details.element.querySelector("a")?.click()],
      ["g Home", "the start", inTurn(() => jump(false))],
      ["G End", "the end; follows a live run", inTurn(() => jump(true))],
      ...search.keys,
    ],
  };
}

/** What the record lacks. */
function gapsBanner(gaps) {
  const items = gaps.map((gap) => h("li", prose(gap)));
  return gaps.length > 0 &&
    h("details.banner", { open: gaps.length < 3 }, h("summary", "The record is not complete"), h("ul", items));
}

function viewControls(place) {
  // Another highlight has another first match to open.
  const set = (name, value) =>
    go({ [name]: value, top: null, ...(["highlight", "regex"].includes(name) && { open: null, closed: null }) });
  const field = (name, attributes) =>
    h("input", {
      value: place[name],
      "aria-label": name,
      onchange: ({ target }) => set(name, target.value),
      ...attributes,
    });
  const count = (name, title) => h("label", { title }, name, field(name, { type: "number", min: 0 }));
  return [
    field("highlight", { type: "search", placeholder: "Highlight: one|another" }),
    checkbox("regex", Boolean(place.regex), (regex) => set("regex", regex)),
    count("prune", "Hide the scopes up to this depth that hold no highlight"),
    count("truncate", "Show only so many of each entry's last children"),
    checkbox("unfold", Boolean(place.unfold), (unfold) => set("unfold", unfold)),
  ];
}

/** Opens what anyone would: the way to the first highlight, or else the only few scopes there are. */
async function openFirst(branch, levels) {
  const closed = branch?.nodes.filter((node) => node.item.opens) ?? [];
  const marked = closed.find((node) => node.item.highlight && !node.item.match);
  const worth = marked ? [marked] : closed.length <= 3 && branch?.nodes.length < 30 ? closed : [];
  if (levels) await Promise.all(worth.map((node) => node.open().then(() => openFirst(node.branch, levels - 1))));
}

/** Gives a function that runs an action once, when an element comes within a margin of the frame. */
function sightWatcher(frame, margin, signal) {
  const actions = new WeakMap();
  const watcher = new IntersectionObserver((changes) => {
    for (const { target } of changes.filter((each) => each.isIntersecting)) {
      watcher.unobserve(target);
      actions.get(target)();
    }
  }, { root: frame, rootMargin: `${margin}px` });
  signal.addEventListener("abort", () => watcher.disconnect());
  return (element, action) => {
    actions.set(element, action);
    watcher.observe(element);
  };
}

function isInSight(element, frame) {
  const [inner, outer] = [element, frame].map((each) => each.getBoundingClientRect());
  return inner.bottom > outer.top - inner.height && inner.top < outer.bottom + inner.height;
}
