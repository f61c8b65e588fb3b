// The words that differ between two texts.

import { direction } from "direction";
import { h } from "dom";

// A word with the space after it. In Chinese, Japanese and Thai, which have no spaces, each character is one.
const WORD = /(?:\d+(?:[.,:]\d+)+|[\u0e00-\u0e7f\u3040-\u9fff]|[\p{L}\p{M}\p{N}_'’]+|\S)\s*|\s+/gu;
const LINE = /[^\n]*\n|[^\n]+/g;
const MOST_PAIRS = 4_000_000;

/** [kind, text] pieces, where kind is `same`, `removed` or `added`. Long texts are compared by line. */
export function differences(before, after) {
  for (const unit of [WORD, LINE]) {
    const old = before.match(unit) ?? [], now = after.match(unit) ?? [], shorter = Math.min(old.length, now.length);
    let start = 0, end = 0;
    while (start < shorter && old[start] === now[start]) start++;
    while (end < shorter - start && old.at(-1 - end) === now.at(-1 - end)) end++;
    const left = old.slice(start, old.length - end), right = now.slice(start, now.length - end);
    if (left.length * right.length <= MOST_PAIRS) {
      return merged([["same", old.slice(0, start).join("")], ...align(left, right), ["same", old.slice(old.length - end).join("")]]);
    }
  }
  return [["removed", before], ["added", after]];
}

// By the longest common subsequence. `shared` holds its length for every pair of starting places.
function align(old, now) {
  const oldKeys = old.map((word) => word.trim()), nowKeys = now.map((word) => word.trim());
  const width = now.length + 1, shared = new Uint16Array((old.length + 1) * width);
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = now.length - 1; j >= 0; j--) {
      const at = i * width + j;
      shared[at] = oldKeys[i] === nowKeys[j] ? shared[at + width + 1] + 1 : Math.max(shared[at + width], shared[at + 1]);
    }
  }
  const pieces = [];
  for (let i = 0, j = 0; i < old.length || j < now.length;) {
    if (i < old.length && j < now.length && oldKeys[i] === nowKeys[j]) {
      pieces.push(["same", now[j++] + (j === now.length ? old[i].slice(now[j - 1].length) : "")]);
      i++;
    } else if (j === now.length || (i < old.length && shared[(i + 1) * width + j] >= shared[i * width + j + 1])) {
      pieces.push(["removed", old[i++]]);
    } else {
      pieces.push(["added", now[j++]]);
    }
  }
  return pieces;
}

function merged(pieces) {
  const result = [];
  for (const [kind, text] of pieces) {
    if (result.at(-1)?.[0] === kind) result.at(-1)[1] += text;
    else if (text) result.push([kind, text]);
  }
  return result;
}

const SPACE_MARKS = { "\n": "↵\n", "\r": "␍", "\t": "→" };
const visible = (spaces) => spaces.replace(/\s/g, (space) => SPACE_MARKS[space] ?? "·");

/** The pieces of two texts that differ in white space alone, with that made visible. Null for any other two. */
function spaceDifferences(before, after) {
  if (before === after || before.replace(/\s/g, "") !== after.replace(/\s/g, "")) return null;
  const old = before.split(/(\S)/u), now = after.split(/(\S)/u);
  return merged(old.flatMap((text, place) =>
    (text === now[place] ? [["same", text]] : [["removed", visible(text).replaceAll("\n", "")], ["added", visible(now[place])]])));
}

const CONTEXT_CHARS = 160;

/** With `isBrief`, the middle of a long unchanged stretch is left out. */
export function diff(before, after, { isBrief = false } = {}) {
  const ofSpaces = spaceDifferences(before, after);
  const parts = (ofSpaces ?? differences(before, after)).map(([kind, text], place, all) => {
    const words = text.trimEnd() || text;
    if (kind !== "same") return [h(kind === "added" ? "ins" : "del", {}, words), text.slice(words.length)];
    if (!isBrief || text.length < 3 * CONTEXT_CHARS) return text;
    const head = text.slice(0, CONTEXT_CHARS).replace(/\S{0,20}$/, ""), tail = text.slice(-CONTEXT_CHARS).replace(/^\S{0,20}/, "");
    return [place > 0 && head, h("span", { class: "quiet" }, " […] "), place < all.length - 1 && tail];
  });
  return h("div", { class: "text raw diff", dir: direction(after) }, ofSpaces && h("p", { class: "quiet" }, "Only spaces or line breaks changed."), parts);
}
