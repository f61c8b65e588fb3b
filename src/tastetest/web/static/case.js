// The screen of one case in full, with the runs' answers side by side.

import { answerView, extrasView, fields, fillSteps, inputsView, labelControls, progressView, stepsSlot } from "case-parts";
import { diff } from "diff";
import { button, count, h, notify, replace, runName } from "dom";
import { isMove, matching, runsIn, settle } from "filter";
import { joined, price, seconds } from "format";
import { bindKeys } from "keys";
import { kindMark, labelMarks, scoreMark, troubleMarks } from "marks";
import { address, go, remember } from "route";
import { settings } from "source";
import { display, plain, toggleDisplay } from "text";

export async function caseScreen(route, selection) {
  const cases = await selection.cases(), number = cases.numberOf.get(route.params.id);
  if (number === undefined) throw new Error(`These runs have no case "${route.params.id ?? ""}".`);
  const view = new CaseView(selection, cases, settle(cases, route.params), number);
  return { title: "Case", build: () => view.build() };
}

class CaseView {
  toolbar = h("div", { class: "toolbar sticks" });
  body = h("div");
  /** Which of the case's `stops` the keys label. */
  active = 0;

  constructor(selection, cases, filters, number) {
    Object.assign(this, { selection, cases, filters, number, labels: selection.labels });
    // Fixed for as long as this screen is open, so that a label does not take the case out of its own list.
    this.found = matching(cases, this.labels, filters);
    if (!this.found.includes(number)) this.found.unshift(number);
  }

  build() {
    const canLabel = settings.served, isCompared = this.cases.runs.length > 1;
    bindKeys([
      ["j", "Next case", () => this.move(1)],
      ["k", "Previous case", () => this.move(-1)],
      ["Escape", "Back to the list", () => go(this.listAddress())],
      ["r", "Raw or rendered text", () => this.toggle("isRaw")],
      isCompared && ["d", "Mark what differs from the base's answer", () => this.toggle("showsDiff")],
      ["e", "To the end of the answer", () => this.activeCard()?.querySelector(".answer")?.scrollIntoView({ block: "end" })],
      ["l", "Next answer of this case", () => this.activate(this.active + 1)],
      ["h", "Previous answer of this case", () => this.activate(this.active - 1)],
      canLabel && ["p", "Pass the marked answer, and go on", () => this.labelAndGoOn("pass")],
      canLabel && ["f", "Fail the marked answer, and go on", () => this.labelAndGoOn("fail")],
      canLabel && ["n", "Write a note (Enter ends it)", () => this.activeCard()?.querySelector("textarea").focus()],
      canLabel && ["u", "Undo the last label", () => this.undo()],
      canLabel && ["x", "Choose the case, for a new dataset", () => this.choose()],
    ]);
    this.labels.onChange = () => this.drawLabels();
    this.draw();
    return [this.toolbar, this.body];
  }

  /** The trials of a case that the keys go through, as [run, row]: those of the run in the filter, or of all. */
  stops(number = this.number) {
    return runsIn(this.cases, this.filters).flatMap((place) => this.cases.runs[place].rows[number].map((row) => [place, row]));
  }

  cardOf([place, row] = []) {
    return this.body.querySelector(`.trial[data-place="${place}"][data-row="${row}"]`);
  }

  activeCard() {
    return this.cardOf(this.stops()[this.active]);
  }

  listAddress() {
    return address("cases", this.selection.runs, { ...this.filters, at: this.cases.ids[this.number] });
  }

  open(number, active = 0) {
    Object.assign(this, { number, active });
    remember(address("case", this.selection.runs, { ...this.filters, id: this.cases.ids[number] }));
    this.draw();
    scrollTo(0, 0);
  }

  move(step) {
    const next = this.found[this.found.indexOf(this.number) + step];
    if (next !== undefined) this.open(next);
    return next !== undefined;
  }

  activate(active) {
    if (!this.stops()[active]) return false;
    this.active = active;
    this.drawLabels();
    this.activeCard().scrollIntoView({ block: "nearest", inline: "nearest" });
    return true;
  }

  toggle(setting) {
    toggleDisplay(setting);
    this.draw();
  }

  choose() {
    this.cases.chosen.toggle(this.number);
    this.drawToolbar();
  }

  labelAndGoOn(value) {
    const stop = this.stops()[this.active];
    if (stop) this.labels.set(...stop, value);
    if (this.activate(this.active + 1) || this.move(1)) return;
    this.drawLabels();
    this.labels.settled().then(() => notify("That was the last case of this list."));
  }

  undo() {
    const undone = this.labels.undo();
    if (!undone) return;
    const number = this.cases.runs[undone.run].cases[undone.row];
    if (!this.found.includes(number)) this.found.unshift(number);
    this.open(number, Math.max(0, this.stops(number).findIndex(([place, row]) => place === undone.run && row === undone.row)));
  }

