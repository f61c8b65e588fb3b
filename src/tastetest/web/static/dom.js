// Building elements. Text only ever becomes a text node, so nothing that a model wrote can be markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}

/** Children may be nested in lists. Those that are false, null or empty are left out. */
const present = (children) => children.flat(Infinity).filter((child) => child === 0 || child);

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function replace(element, ...children) {
  element.replaceChildren();
  return fill(element, {}, children);
}

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
export const runLetter = (place) => LETTERS[place] ?? String(place + 1);
export const runColour = (place) => `colour-${place % 6}`;

export const runMark = (place) => h("span", { class: `letter ${runColour(place)}` }, runLetter(place));

/** A run's name, with the letter and the colour that it has on every screen. */
export const runName = (name, place) => h("span", { class: "run-name" }, runMark(place), h("bdi", {}, name));

/** A name such as `lost_or_stolen_card`, which may wrap after each underscore. */
export const breakable = (name) => h("bdi", {}, name.split(/(?<=_)/).map((part) => [part, h("wbr")]));

export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

export const button = (text, key, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, text, key && h("kbd", { "aria-hidden": "true" }, key));

/** A table that scrolls sideways where it must, by keyboard too. */
export const table = (label, header, rows, className = "") =>
  h("div", { class: "scrolls", tabindex: 0, role: "group", "aria-label": label },
    h("table", { class: className },
      h("thead", {}, h("tr", {}, present(header).map((cell) => (cell.tagName === "TH" ? cell : h("th", { scope: "col" }, cell))))),
      h("tbody", {}, rows)));

/** A folded part, which is built only when it is first opened. */
export function folded(summary, build) {
  const details = h("details", {}, h("summary", {}, summary));
  details.unfold = () => details.children.length > 1 || fill(details, {}, [build()]);
  details.addEventListener("toggle", details.unfold);
  return details;
}

let noticeTimer;

/** Say something at the foot of the screen. An error stays until it is dismissed. */
export function notify(text, { isError = false } = {}) {
  const notice = document.getElementById("notice");
  if (!isError && notice.querySelector(".error")) return;
  clearTimeout(noticeTimer);
  const dismiss = () => replace(notice);
  replace(notice, h("p", { class: isError ? "error" : "" }, text, isError && button("Dismiss", null, dismiss)));
  if (!isError) noticeTimer = setTimeout(dismiss, 4000);
}
