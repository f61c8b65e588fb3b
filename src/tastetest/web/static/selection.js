// The runs that are open, with their data. Each part is asked for once, when a screen first needs it.

import { Cases } from "cases-data";
import { Labels } from "labels";
import { ask, settings } from "source";

class Selection {
  #cases;
  #labelsSeen = 0;

  constructor(runs, verdict) {
    this.runs = runs;
    this.verdict = verdict;
    this.labels = new Labels(this);
  }

  ask(action, question = {}) {
    return ask(action, { runs: this.runs, version: this.verdict.version, ...question });
  }

  /** New labels may change what the verdict says. */
  async currentVerdict() {
    if (this.#labelsSeen !== this.labels.changes) {
      this.#labelsSeen = this.labels.changes;
      await this.labels.settled();
      this.verdict = { ...(await this.ask("verdict")), version: this.verdict.version };
    }
    return this.verdict;
  }

  async cases() {
    this.#cases ??= Promise.all([this.ask("cases"), this.labels.refresh()]).then(([data]) => new Cases(data, this.runs));
    return this.#cases.catch((error) => {
      this.#cases = null;
      throw error;
    });
  }

  /** One case's images, Markdown and calls, or null where an offline file had no room for them. */
  async steps(number) {
    const { shared, cases } = await this.ask("steps", { case: number });
    const text = (value) => (typeof value === "number" ? shared[value] : value);
    return cases[number] ? { ...cases[number], text } : null;
  }
}

let open = null;

/** Whether the runs' files are as they were. With the server gone, what is already here can still be read. */
async function isCurrent({ runs, verdict }) {
  if (!settings.served) return true;
  const { version } = await ask("version", { runs }).catch(() => verdict);
  return version === verdict.version;
}

export async function select(runs) {
  if (JSON.stringify(open?.runs) === JSON.stringify(runs) && (await isCurrent(open))) return open;
  open = new Selection(runs, await ask("verdict", { runs }));
  return open;
}
