// Draws the tree that markdown.py makes of a text. It has no links and no images, so nothing is fetched or followed.

import { direction } from "direction";
import { h } from "dom";

function directed(element) {
  element.dir = direction(element.textContent);
  return element;
}

function element(tag, children) {
  switch (tag) {
    case "pre":
    case "code":
      return h(tag, { dir: "ltr" }, children);
    case "heading":
    case "caption":
      return directed(h("p", { class: tag }, children));
    case "li":
      return h("li", {}, h("span", { class: "marker" }, children[0], " "), h("div", {}, children.slice(1)));
    case "table":
      return directed(h("div", { class: "scrolls", tabindex: 0, role: "group", "aria-label": "Table" }, h("table", {}, children)));
    case "td":
    case "th":
      return h(tag, {}, directed(h("bdi", {}, children)));
    case "p":
    case "ul":
    case "ol":
    case "blockquote":
      return directed(h(tag, {}, children));
    default:
      return h(tag, {}, children);
  }
}

/** Without a tree, the text is shown as it was written. */
export function markdown(text, tree) {
  if (!tree) return text.split(/\r?\n\r?\n/).map((paragraph) => element("p", [paragraph]));
  const letters = [...text]; // which is how Python counts
  function draw(node) {
    if (typeof node === "string") return node;
    const [first, ...rest] = node;
    return typeof first === "number" ? letters.slice(...node).join("") : element(first, rest.map(draw));
  }
  return tree.map(draw);
}
