// The tensors of a run.

import { adjust, changed, go, here, numbers, remember } from "../address.js";
import { button, checkbox, h, show } from "../dom.js";
import { notice, Pane } from "../pane.js";
import { follows, listItem, markItem, neighbour } from "../parts/list.js";
import { nonfiniteBanner } from "../parts/nonfinite.js";
import { withSplitter } from "../parts/splitter.js";
import { cellDetails, hasChosen, histogram, releaseButton, stepTo, tensorStage } from "../parts/tensor.js";
import { counted } from "../words.js";

const NO_PLANE = { axes: null, at: null, window: null, cell: null };
const ARROWS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [1, -1], ArrowRight: [1, 1] };

export function values({ run, life }) {
  const filter = h("input.grow", {
    type: "search",
    placeholder: "Node, kernel or buffer",
    "aria-label": "Filter",
    oninput: () => adjust({ filter: filter.value, from: 0 }),
  });
  const only = h("span");
  const list = new Pane(".scroll.list", life);
  const stage = new Pane("div", life);
  const cell = new Pane(".padded.cell", life);
  const chart = h(".padded");
  const alarm = new Pane("div", life);
  let page, plane, nonfinite, links;

  const choose = (tensor) => tensor && go({ tensor, ...NO_PLANE });

  async function listed(ask, request) {
    page = { ...await ask("tensors", request), from: request.from };
    const pageLink = (label, from) => from !== null && h(".more", h("a", { href: changed({ from }) }, label));
    const item = ({ key, role, name, weight, type, nan, inf }) =>
      listItem(
        key,
        changed({ tensor: key, ...NO_PLANE }),
        h("span.dim.role", { input: "in", output: "out" }[role] ?? role),
        h("span.broken.name", { title: weight ?? name }, weight?.split(".").slice(-2).join(".") ?? name),
        (nan > 0 || inf > 0) && h("span.badge", { "data-status": "failed" }, nonfiniteText(key, nan)),
        h("span.dim.code.broken.type", type),
      );
    const heading = ({ name, nodes }) => [
      h("h3.broken", nodes || name),
      nodes && h(".dim.cut.kernel", { title: name }, name),
    ];
    const calls = page.calls.map((call) => [heading(call), call.tensors.map(item)]);
    const hint = page.level < 2 &&
      h("p.dim.padded", "Record with ", h("code", "--log-level=2"), " to keep each kernel's tensors too.");
    const none = !calls.length && (request.filter || request.nonfinite) && notice("No tensor matches");
    const unchecked = page.unchecked > 0 &&
      h("p.dim.padded", `Not checked, since only hashed: ${counted(page.unchecked, "tensor")}`);
    return [
      unchecked,
      pageLink("↑ earlier calls", page.earlier),
      h("nav", follows(choose), calls),
      none,
      pageLink("↓ later calls", page.later),
      hint,
    ];
  }

  function nonfiniteText(key, nan) {
    return `${nan ? "×" : "▲"} ${nonfinite?.made[key] ? "made " : ""}${nan ? "NaN" : "inf"}`;
  }

  /** The next call that made a NaN or an inf of its own. */
  function stepMaker(step) {
    const keys = Object.keys(nonfinite?.made ?? {});
    const tensor = keys.at((keys.indexOf(here().tensor) + step) % keys.length);
    if (tensor) go({ tensor, from: null, against: null, ...NO_PLANE });
  }

  async function surveyed(ask) {
    nonfinite = await ask("nonfinite", { run });
    const next = Object.keys(nonfinite.made).length > 1 && button("Next kernel that made one", () => stepMaker(1));
    return nonfiniteBanner(run, nonfinite, next);
  }

  async function update(place, { version }) {
    if (document.activeElement !== filter) filter.value = place.filter ?? "";
    show(only, checkbox("NaN or inf", Boolean(place.nonfinite), (nonfinite) => go({ nonfinite, from: 0 })));
    // A long loop takes a while to check, and a tensor that is chosen already need not wait for that.
    const survey = alarm.load([version], surveyed, nonfinite ? null : "Looking for NaNs…");
    if (!place.tensor) await survey;
    await Promise.all([
      showList(place, version),
      showTensor(place, version),
      survey.then(() => showList(here(), version)),
    ]);
  }

  async function showList(place, version) {
    if (life.aborted) return;
    const [call] = place.tensor?.split(":") ?? [];
    const isListed = page?.calls.some(({ id }) => `${id}` === call);
    const from = place.from ?? (isListed ? page.from : call);
    const request = { run, filter: place.filter, nonfinite: place.nonfinite, from };
    const key = [request, version, nonfinite?.made];
    if (!await list.load(key, (ask) => listed(ask, request), page ? null : "Loading…")) return;
    if (here().tensor !== place.tensor) return;
    if (place.tensor && !here().from) remember("values", { from: from ?? 0 });
    if (place.tensor) return markItem(list.element, place.tensor);
    const tensors = page.calls[0]?.tensors ?? [];
    const first = tensors.find(({ role }) => role === "output") ?? tensors[0];
    if (nonfinite?.is_made && !place.filter && !place.from) return adjust({ tensor: nonfinite.first.to.tensor });
    if (first) return adjust({ tensor: first.key, from: place.from ?? 0 });
    const advice = place.filter || place.nonfinite
      ? "Clear the filter to see all that were kept."
      : "They are kept when the program calls what it compiled, or logs an array.";
    await stage.load([advice], () => notice("No tensors to show", advice));
  }

  async function showTensor(place, version) {
    if (!place.tensor) return;
    const isPair = place.against && !(place.with === run && place.against === place.tensor);
    const other = isPair && { with: place.with, against: place.against, atol: place.atol, rtol: place.rtol };
    const which = { run, tensor: place.tensor, at: place.at, ...other };
    await stage.load([which, place.against, place.axes, place.window, place.cell], async (ask, signal) => {
      plane = undefined;
      try {
        plane = await ask("plane", { ...which, axes: place.axes, window: place.window });
      } catch (error) {
        if (!isPair || !error.isRefusal) throw error;
        return notice("These cannot be compared", error.message, releaseButton());
      }
      if (links?.call !== plane.tensor.call) {
        links = { ...await ask("links", { run, entry: plane.tensor.call }), call: plane.tensor.call };
      }
      return tensorStage(run, place, plane, links.links, signal);
    });
    show(chart, plane?.counted > 0 && histogram(plane));
    const isChosen = plane?.cells && hasChosen(place, plane);
    await cell.load([which, isChosen, Boolean(plane), version], async (ask) => {
      if (!plane?.cells) return null;
      if (!isChosen) return h("p.dim", "Click a cell to see the stores that led to it.");
      const { tensor, at } = plane;
      return cellDetails(tensor.name, at, await ask("cell", { ...which, at }), [run, place.with]);
    });
  }

  function move([position, step]) {
    const axis = plane?.axes?.[position];
    if (!(axis >= 0)) return;
    const at = here().at ? numbers(here().at) : plane.at;
    adjust({
      at: at.with(axis, Math.max(Math.min(at[axis] + step, plane.tensor.shape[axis] - 1), 0)).join(),
      cell: true,
    });
  }

  return {
    element: h(
      ".view.split",
      withSplitter(h("aside.side", h(".toolbar", filter, only), list.element)),
      h(".scroll.grow", alarm.element, stage.element, cell.element, chart),
    ),
    update,
    keys: [
      ["j k", "next, previous tensor", (key) => choose(neighbour(list.element, key === "j" ? 1 : -1))],
      [Object.keys(ARROWS).join(" "), "the cell beside", (key) => move(ARROWS[key])],
      ["n N", "next, previous NaN or difference", (key) => stepTo(plane, key === "n" ? "next" : "previous")],
      ["p", "the next plane that has one", () => stepTo(plane, "next_plane")],
      ["m", "the next kernel that made a NaN or inf", () => stepMaker(1)],
      ["/", "filter", () => filter.select()],
    ],
  };
}
