// What `tracer sanitize` found: each finding in words, as a drawing, and in the IR.

import { addressOf, adjust, changed, go } from "../address.js";
import { h, styled } from "../dom.js";
import { notice, Pane } from "../pane.js";
import { follows, listItem, markItem, neighbour } from "../parts/list.js";
import { threadMap } from "../parts/thread_map.js";

export function findings({ run, life }) {
  const list = new Pane(".scroll.list", life);
  const stage = new Pane(".scroll.finding", life);
  const choose = (finding) => finding && go({ finding });

  async function listed(ask) {
    const item = ({ id, title }) => listItem(id, changed({ finding: id }), h("span.cut", { title }, title));
    return h("nav", follows(choose), (await ask("findings", { run })).findings.map(item));
  }

  async function staged(ask, place) {
    const finding = await ask("finding", { run, finding: place.finding });
    const [title, ...rest] = finding.text;
    const whole = finding.pass && addressOf({ view: "passes", run, pass: finding.pass.id, function: finding.function });
    return [
      h("h1", title),
      h("pre.lines", rest.map((line) => h("div", line))),
      threadMap(finding.accesses),
      finding.ir.length > 0 && [
        h("h2", `${finding.function} after `, h("a", { href: whole }, finding.pass.name)),
        h("pre.lines.excerpt", finding.ir.map(irLine)),
      ],
    ];
  }

  async function update(place, { version }) {
    await list.load([version], listed);
    const first = list.element.querySelector(".item")?.dataset.key;
    if (!place.finding && first) return adjust({ finding: first });
    markItem(list.element, place.finding);
    const none = () => notice("This run has no findings", "`tracer sanitize SCRIPT.py` checks a program's kernels.");
    await stage.load([place.finding], (ask) => place.finding ? staged(ask, place) : none());
  }

  return {
    element: h(".view.split", h("aside.side", list.element), h(".view", stage.element)),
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