  draw() {
    const { cases, number, filters } = this;
    const places = isMove(filters.show) ? [0, ...runsIn(cases, filters)] : [...cases.runs.keys()];
    const others = places.length < cases.runs.length;
    replace(this.body,
      h("h1", { class: "case-title" }, cases.hasIds ? ["Case ", h("bdi", {}, cases.ids[number])] : "Case",
        others && h("a", { href: address("case", this.selection.runs, { id: cases.ids[number] }) }, "Show every run")),
      inputsView(cases, number),
      h("div", { class: "answers" }, places.map((place) => this.column(place))));
    this.drawLabels();
    fillSteps(this.body, this.selection, number);
  }

  column(place) {
    const run = this.cases.runs[place], rows = run.rows[this.number];
    return h("section", {},
      h("h2", {}, runName(run.name, place)),
      rows.length ? rows.map((row, index) => this.trial(place, row, index, rows.length > 1)) : h("p", { class: "card quiet" }, "This case is not in this run."));
  }

  trial(place, row, index, isRepeated) {
    const { cases } = this, run = cases.runs[place], base = cases.runs[0], baseRows = base.rows[this.number];
    const isDiffed = display.showsDiff && place > 0 && baseRows.length > 0 && run.answers[row];
    const scores = cases.metrics.map(({ name }, metric) => {
      const reason = run.scores[metric].reasons[row];
      return [name, [scoreMark(run, metric, row), reason && plain(reason, "reason")]];
    });
    const markAsActive = () => {
      const stop = this.stops().findIndex(([own, ownRow]) => own === place && ownRow === row);
      if (stop >= 0) this.active = stop;
      this.markActive();
    };
    return h("article", { class: "card trial", "data-place": place, "data-row": row, onpointerdown: markAsActive, onfocusin: markAsActive },
      h("div", { class: "marks" },
        isRepeated && h("strong", {}, `Repeat ${new Set(run.rows[this.number].map((own) => run.repeats[own])).size > 1 ? run.repeats[row] : index + 1}`),
        troubleMarks(run, row), kindMark(run, row), h("small", {}, joined(seconds(run.latencies[row]), price(run.costs[row], run.partialCosts[row])))),
      run.errors[row] && plain(run.errors[row], "problem"),
      h("div", { class: "answer" }, isDiffed ? diff(base.answers[baseRows[index] ?? baseRows[0]], run.answers[row]) : answerView(run, place, row)),
      fields(scores), extrasView(run.extras, row), h("div", { class: "label-slot" }), stepsSlot(place, row));
  }

  markActive() {
    const active = settings.served && this.activeCard();
    for (const card of this.body.querySelectorAll(".trial")) card.setAttribute("aria-current", String(card === active));
  }

  drawLabels() {
    for (const card of this.body.querySelectorAll(".trial")) {
      const place = Number(card.dataset.place), row = Number(card.dataset.row), label = this.labels.of(place, row);
      const slot = card.querySelector(".label-slot"), focused = slot.contains(document.activeElement) && document.activeElement;
      if (focused.tagName === "TEXTAREA") continue; // a note that is being written stays as it is
      const choose = (value) => {
        this.labels.set(place, row, value);
        this.drawLabels();
      };
      replace(slot, settings.served ? labelControls(this.labels, place, row, label.value, choose) : [labelMarks(label), label.note && plain(label.note)]);
      if (focused) slot.querySelector(`.${focused.className}`).focus();
    }
    this.markActive();
    this.drawToolbar();
  }

  drawToolbar() {
    const place = this.found.indexOf(this.number), focused = [...this.toolbar.children].indexOf(document.activeElement);
    const isLabelled = (number) => this.stops(number).every((stop) => this.labels.of(...stop).value);
    const done = settings.served && this.found.filter(isLabelled).length;
    const pressed = (isOn) => ({ "aria-pressed": String(isOn) });
    replace(this.toolbar,
      h("a", { class: "button", href: this.listAddress() }, "List", h("kbd", { "aria-hidden": "true" }, "Esc")),
      button("Previous", "k", () => this.move(-1), { disabled: place === 0 }),
      button("Next", "j", () => this.move(1), { disabled: place === this.found.length - 1 }),
      h("span", { class: "position" }, `${count(place + 1)} of ${count(this.found.length)}`),
      button("Raw", "r", () => this.toggle("isRaw"), pressed(display.isRaw)),
      this.cases.runs.length > 1 && button("Diff", "d", () => this.toggle("showsDiff"), pressed(display.showsDiff)),
      settings.served && [
        button("Choose", "x", () => this.choose(), pressed(this.cases.chosen.has(this.number))),
        button("Undo", "u", () => this.undo()),
        progressView(done, this.found.length, `${count(done)} labelled`),
      ]);
    this.toolbar.children[focused]?.focus();
  }
}
