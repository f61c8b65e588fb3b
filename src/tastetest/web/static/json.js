// JSON, indented and coloured. It is laid out from its text, so `1.10` and a very long number keep their digits.

import { direction } from "direction";
import { h } from "dom";

const TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const DEEPEST_INDENT = 12;

/** The object or list that is the whole text, or else undefined. */
export function parseJson(text) {
  try {
    return /^\s*[{[]/.test(text) ? JSON.parse(text) : undefined;
  } catch {
    return undefined;
  }
}

export function json(text) {
  const tokens = text.match(TOKEN);
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(Math.min(depth, DEEPEST_INDENT));
  const parts = tokens.map((token, place) => {
    if (token === "{" || token === "[") {
      depth++;
      return token + newLine();
    }
    if (token === "}" || token === "]") {
      depth--;
      return newLine() + token;
    }
    if (token === ",") return token + newLine();
    if (token === ":") return ": ";
    if (!token.startsWith('"')) return h("span", { class: "json-value" }, token);
    const words = JSON.parse(token);
    return h("span", { class: tokens[place + 1] === ":" && "json-key" }, '"', h("bdi", { dir: direction(words) }, words), '"');
  });
  return h("pre", { class: "json", dir: "ltr" }, parts);
}
