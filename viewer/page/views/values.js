// The tensors of a run.

import { adjust, changed, go, here, numbers } from "../address.js";
import { checkbox, h, show } from "../dom.js";
import { notice, Pane } from "../pane.js";
import { follows, listItem, markItem, neighbour } from "../parts/list.js";
import { cellDetails, histogram, releaseButton, tensorStage } from "../parts/tensor.js";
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
  let page, plane;

  const choose = (tensor) => tensor && go({ tensor, ...NO_PLANE });

  async function listed(ask, request) {
    page = await ask("tensors", request);
    const pageLink = (label, from) => from !== null && h(".more", h("a", { href: changed({ from }) }, label));
    const item = ({ key, role, name, weight, type, nan, inf }) =>
      listItem(
        key,
        changed({ tensor: key, ...NO_PLANE }),
        h("span.dim.role", { input: "in", output: "out" }[role] ?? role),
        h("span.cut.name", { title: weight ?? name }, weight?.split(".").slice(-2).join(".") ?? name),
        (nan > 0 || inf > 0) && h("span.badge", { "data-status": "failed" }, nan ? "× NaN" : "▲ inf"),
        h("span.dim.code.cut", { title: type }, type),
      );
    const heading = ({ name, nodes }) => [
      h("h3.cut", { title: nodes || name }, nodes || name),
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

  async function update(place, { version }) {
    if (document.activeElement !== filter) filter.value = place.filter ?? "";
    show(only, checkbox("NaN or inf", Boolean(place.nonfinite), (nonfinite) => go({ nonfinite, from: 0 })));
    const [call] = place.tensor?.split(":") ?? [];
    const isListed = page?.calls.some(({ id }) => `${id}` === call);
    const request = {
      run,
      filter: place.filter,
      nonfinite: place.nonfinite,
      from: place.from ?? (isListed ? page.from : call),
    };
    await list.load(
      [request, version],
      (ask) => listed(ask, request).finally(() => page && (page.from = request.from)),
      page ? null : "Loading…",
    );
    if (here().tensor !== place.tensor) return;
    const tensors = page?.calls[0]?.tensors ?? [];
    const first = tensors.find(({ role }) => role === "output") ?? tensors[0];
    if (!place.tensor && first) return adjust({ tensor: first.key, from: place.from ?? 0 });
    if (!place.tensor) {
      return stage.load(
        [],
        () => notice("No tensors to show", "They are kept when the program calls what it compiled, or logs an array."),
      );
    }
    markItem(list.element, place.tensor);
    const isItself = place.with === run && place.against === place.tensor;
    const which = {
      run,
      tensor: place.tensor,
      at: place.at,
      ...(!isItself && { with: place.with, against: place.against }),
    };
    await stage.load([which, place.against, place.axes, place.window, place.cell], async (ask, signal) => {
      plane = undefined;
      try {
        plane = await ask("plane", { ...which, axes: place.axes, window: place.window });
      } catch (error) {
        if (!which.against) throw error;
        return notice("These cannot be compared", error.message, releaseButton());
      }
      return tensorStage(run, place, plane, signal);
    });
    show(chart, plane?.counted > 0 && histogram(plane));
    await cell.load([which, place.cell, Boolean(plane)], async (ask) => {
      if (!plane?.cells) return null;
      if (!place.cell) return h("p.dim", "Click a cell to see the stores that led to it.");
      return cellDetails(plane.tensor.name, plane.at, await ask("cell", which));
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
      h("aside.side", h(".toolbar", filter, only), list.element),
      h(".scroll.grow", stage.element, cell.element, chart),
    ),
    update,
    keys: [
      ["j k", "next, previous tensor", (key) => choose(neighbour(list.element, key === "j" ? 1 : -1))],
      [Object.keys(ARROWS).join(" "), "the cell beside", (key) => move(ARROWS[key])],
      ["/", "filter", () => filter.select()],
    ],
  };
}
