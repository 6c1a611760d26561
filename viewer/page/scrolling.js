// Each step of the history keeps how far the panels were scrolled, so that Back and a reload return there.
// The tree and the IR load as they scroll, so they keep their place in the address.

const PANELS = "main .scroll:not(.tree)";

let isArriving = true;

/** For when the view shows what its address says. */
export function restoreScrolling() {
  if (!isArriving) return;
  isArriving = false;
  document.querySelectorAll(PANELS).forEach((panel, at) => {
    panel.scrollTop = history.state?.scrolled[at] ?? panel.scrollTop;
  });
  save();
}

function save() {
  const scrolled = Array.from(document.querySelectorAll(PANELS), (panel) => panel.scrollTop);
  // Browsers refuse a page that rewrites its history too often.
  const isNew = scrolled.some((top, at) => top !== (history.state?.scrolled[at] ?? 0));
  if (isNew && !isArriving) history.replaceState({ scrolled }, "");
}

addEventListener("hashchange", () => isArriving = true);
addEventListener("scrollend", save, { capture: true });
