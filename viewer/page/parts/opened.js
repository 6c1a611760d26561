// Which branches of a tree are open. The address holds that, so that a reload and Back give the same.

import { here, remember } from "../address.js";

const NONE = "-";

/** The ids in one part of the address. It gives undefined until any were put there. */
export function idsIn(part) {
  const text = here()[part];
  return text && new Set(text === NONE ? [] : text.split(","));
}

export function rememberIds(view, part, ids) {
  remember(view, { [part]: [...ids].join() || NONE });
}

export function rememberId(view, part, id, isAmong) {
  const ids = idsIn(part) ?? new Set();
  isAmong ? ids.add(`${id}`) : ids.delete(`${id}`);
  rememberIds(view, part, ids);
}
