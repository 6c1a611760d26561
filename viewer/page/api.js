// Asking the server.

import { queryOf } from "./address.js";

// The token stays in the address, so that links and reloads carry it. It is also stored, for addresses that lack it
// or have that of an earlier server. A cookie would not do: the browser sends it to every port of this machine.
let token = new URLSearchParams(location.search).get("token");
let isStored = false;
let hasLostTouch = false;

export async function ask(route, parameters = {}, signal = undefined) {
  const sent = token ??= localStorage.getItem("token");
  const failed = (error) => {
    if (signal?.aborted) throw error;
    hasLostTouch = true;
    throw new Error("the server does not answer. Start `tracer view` again, and open the address that it prints.");
  };
  const response = await fetch(`api/${route}?${queryOf({ ...parameters, token })}`, { signal }).catch(failed);
  if (response.status === 403) {
    token = localStorage.getItem("token") ?? token;
    if (token !== sent) return ask(route, parameters, signal);
  } else if (!isStored) {
    localStorage.setItem("token", sent);
    isStored = true;
  }
  if (response.ok) return response.json().catch(failed);
  hasLostTouch ||= [403, 503].includes(response.status);
  if (response.status === 500) throw new Error("the server failed at this. The terminal of `tracer view` says why.");
  throw Object.assign(new Error((await response.json()).error), { isRefusal: response.status === 400 });
}

/** Calls `changed` whenever the database may have changed, with whether it was out of reach before; and `troubled`
 * with what keeps it out of reach, if anything. */
export async function watch(changed, troubled) {
  let known;
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    if (document.hidden) continue;
    const { revision, error } = await ask("revision").catch((error) => ({ error }));
    troubled(error);
    if (error || (revision === known && !hasLostTouch)) continue;
    const isBack = hasLostTouch;
    [known, hasLostTouch] = [revision, false];
    await changed(isBack);
  }
}
