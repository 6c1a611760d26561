// The address holds all that a view shows, as in #/passes?run=3&pass=12, so it can be shared and gone back to.

const NONE = "-"; // In place of an empty list of ids.

export function here() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/);
  return { ...Object.fromEntries(new URLSearchParams(query)), view: view || "runs" };
}

export function addressOf({ view, ...parameters }) {
  const query = queryOf(parameters);
  return `#/${view}${query && "?"}${query}`;
}

export function queryOf(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "" && value !== false);
  return new URLSearchParams(given).toString().replaceAll("%2C", ",").replaceAll("%3A", ":");
}

/** This address with some parts changed. Null takes a part away. */
export function changed(parts) {
  return addressOf({ ...here(), ...parts });
}

export function go(parts) {
  location.hash = changed(parts);
}

/** For small steps, such as typing or zooming, that Back should not have to retrace. */
export function adjust(parts) {
  location.replace(changed(parts));
}

/** For what the view shows already, such as an opened branch. It is lost if the user has left the `view` meanwhile. */
export function remember(view, parts) {
  if (here().view === view) history.replaceState(history.state, "", changed(parts));
}

/** Another view of a run. The other run and the tolerance stay chosen. */
export function elsewhere(run, parts) {
  const { with: other, atol, rtol } = here();
  const target = `${parts.run ?? run}`;
  return addressOf({ view: parts.view, run, with: other === target ? null : other, atol, rtol, ...parts });
}

/** A tab of a run. The pass and the function stay chosen too. */
export function tab(run, view) {
  const { pass, function: name, entry, of, view: from } = here();
  const chosen = from !== "runs" && { pass, function: name };
  const marked = ["tree", "time"].includes(view) && chosen && { entry: (!of && entry) || pass };
  return elsewhere(run, { view, ...chosen, ...marked });
}

/** The parts that choose an entry of the tree, or one of its stores. The tree then scrolls there. */
export function atEntry(entry, store = null) {
  return { entry, store, top: null };
}

export function numbers(text) {
  return text ? text.split(",").map(Number) : [];
}

/** The ids in one part, such as those of the open branches. It gives undefined until any were put there. */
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
