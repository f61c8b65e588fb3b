// The first screen of a run or a comparison: the conclusion, and then the figures behind it.

import { priceChart, whisker } from "charts";
import { diff } from "diff";
import { badge, breakable, count, folded, h, plural, runMark, runName, table } from "dom";
import { joined } from "format";
import { bindKeys } from "keys";
import { address, go } from "route";
import { settings } from "source";
import { plain } from "text";

const UNFOLDED = 8;
// Only the start of a long conclusion is bold: up to the first full stop after 50 characters.
const FIRST_SENTENCES = /^(.{50,}?\. |.*)(.*)$/s;

export async function verdictScreen(route, selection) {
  const data = await selection.currentVerdict(), view = new Verdict(data, selection.runs), isCompared = selection.runs.length > 1;
  return { title: view.names.join(" against "), build() {
    bindKeys([["c", "Read the cases", () => go(address("cases", selection.runs))]]);
    setTimeout(() => selection.cases().catch(() => {})); // they are likely to be wanted next, and will say what failed
    return [
      view.conclusion(),
      view.ranking(),
      isCompared && h("div", { class: "columns" }, view.differences(), view.price()),
      data.metrics.length > 0 && h("section", {}, h("h2", {}, "Scores"), data.metrics.map((metric) => view.scores(metric))),
      data.metrics.map((metric) => view.groups(metric)),
      view.classes(),
      !isCompared && view.differences(),
    ];
  } };
}

class Verdict {
  /** An address names the runs by their `files`. All else uses their short `names`. */
  constructor(data, files) {
    this.data = data;
    this.files = files;
    this.names = data.runs.map((run) => run.name);
    this.runNames = () => this.names.map(runName);
  }

  link(filters, ...text) {
    return h("a", { href: address("cases", this.files, filters) }, text);
  }

  conclusion() {
    const { claims: [lead, ...others], gate, runs, cases, warnings } = this.data;
    const [, headline, rest] = lead.text.match(FIRST_SENTENCES);
    const seeCases = (claim) => this.link(claim.cases, `See the ${["cut-off", "doubtful"].includes(claim.cases.show) ? "cases" : claim.cases.show || "cases"}`);
    return h("section", { class: `card conclusion ${lead.tone}`, "aria-label": "Verdict" },
      h("p", { class: "quiet" }, joined(runs[0].eval, runs.length > 1 ? plural(runs.length, "run") : runs[0].name, plural(cases, "case"))),
      gate && h("div", { class: `gate ${gate.length ? "worse" : "better"}` },
        h("strong", {}, gate.length ? "The gate failed." : "The gate passed."), gate.map((reason) => h("p", {}, reason))),
      h("h1", {}, headline, rest && h("span", { class: "rest" }, rest)),
      h("ul", { class: "claims" }, warnings.map((text) => h("li", { class: "warning" }, text)), others.map((claim) => h("li", { class: claim.tone }, claim.text, " ", seeCases(claim)))),
      h("p", { class: "actions" }, seeCases(lead), Object.values(lead.cases).some(Boolean) && this.link({}, `All ${plural(cases, "case")}`)));
  }

  ranking() {
    if (!this.data.table) return null;
    const { header: [, ...header], rows, runs } = this.data.table;
    const cell = (text) => {
      const [, figure, said, tone] = text.match(/^(.*?) ?((better|worse).*)?$/s);
      return h("td", {}, h("span", { class: "nowrap" }, figure), said && [" ", badge(said, tone)]);
    };
    return h("section", {},
      h("h2", {}, "Every metric, cost and latency"),
      h("div", { class: "card" },
        table("Ranking", ["run", header.map(breakable)], rows.map(([name, ...cells], row) => h("tr", {},
          h("th", { scope: "row" }, h("span", { class: "run-name" }, runMark(runs[row]), h("bdi", {}, name))), cells.map(cell))), "ranking"),
        h("p", { class: "quiet" }, `Ranked on ${this.data.metrics[0].name}. Each verdict is against the base, ${this.names[0]}.`)));
  }

