// The user's labels. A change shows at once and is sent at once; one that the server refuses is taken back.

import { notify } from "dom";

const NO_LABEL = { value: "", note: "", drawn: false };

export class Labels {
  #selection;
  #byRun = [];
  #undoable = [];
  #sending = Promise.resolve();
  #changes = 0;
  unsaved = 0;
  /** Called when labels change for a reason other than the user's last key. */
  onChange = () => {};

  constructor(selection) {
    this.#selection = selection;
    addEventListener("beforeunload", (event) => this.unsaved && event.preventDefault());
  }

  of(run, row) {
    return this.#byRun[run]?.[row] ?? NO_LABEL;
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
    this.onChange();
  }

  /** Label a trial `pass` or `fail`, or clear it with "". `drawn` says that the blind queue offered it. */
  set(run, row, value, drawn = false) {
    this.#undoable.push({ run, row, before: this.of(run, row), drawn });
    this.#save(run, row, { value, drawn });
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
  #save(run, row, change) {
    const before = this.of(run, row);
    this.#byRun[run][row] = { ...before, ...change };
    this.#changes++;
    this.unsaved++;
    this.#sending = this.#sending.then(async () => {
      try {
        const saved = await this.#selection.ask("label", { run, row, ...change });
        if (this.unsaved === 1) this.#byRun[run][row] = saved;
        notify("Saved.");
      } catch (error) {
        if ("value" in change) this.#byRun[run][row] = { ...this.of(run, row), value: before.value, drawn: before.drawn };
        notify(`Not saved. ${error.message}`, { isError: true });
        this.onChange();
      } finally {
        this.unsaved--;
      }
    });
  }
}
