// Every case and trial of the open runs, and the search through them.

import { keep, kept } from "kept";

const PLAIN = /^[\x00-\x7f]*$/;
const INDEXED_AT_ONCE = 500;

/** What two ways of typing a text share: no case, no accents, and plain quotes and dashes. */
export function fold(text) {
  if (PLAIN.test(text)) return text.toLowerCase();
  return text.replace(/[‘’‚ʼ´′]/g, "'").replace(/[“”„«»]/g, '"').replace(/[‐-―−]/g, "-")
    .normalize("NFKD").replace(/[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u200b-\u200f]/g, "").toLowerCase();
}

/** A test of whether a folded text holds the query, with any white space between its words. */
export function searchFor(query) {
  const words = fold(query).trim().split(/\s+/);
  const phrase = new RegExp(words.map((word) => word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")).join("\\s+"));
  return (text) => phrase.test(text);
}

/** The numbers of the cases that are ticked. They are kept by id, since a run that is written again may renumber them. */
class Chosen extends Set {
  constructor(cases, name) {
    super((kept(name) ?? []).map((id) => cases.numberOf.get(id)).filter((number) => number !== undefined));
    this.store = () => keep(name, [...this].map((number) => cases.ids[number]));
  }

  toggle(number) {
    if (!this.delete(number)) this.add(number);
    this.store();
  }

  clear() {
    super.clear();
    this.store();
  }
}

export class Cases {
  #texts = [];

  constructor(data, names) {
    Object.assign(this, data);
    this.size = this.ids.length;
    this.numberOf = new Map(this.ids.map((id, number) => [id, number]));
    this.chosen = new Chosen(this, `chosen ${JSON.stringify(names)}`);
    this.questions = this.inputs.find(([name]) => name === this.question)?.[1];
    for (const run of this.runs) {
      run.rows = this.ids.map(() => []);
      run.cases.forEach((number, row) => run.rows[number].push(row));
    }
    this.#indexFrom(0);
  }

  title(number) {
    return this.questions?.[number] || this.ids[number];
  }

  expected(number) {
    return this.inputs.find(([name]) => name === this.doubtful.column)?.[1][number] ?? "";
  }

  /** The folded text of the case itself, and then that of each run's trials. */
  texts(number) {
    return (this.#texts[number] ??= [
      [this.hasIds ? this.ids[number] : "", ...this.inputs.map(([, cells]) => cells[number])],
      ...this.runs.map((run) => run.rows[number].flatMap((row) => [
        run.answers[row], run.errors[row],
        ...run.scores.map((scores) => scores.reasons[row]), ...run.extras.map(([, cells]) => cells[row]),
      ])),
    ].map((parts) => parts.map(fold).join("\0")));
  }

  // In small parts between other work, so that the first search is as quick as the rest.
  #indexFrom(start) {
    const end = Math.min(start + INDEXED_AT_ONCE, this.size);
    for (let number = start; number < end; number++) this.texts(number);
    if (end < this.size) setTimeout(() => this.#indexFrom(end));
  }
}
