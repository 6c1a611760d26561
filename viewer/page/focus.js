// Keeping the keyboard's focus while the page is redrawn under it.

let focused;

addEventListener("focusin", ({ target }) => focused = target);
addEventListener("pointerdown", forgetFocus, { capture: true });

/** If the focus was lost with its control, it goes to the control of that name inside `element`. */
export function restoreFocus(element) {
  if (!focused || document.activeElement !== document.body) return;
  const name = nameOf(focused);
  const successor = [...element.querySelectorAll(focused.tagName)].find((each) => nameOf(each) === name);
  successor?.focus({ preventScroll: true });
}

export function forgetFocus() {
  focused = undefined;
}

function nameOf(control) {
  return control.dataset.key ?? control.getAttribute("aria-label") ?? (control.closest("label") ?? control).textContent;
}
