// A text in full: rendered as JSON or Markdown, or raw.

import { direction } from "direction";
import { h } from "dom";
import { json, parseJson } from "json";
import { keep, kept } from "kept";
import { markdown } from "markdown";

const LONGEST_RENDERED = 100_000;
const FENCED_JSON = /^\s*```(?:json)?\n([^]*)\n```\s*$/;

export const display = { isRaw: false, showsDiff: false, ...kept("display") };

export function toggleDisplay(setting) {
  display[setting] = !display[setting];
  keep("display", display);
}

export const plain = (text, className = "") => h("div", { class: `text raw ${className}`, dir: direction(text) }, text);

/** `tree` is the text's parsed Markdown, if it has any. */
export function rendered(text, tree) {
  if (display.isRaw || text.length > LONGEST_RENDERED) return plain(text, display.isRaw ? "mono" : "");
  const inner = text.match(FENCED_JSON)?.[1] ?? text;
  return h("div", { class: "text" }, parseJson(inner) === undefined ? markdown(text, tree) : json(inner));
}

const isPlainTurn = (item) => typeof item?.role === "string" && typeof item.content === "string" && Object.keys(item).length === 2;

/** A cell of the dataset, or a value that the task returned. Passages are numbered, and a conversation shown by turn. */
export function cell(text) {
  const value = display.isRaw || text.length > LONGEST_RENDERED ? undefined : parseJson(text);
  if (value === undefined) return plain(text, display.isRaw ? "mono" : "");
  const isList = Array.isArray(value) && value.length > 0;
  if (isList && value.every((item) => typeof item === "string" && item.includes(" "))) {
    return h("ol", { class: "passages" }, value.map((item) => h("li", {}, plain(item))));
  }
  if (isList && value.every(isPlainTurn)) {
    return h("div", {}, value.map((turn) => h("div", { class: "turn" }, h("p", { class: "caption" }, turn.role), plain(turn.content))));
  }
  return text.length < 60 ? plain(text, "mono") : json(text);
}
