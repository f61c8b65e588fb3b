// The blind queue: answers drawn at random, shown without their run or their score.

import { answerView, extrasView, fillSteps, inputsView, labelControls, progressView, stepsSlot } from "case-parts";
import { button, count, h, notify, replace } from "dom";
import { bindKeys } from "keys";
import { troubleMarks } from "marks";
import { toggleDisplay } from "text";

export async function queueScreen(route, selection) {
  await selection.labels.refresh();
  const [cases, queue] = await Promise.all([selection.cases(), selection.ask("queue")]);
  const view = new QueueView(selection, cases, queue);
  return { title: "Blind queue", build: () => view.build() };
}

class QueueView {
  progress = h("span");
  agreement = h("div", { class: "card agreement", role: "status" });
  warnings = h("div", { class: "warnings", role: "status" });
  body = h("div");
  turn = 0;

  constructor(selection, cases, queue) {
    Object.assign(this, { selection, cases, queue, labels: selection.labels });
  }

  build() {
    const toggleRaw = () => {
      toggleDisplay("isRaw");
      this.draw();
    };
    bindKeys([
      ["p", "Pass, and go on", () => this.label("pass")],
      ["f", "Fail, and go on", () => this.label("fail")],
      ["n", "Write a note, before you label (Enter ends it)", () => this.body.querySelector("textarea")?.focus()],
      ["u", "Undo the last label", () => this.undo()],
      ["r", "Raw or rendered text", toggleRaw],
    ]);
    this.labels.onChange = () => {
      this.drawIfMoved();
      this.refresh();
    };
    this.draw();
    this.drawFigures();
    return h("div", { class: "narrow" },
      h("div", { class: "toolbar" }, h("h1", {}, "Blind queue"), button("Raw", "r", toggleRaw), button("Undo", "u", () => this.undo()), this.progress),
      h("p", { class: "quiet" }, "Answers come in a random order, without their run or score, so that your labels are a fair sample. A label brings up the next answer, so write any note first."),
      this.warnings, this.body, this.agreement);
  }

  /** A label that could not be saved is taken back, and so its answer comes up again. */
  next() {
    return this.queue.upcoming.find((stop) => !this.labels.of(...stop).drawn);
  }

  label(value) {
    if (!this.shown) return;
    this.labels.set(...this.shown, value, true);
    this.changed();
  }

  undo() {
    const undone = this.labels.undo({ drawn: true });
    if (!undone) return;
    this.queue.upcoming.unshift([undone.run, undone.row]);
    this.changed();
  }

  changed() {
    this.draw();
    scrollTo(0, 0);
    this.refresh();
  }

  async refresh() {
    const turn = ++this.turn;
    try {
      await this.labels.settled();
      if (turn !== this.turn) return;
      const queue = await this.selection.ask("queue");
      if (turn !== this.turn) return; // the user has moved on, and a later answer will come
      this.queue = queue;
      this.drawIfMoved();
      this.drawFigures();
    } catch (error) {
      notify(error.message, { isError: true });
    }
  }

  drawFigures() {
    const { labelled, size, lines, warnings } = this.queue;
    replace(this.warnings, warnings.map((text) => h("p", { class: "card conclusion warning" }, text)));
    replace(this.progress, progressView(labelled, size, `${count(labelled)} of ${count(size)} labelled`));
    replace(this.agreement, lines.map((line) => h("p", {}, line)));
  }

  drawIfMoved() {
    if (String(this.next()) !== String(this.shown)) this.draw();
  }

  draw() {
    const stop = (this.shown = this.next());
    if (!stop) return replace(this.body, h("p", { class: "card" }, "There is no answer left to label."));
    const [place, row] = stop, run = this.cases.runs[place], number = run.cases[row], { verdicts } = this.cases;
    const focused = this.body.querySelector(".label-controls button:focus")?.className;
    replace(this.body,
      inputsView(this.cases, number, verdicts),
      verdicts.length > 0 && h("p", { class: "quiet" }, `Hidden, since they may be scores: ${verdicts.join(", ")}.`),
      h("article", { class: "card trial", "aria-current": "true", "aria-label": "The answer" },
        h("div", { class: "marks" }, h("strong", {}, "The answer"), troubleMarks(run, row).slice(1)),
        h("div", { class: "answer" }, answerView(run, place, row)),
        extrasView(run.extras.filter(([name]) => run.passages.includes(name)), row),
        stepsSlot(place, row),
        labelControls(this.labels, place, row, "", (value) => this.label(value))));
    if (focused) this.body.querySelector(`.label-controls .${focused}`).focus({ preventScroll: true });
    fillSteps(this.body, this.selection, number, { isBlind: true });
  }
}
