// The server's links to other views.

import { elsewhere } from "../address.js";
import { h } from "../dom.js";
import { prose } from "../pane.js";

/** A link that leads nowhere says why. */
export function linkButtons(run, links, ...more) {
  const leading = links.filter(({ to }) => to).map(({ label, to }) =>
    h("a.button", { href: elsewhere(run, to) }, label)
  );
  const others = links.filter(({ to }) => !to).map(({ label, reason }) => h("span.dim", prose(`${label}: ${reason}.`)));
  return links.length > 0 && h(".links", leading, more, others);
}