  scores(metric) {
    const isCompared = this.names.length > 1, notes = metric.runs.flatMap((run) => run.notes);
    const rows = metric.runs.map((run, place) => {
      const filters = { in: this.names[place], metric: metric.column }, { change, margin } = run;
      return h("div", { class: "score-row" },
        h("div", {}, runName(this.names[place], place)),
        h("div", { class: "figure" }, this.link({ ...filters, show: "failures" }, h("strong", {}, run.text)), h("small", {}, run.intervalText)),
        whisker(run, metric.axis, place),
        h("div", { class: "change" },
          change && [
            badge(change.said, change.verdict), h("strong", { title: change.evidence }, change.text),
            h("small", {},
              this.link({ ...filters, show: "gains" }, `${count(change.gains)} gained`), ", ",
              this.link({ ...filters, show: "regressions" }, `${count(change.regressions)} lost`)),
          ],
          isCompared && !change && (place ? badge("no verdict", "warning") : badge("base", "unclear")),
          run.unscored > 0 && h("small", {}, this.link({ ...filters, show: "errors" }, `${count(run.unscored)} unscored`))),
        margin && h("p", { class: `margin ${margin.isShown ? "better" : "warning"}` }, margin.text));
    });
    return h("div", { class: "card" },
      h("h3", {}, metric.name, h("small", {}, joined(metric.byMedian ? "medians" : "with 95% intervals", metric.lowerIsBetter && "lower is better"))),
      rows,
      h("div", { class: "score-row axis", "aria-hidden": "true" }, h("div", {}, h("span", {}, metric.axis.lowText), h("span", {}, metric.axis.highText))),
      metric.caption && h("p", { class: "quiet" }, metric.caption),
      notes.length > 0 && folded(isCompared ? "The tests behind these verdicts" : "More figures", () => notes.map((note) => h("p", {}, note))));
  }

  differences() {
    const { runs, differences, datasetChanges = [] } = this.data, isCompared = runs.length > 1;
    const figures = this.data.table ? [] : [["per 1,000", runs.map((run) => run.cost)], ["latency", runs.map((run) => run.latency)]];
    const own = isCompared ? differences : [["model", [runs[0].model ?? "unknown"]]];
    const columns = [...own, ...figures].filter(([, cells]) => cells.some((cell) => cell !== "unknown"));
    const asBase = (file) => h("a", { href: address("verdict", [file, ...this.files.filter((other) => other !== file)]) }, "Make base");
    const canRebase = settings.served && isCompared;
    const rows = runs.map((run, place) => h("tr", {},
      h("th", { scope: "row", title: this.files[place] }, runName(run.name, place)), columns.map(([, cells]) => h("td", { class: cells[place].length < 25 && "nowrap" }, cells[place])),
      canRebase && h("td", { class: "nowrap screen-only" }, place > 0 && asBase(this.files[place]))));
    const header = ["run", columns.map(([name]) => name), canRebase && h("th", { scope: "col", class: "screen-only" }, h("span", { class: "unseen" }, "Base"))];
    return h("section", { class: "wide" },
      h("h2", {}, isCompared ? "What differs" : "What was run"),
      h("div", { class: "card" }, table("Settings", header, rows, "settings"), datasetChanges.map((line) => h("p", {}, line)), this.prompts()));
  }

  prompts() {
    const prompts = this.data.runs.map((run) => run.prompt), [base] = prompts;
    if (base === null) return null;
    const changed = [...new Set(prompts)].filter((prompt) => prompt !== null && prompt !== base);
    if (!changed.length) return folded(prompts.every((prompt) => prompt) && prompts.length > 1 ? "The prompt is the same in all" : "The prompt", () => plain(base));
    return changed.map((prompt) => [
      h("h3", { class: "prompt-of" }, "The prompt, from ", runName(this.names[0], 0), " to ", this.runNames().filter((_, place) => prompts[place] === prompt)),
      diff(base, prompt, { isBrief: true }),
      prompt.length > 400 && folded("The whole prompt", () => diff(base, prompt)),
    ]);
  }

