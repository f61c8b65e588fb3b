// Keyboard shortcuts. Each screen sets its own, and `?` lists them.

import { button, h, table } from "dom";

let bindings = [];

/** Each binding is [key, what it does, action]. One whose key is false is left out. */
export function bindKeys(given) {
  bindings = [...given.filter((binding) => binding?.[0]), ["?", "List the keys", showKeys]];
}

export function showKeys() {
  const rows = bindings.map(([key, does]) => h("tr", {}, h("td", {}, h("kbd", {}, key)), h("td", {}, does)));
  showDialog("Keys", (close) => [table("Keys", ["Key", "What it does"], rows), button("Close", null, close, { autofocus: true })]);
}

export function showDialog(title, build) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  dialog.append(h("h2", {}, title), ...build(() => dialog.close()));
  document.body.append(dialog);
  dialog.showModal();
}

const MAY_REPEAT = ["j", "k"];

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (isTyping) {
    if (event.key === "Escape" && !event.isComposing) {
      event.preventDefault();
      event.target.blur();
    }
    return;
  }
  const binding = bindings.find(([key]) => key.toLowerCase() === event.key.toLowerCase());
  if (!binding) return;
  event.preventDefault();
  // A key that is held down must not label a row of answers unread.
  if (!event.repeat || MAY_REPEAT.includes(binding[0])) binding[2]();
});

/** Move the focus among `elements` by one, for `j` and `k`. */
export function focusNext(elements, step) {
  const row = document.activeElement.closest("tr");
  const place = elements.findIndex((element) => element.closest("tr") === row);
  elements[Math.max(0, Math.min(elements.length - 1, place + step))]?.focus();
}
