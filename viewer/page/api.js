// Asking the server.

import { queryOf } from "./address.js";

export async function ask(route, parameters = {}, signal = undefined) {
  const response = await fetch(`api/${route}?${queryOf(parameters)}`, { signal }).catch((error) => {
    throw signal?.aborted ? error : new Error("the server does not answer. Start `tracer view` again.");
  });
  if (response.ok) return response.json();
  if (response.status === 400) throw new Error((await response.json()).error);
  throw new Error("the server failed at this. The terminal of `tracer view` says why.");
}

/** Calls `changed` whenever the database may have changed, and `reached` with whether the server answers. */
export async function watch(changed, reached) {
  let known;
  while (true) {
    const { pulse } = document.hidden ? { pulse: known } : await ask("pulse").catch(() => ({}));
    if (!document.hidden) reached(pulse !== undefined);
    if (pulse !== undefined && known !== undefined && pulse !== known) await changed();
    known = pulse ?? known;
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
