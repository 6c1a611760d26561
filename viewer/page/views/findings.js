// What `tracer sanitize` found: each finding in words, as a drawing, and in the IR.

import { adjust, changed, elsewhere, go } from "../address.js";
import { h, styled } from "../dom.js";
import { notice, Pane } from "../pane.js";
import { follows, listItem, markItem, neighbour } from "../parts/list.js";
import { linkButtons } from "../parts/links.js";
import { withSplitter } from "../parts/splitter.js";
import { threadMap } from "../parts/thread_map.js";

export function findings({ run, life }) {
  const list = new Pane(".scroll.list", life);
  const stage = new Pane(".scroll.finding", life);
  const choose = (finding) => finding && go({ finding });

  async function listed(ask) {
    const item = ({ id, title }) => listItem(id, changed({ finding: id }), h("span.broken", title));
    return h("nav", follows(choose), (await ask("findings", { run })).findings.map(item));
  }

  async function staged(ask, place) {
    const finding = await ask("finding", { run, finding: place.finding });
    const [title, ...rest] = finding.text;
    return [
      h("h1", title),
      h("pre.lines", rest.map((line) => h("div", line))),
      linkButtons(run, finding.links),
      threadMap(finding.accesses),
      finding.ir.length > 0 && [
        h("h2", `${finding.function} after `, h("a", { href: elsewhere(run, finding.pass.to) }, finding.pass.label)),
        h("pre.lines.excerpt", finding.ir.map(irLine)),
      ],
    ];
  }

  async function update(place, { version }) {
    if (!await list.load([version], listed, null)) return;
    const first = list.element.querySelector(".item")?.dataset.key;
    if (!place.finding && first) return adjust({ finding: first });
    markItem(list.element, place.finding);
    const none = () => notice("This run has no findings", "`tracer sanitize SCRIPT.py` checks a program's kernels.");
    await stage.load([place.finding], (ask) => place.finding ? staged(ask, place) : none());
  }

  return {
    element: h(".view.split", withSplitter(h("aside.side", list.element)), h(".view", stage.element)),
    update,
    keys: [["j k", "next, previous finding", (key) => choose(neighbour(list.element, key === "j" ? 1 : -1))]],
  };
}

function irLine({ line, pieces, marked }, position, all) {
  const isAfterGap = position > 0 && all[position - 1].line < line - 1;
  return h(
    `div.${marked ? "flagged" : ""}.${isAfterGap ? "resumed" : ""}`,
    h("span.dim", `${line}`.padEnd(5)),
    styled(pieces),
  );
}
