// The Markdown that models write, as elements. A link or an image stays text, so nothing is fetched or followed.

import { direction } from "direction";
import { h } from "dom";

const FENCE = /^\s{0,8}(```|~~~)/;
const HEADING = /^#{1,6} +(.*)/;
const RULE = /^(?:-{3,}|\*{3,}|_{3,}) *$/;
const QUOTE = /^> ?/;
const ITEM = /^( {0,3})([-*+]|\d{1,9}[.)]) +(?=\S)/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;
const DEEPEST = 8;
// Emphasis starts after a space or a bracket and with no digit, so `2*3*4` and `snake_case_name` stay as they are.
const INLINE = new RegExp([
  /`(?<code>[^`\n]{1,2000})`/,
  /(?<![\w*])\*\*(?<strong>[^\s*](?:[^\n]{0,2000}?[^\s*])?)\*\*(?![\w*])/,
  /(?<=^|[\s(])\*(?<em>[^\s\d*](?:[^*\n]{0,2000}?[^\s*])?)\*(?![\w*])/,
  /(?<image>!?)\[(?<words>[^[\]\n]{0,500})\]\((?<target>[^()\s]{1,2000})\)/,
].map((part) => part.source).join("|"), "g");

function inline(text) {
  const parts = [];
  let done = 0;
  for (const found of text.matchAll(INLINE)) {
    parts.push(text.slice(done, found.index), span(found.groups));
    done = found.index + found[0].length;
  }
  return [...parts, text.slice(done)];
}

function span({ code, strong, em, image, words, target }) {
  if (code) return h("code", { dir: "ltr" }, code);
  if (strong) return h("strong", {}, inline(strong));
  if (em) return h("em", {}, em);
  return [image ? `[image: ${words}]` : words, " ", h("span", { class: "quiet", dir: "ltr" }, `(${target})`)];
}

const block = (tag, text, attributes = {}) => h(tag, { dir: direction(text), ...attributes }, inline(text));
const cellsOf = (line) => line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim());

class Reader {
  #place = 0;

  constructor(lines, depth) {
    this.lines = lines;
    this.depth = depth;
  }

  blocks() {
    const blocks = [];
    while (this.#place < this.lines.length) blocks.push(this.#next());
    return blocks;
  }

  #next() {
    const line = this.lines[this.#place];
    if (FENCE.test(line)) return this.#code();
    if (this.#startsTable()) return this.#table();
    if (this.depth < DEEPEST && QUOTE.test(line)) {
      return h("blockquote", {}, this.#nested(this.#takeWhile((each) => QUOTE.test(each)).map((each) => each.replace(QUOTE, ""))));
    }
    if (this.depth < DEEPEST && ITEM.test(line)) return this.#list();
    this.#place++;
    if (!line.trim()) return null;
    if (RULE.test(line)) return h("hr");
    if (HEADING.test(line)) return block("p", line.match(HEADING)[1], { class: "heading" });
    const goesOn = (each) => each.trim() && ![FENCE, HEADING, QUOTE, ITEM].some((start) => start.test(each)) && !this.#startsTable();
    return block("p", [line, ...this.#takeWhile(goesOn)].join("\n"));
  }

  #takeWhile(test) {
    const start = this.#place;
    while (this.#place < this.lines.length && test(this.lines[this.#place])) this.#place++;
    return this.lines.slice(start, this.#place);
  }

  #nested(lines) {
    return new Reader(lines, this.depth + 1).blocks();
  }

  #code() {
    const opening = this.lines[this.#place++].trim(), mark = opening.slice(0, 3);
    const lines = this.#takeWhile((line) => line.trim() !== mark);
    this.#place++;
    const isOnlyALanguage = /^[\w+#-]*$/.test(opening.slice(3));
    return h("pre", { dir: "ltr" }, (isOnlyALanguage ? lines : [opening, ...lines]).join("\n"));
  }

  #startsTable() {
    return this.lines[this.#place].includes("|") && TABLE_RULE.test(this.lines[this.#place + 1] ?? "");
  }

  #table() {
    const [header, , ...rows] = this.#takeWhile((line) => line.includes("|")).map(cellsOf);
    const row = (cells, tag) => h("tr", {}, cells.map((cell) => block(cell ? tag : "td", cell)));
    return h("table", {}, h("thead", {}, row(header, "th")), h("tbody", {}, rows.map((cells) => row(cells, "td"))));
  }

  #list() {
    const first = this.lines[this.#place], isNumbered = (line) => /\d/.test(line.match(ITEM)[2]);
    const items = [];
    while (ITEM.test(this.lines[this.#place] ?? "") && isNumbered(this.lines[this.#place]) === isNumbered(first)) {
      const line = this.lines[this.#place++], [start, indent, marker] = line.match(ITEM);
      const inside = new RegExp(`^ {${indent.length + 2},${Math.max(start.length, indent.length + 2)}}`);
      const rest = this.#takeWhile((each) => !each.trim() || inside.test(each)).map((each) => each.replace(inside, ""));
      // An item keeps the number that the model gave it, even a wrong one.
      items.push(h("li", { value: isNumbered(line) && parseInt(marker) }, this.#nested([line.slice(start.length), ...rest])));
    }
    return h(isNumbered(first) ? "ol" : "ul", { dir: direction(first) }, items);
  }
}

export const markdown = (text) => new Reader(text.split(/\r\n?|\n/), 0).blocks();
