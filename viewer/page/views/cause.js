// Leads on to the cause that a run's verdict names, or else to its tree.

import { addressOf } from "../address.js";
import { h } from "../dom.js";

export function cause({ run }) {
  return {
    element: h(".view"),
    update: (_, { about }) => location.replace(addressOf({ view: "tree", run, ...about.verdict?.links[0]?.to })),
    keys: [],
  };
}
