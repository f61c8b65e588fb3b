// What the full case and the blind queue both show.

import { badge, button, h, notify, replace } from "dom";
import { isEmpty } from "filter";
import { fileView, stepsView } from "steps";
import { cell, display, rendered } from "text";

export const fields = (pairs) => pairs.length > 0 && h("dl", {}, pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

export function inputsView(cases, number, hidden = []) {
  const filled = cases.inputs.filter(([name, cells]) => cells[number] && !hidden.includes(name));
  return h("section", { class: "card inputs", "aria-label": "Inputs" },
    fields(filled.map(([name, cells]) => [name, cell(cells[number])])), h("div", { class: "files" }));
}

/** The answer as it was written, until `fillSteps` brings its Markdown. */
export function answerView(run, place, row) {
  if (!run.hasAnswers) return h("p", { class: "quiet" }, "This file has no column of answers.");
  if (isEmpty(run, row)) return h("p", { class: "quiet" }, "The answer is empty.");
  return run.answers[row] && h("div", { class: "answer-slot", "data-place": place, "data-row": row }, rendered(run.answers[row]));
}

export const extrasView = (extras, row) =>
  fields(extras.filter(([, cells]) => cells[row]).map(([name, cells]) => [name, cell(cells[row])]));

export const stepsSlot = (place, row) => h("div", { class: "steps-slot", "data-place": place, "data-row": row });

/** Put the case's images, Markdown and calls into `container`, once they have come. */
export async function fillSteps(container, selection, number, options) {
  const slots = [...container.querySelectorAll(".steps-slot")], files = container.querySelector(".files");
  const answers = [...container.querySelectorAll(".answer-slot")];
  try {
    const [steps, { runs }] = await Promise.all([selection.steps(number), selection.cases()]);
    if (!steps) return replace(files, h("p", { class: "quiet" }, "This file had no room for this case's transcript, images and formatting. `tastetest view` shows them."));
    replace(files, steps.files.map((file) => fileView(file, steps.text)));
    for (const slot of answers) {
      const { place, row } = slot.dataset, tree = steps.markdown[place][row];
      if (tree && !display.isRaw) replace(slot, rendered(runs[place].answers[row], tree));
    }
    for (const slot of slots) replace(slot, stepsView(steps.trials[slot.dataset.place][slot.dataset.row], steps.text, options));
  } catch (error) {
    notify(error.message, { isError: true });
  }
}

const TYPING_PAUSE_MS = 300;

/** Pass, fail and a note for one trial. `shown` is the label to show as chosen, and `choose` takes a new one. */
export function labelControls(labels, place, row, shown, choose) {
  let timer, saved = labels.of(place, row).note;
  function save() {
    clearTimeout(timer);
    if (note.value !== saved) labels.setNote(place, row, saved, note.value);
    saved = note.value;
  }
  const note = h("textarea", {
    rows: 1, dir: "auto", maxlength: 10_000, "aria-label": "Your note", placeholder: "A note (n)", onblur: save,
    oninput() {
      clearTimeout(timer);
      timer = setTimeout(save, TYPING_PAUSE_MS);
    },
    onkeydown(event) {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      note.blur();
    },
  }, saved);
  // The second click of a double click, or an Enter that is held down, would label the next answer unread.
  const choice = (text, value) => button(text, value[0], (event) => event.detail < 2 && choose(shown === value ? "" : value), {
    class: value, "aria-pressed": String(shown === value), onkeydown: (event) => event.repeat && event.key === "Enter" && event.preventDefault(),
  });
  return h("div", { class: "label-controls" }, choice("Pass", "pass"), choice("Fail", "fail"), note, labels.of(place, row).isUnsaved && badge("note not saved", "error"));
}

export const progressView = (done, total, text) =>
  h("span", { class: "progress" }, h("progress", { value: done, max: total || 1, "aria-label": "Labelled" }), text);
