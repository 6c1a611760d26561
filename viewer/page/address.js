// The address holds all that a view shows, as in #/passes?run=3&pass=12, so it can be shared and gone back to.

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

export function numbers(text) {
  return text ? text.split(",").map(Number) : [];
}
