// The user's labels. A change shows at once and is sent at once; one that the server refuses is taken back.

import { notify } from "dom";

const NO_LABEL = { value: "", note: "", drawn: false };

/** What a new label did that the user could not see. `seen` is what this tab showed, and `was` what the file had. */
function sideEffect(seen, was, now) {
  if (was.value && was.value !== seen.value && was.value !== now.value) {
    return `Another tab had labelled that answer ${was.value}, and your label has replaced it. Undo brings it back.`;
  }
  return was.drawn && !now.drawn && "That label came from the blind queue. Now that it is changed, neither it nor the queue's later labels correct the verdict. Undo, or label the answer again in the blind queue.";
}

export class Labels {
  #selection;
  #byRun = [];
  /** The labels as the server last gave them, without the changes that are on their way. */
  #saved = [];
  #undoable = [];
  /** The notes that the server did not take, by trial. Each goes again with the next change that is made. */
  #unsentNotes = new Map();
  #sending = Promise.resolve();
  #changes = 0;
  unsaved = 0;
  /** Called when labels change for a reason other than the user's last key. */
  onChange = () => {};

  constructor(selection) {
    this.#selection = selection;
    addEventListener("beforeunload", (event) => (this.unsaved || this.#unsentNotes.size) && event.preventDefault());
  }

  of(run, row) {
    const label = this.#byRun[run]?.[row] ?? NO_LABEL, unsent = this.#unsentNotes.get(`${run} ${row}`);
    return unsent ? { ...label, note: unsent.note, isUnsaved: true } : label;
  }

  get changes() {
    return this.#changes;
  }

  /** Resolves once every change so far has been answered. */
  settled() {
    return this.#sending;
  }

  /** Take in what other tabs have saved. */
  async refresh() {
    await this.#sending;
    const changes = this.#changes, stored = await this.#selection.ask("labels");
    if (changes !== this.#changes || JSON.stringify(stored) === JSON.stringify(this.#byRun)) return;
    this.#byRun = stored;
    this.#saved = structuredClone(stored);
    this.onChange();
  }

  /** Label a trial `pass` or `fail`, or clear it with "". `drawn` says that the blind queue offered it. */
  set(run, row, value, drawn = false) {
    const step = { run, row, before: this.of(run, row), drawn };
    this.#undoable.push(step);
    this.#save(run, row, { value, drawn }, (was, now) => {
      const warning = sideEffect(step.before, was, now);
      step.before = was;
      if (warning) notify(warning, { isError: true });
    }, () => (this.#undoable = this.#undoable.filter((each) => each !== step)));
  }

  /** `was` is the note that was edited, by which the server keeps what another tab has added. */
  setNote(run, row, was, note) {
    this.#save(run, row, { note, note_was: was });
  }

  /** Take back the last label, and give its { run, row }. The queue can take back only its own. */
  undo({ drawn = false } = {}) {
    if (!this.#undoable.length || (drawn && !this.#undoable.at(-1).drawn)) return notify("There is no label to undo.");
    const last = this.#undoable.pop(), { run, row, before } = last;
    if (last.drawn && before.value) this.#save(run, row, { value: "" }); // or the same label would stay drawn
    this.#save(run, row, { value: before.value, drawn: before.drawn });
    return last;
  }

  // One request at a time, so that the file has the changes in the order in which they were made.
  #save(run, row, change, onSaved = () => {}, onRefused = () => {}) {
    const key = `${run} ${row}`;
    this.#byRun[run][row] = { ...(this.#byRun[run][row] ?? NO_LABEL), ...change };
    this.#changes++;
    this.unsaved++;
    this.#sending = this.#sending.then(async () => {
      const unsent = this.#unsentNotes.get(key), question = { run, row, ...unsent, ...change };
      if (unsent) question.note_was = unsent.note_was;
      try {
        const { was, ...saved } = await this.#selection.ask("label", question);
        this.#saved[run][row] = { ...saved };
        if (this.unsaved === 1) this.#byRun[run][row] = saved;
        if (this.#unsentNotes.delete(key)) this.onChange();
        onSaved(was, saved);
        const [next] = this.#unsentNotes.values();
        if (next) this.#save(next.run, next.row, {});
        else notify("Saved.");
      } catch (error) {
        const { value, drawn } = this.#saved[run][row] ?? NO_LABEL;
        if ("value" in change) Object.assign(this.#byRun[run][row] ??= { ...NO_LABEL }, { value, drawn });
        if ("note" in question) this.#unsentNotes.set(key, { run, row, note: question.note, note_was: question.note_was });
        onRefused();
        notify(`Not saved. ${error.message}`, { isError: true });
        this.onChange();
      } finally {
        this.unsaved--;
      }
    });
  }
}