  price() {
    const { price } = this.data;
    if (!price) return null;
    const unknown = price.points.filter((point) => point.x === null).map((point) => this.names[point.run]);
    const partial = price.points.filter((point) => point.isPartial).map((point) => this.names[point.run]);
    return h("section", {},
      h("h2", {}, `Score against ${price.of.startsWith("cost") ? "cost" : "latency"}`),
      h("div", { class: "card" }, priceChart(price, this.names),
        h("p", { class: "quiet" }, `This is ${price.metric}, on the cases that all the runs have.`,
          price.lowerIsBetter && " Lower is better, so the axis runs downward.", " Top left is best.", " An unscored case counts as the worst score.",
          partial.length > 0 && ` At least this much (→) for: ${partial.join(", ")}.`,
          unknown.length > 0 && ` Not known for: ${unknown.join(", ")}.`)));
  }

  groups(metric) {
    const { groups } = metric, isCompared = this.names.length > 1, { by } = this.data;
    if (!groups.length) return null;
    const moved = groups.filter((group) => group.moved).length;
    const shown = groups.length <= UNFOLDED ? groups.length : Math.min(isCompared ? moved : UNFOLDED, UNFOLDED);
    const cell = (group, { text, scored, change }, place) => {
      const show = { worse: "regressions", better: "gains" }[change?.verdict];
      return h("td", { class: `nowrap ${show ? `moved ${change.verdict}` : ""}`, title: change?.evidence },
        this.link({ in: this.names[place], metric: metric.column, group: group.name, show }, text),
        scored < group.cases && h("small", {}, `(${count(scored)} scored)`),
        change && h("small", {}, change.text),
        show && h("small", { class: "said" }, change.said));
    };
    const tableOf = (some) => table(`${metric.name} by ${by}`, [by, "cases", this.runNames()], some.map((group) => h("tr", {},
      h("th", { scope: "row" }, breakable(group.name)), h("td", {}, count(group.cases)), group.runs.map((run, place) => cell(group, run, place)))), "groups");
    const said = moved ? `${count(moved)} of ${count(groups.length)} moved beyond the noise.` : `None of the ${count(groups.length)} moved beyond the noise.`;
    const fold = (summary, some) => some.length > 0 && folded(summary, () => tableOf(some));
    const rest = groups.slice(Math.max(shown, moved));
    return h("section", {},
      h("h2", {}, `${metric.byMedian ? "Median " : ""}${metric.name} by ${by}`),
      h("div", { class: "card" },
        h("p", { class: "quiet" }, isCompared ? `${said} Each verdict allows for how many were looked at.` : "The weakest first."),
        shown > 0 && tableOf(groups.slice(0, shown)),
        fold(`${count(moved - shown)} more that moved`, groups.slice(shown, moved)),
        fold(`${count(rest.length)} ${isCompared ? "with no clear change" : "more"}`, rest)));
  }

  classes() {
    const confusions = (some, place) => table("Confusions", ["true class", "taken for", "times"], some.map((each) => h("tr", {},
      h("td", {}, breakable(each.true)), h("td", {}, breakable(each.predicted ?? "(no class)")),
      h("td", {}, this.link({ in: this.names[place], confusion: each.name }, count(each.count))))));
    const cards = this.data.classes.map((run, place) => h("div", { class: "card" },
      h("h3", {}, runName(this.names[place], place)),
      run.confusions.length ? confusions(run.confusions.slice(0, 5), place) : h("p", {}, "No answer named a wrong class."),
      run.confusions.length > 5 && folded("More confusions", () => confusions(run.confusions.slice(5), place)),
      folded("Precision and recall of each class", () =>
        table("Classes", run.header, run.rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, breakable(cell)))))))));
    return cards.length > 0 && h("section", {}, h("h2", {}, "The commonest confusions"), h("div", { class: "cards" }, cards));
  }
}
