// The screen that lists the cases.

import { saveDataset } from "dataset";
import { direction } from "direction";
import { badge, button, count, h, plural, replace, runMark, runName, table } from "dom";
import { isMove, kindsIn, matching, metricsIn, runsIn, settle, showChoices } from "filter";
import { bindKeys, focusNext } from "keys";
import { kindMark, labelMarks, scoreMark, troubleMarks } from "marks";
import { address, go, markedPlace, markPlace, remember } from "route";
import { settings } from "source";

const PAGE = 50, PRINTED_PAGE = 500;
const SNIPPET_CHARS = 200;
const LABEL_CHOICES = [["", "Any"], ["none", "Not labelled"], ["any", "Labelled"], ["pass", "Pass"], ["fail", "Fail"], ["note", "With a note"]];

export async function casesScreen(route, selection) {
  const list = new CaseList(selection, await selection.cases(), route.params);
  return { title: "Cases", build: () => list.build(), forPrint: (isPrinting) => list.draw(isPrinting), shown: () => list.returnTo(markedPlace() ?? { id: route.params.at }) };
}

class CaseList {
  controls = h("div", { class: "choices" });
  status = h("p", { role: "status", id: "count" });
  actions = h("span", { class: "screen-only chosen" });
  results = h("div");

  constructor(selection, cases, params) {
    this.selection = selection;
    this.cases = cases;
    this.filters = settle(cases, params);
    this.groups = [...new Set(cases.groups)].filter(Boolean).sort();
    this.found = matching(cases, selection.labels, this.filters);
    const place = this.found.indexOf(cases.numberOf.get(params.at));
    this.page = place >= 0 ? Math.floor(place / PAGE) : (parseInt(params.page) || 1) - 1;
  }

  build() {
    const search = h("input", { type: "search", name: "q", value: this.filters.q, placeholder: "Any text", oninput: () => this.change({ q: search.value }, false) });
    const links = () => [...this.results.querySelectorAll("tbody th a")];
    bindKeys([
      ["/", "Search", () => search.focus()],
      ["j", "Next case (Enter opens it)", () => focusNext(links(), 1)],
      ["k", "Previous case", () => focusNext(links(), -1)],
      ["]", "Next page", () => this.turnTo(this.page + 1)],
      ["[", "Previous page", () => this.turnTo(this.page - 1)],
      settings.served && ["x", "Choose the case, for a new dataset", () => document.activeElement.closest("tr")?.querySelector("input")?.click()],
      settings.served && ["s", "Save as a dataset", () => this.save()],
    ]);
    this.selection.labels.onChange = () => this.draw();
    this.drawControls();
    this.draw();
    return [
      h("h1", { class: "unseen" }, "Cases"),
      h("div", { class: "filters", role: "search" }, h("label", { class: "search" }, "Search", search), this.controls),
      h("div", { class: "toolbar" }, this.status, this.actions),
      this.results,
    ];
  }

  change(changes, isStep = true) {
    this.filters = settle(this.cases, { ...this.filters, ...changes });
    this.found = matching(this.cases, this.selection.labels, this.filters);
    this.page = 0;
    remember(address("cases", this.selection.runs, this.filters), { isStep });
    if (isStep) this.drawControls();
    this.draw();
  }

  turnTo(page) {
    if (page < 0 || page * PAGE >= this.found.length) return;
    this.page = page;
    remember(address("cases", this.selection.runs, { ...this.filters, page: page + 1 }), { isStep: true });
    this.draw();
    this.results.querySelector("tbody th a").focus();
    scrollTo(0, 0);
  }

  returnTo({ id, top }) {
    [...this.results.querySelectorAll("tbody th a")].find((link) => link.dataset.id === id)?.focus();
    if (top !== undefined) scrollTo(0, top);
  }

  save() {
    const { chosen } = this.cases;
    saveDataset(this.selection, chosen.size ? [...chosen] : this.found);
  }

  drawControls() {
    const { cases, filters } = this, focused = this.controls.contains(document.activeElement) && document.activeElement.name;
    const named = (items, all) => [!isMove(filters.show) && ["", all], ...items.map(({ name }) => [name, name])].filter(Boolean);
    const select = (title, name, choices) => h("label", {}, title,
      h("select", { name, onchange: (event) => this.change({ [name]: event.target.value }) },
        choices.map(([value, text]) => h("option", { value, selected: value === filters[name] }, text))));
    const groups = [...new Set([...this.groups, filters.group])].filter(Boolean);
    const kinds = [...kindsIn(cases, filters)].map(([name, kind]) => [name, `${name} (${count(kind.cases.size)})`]);
    replace(this.controls,
      select("Show", "show", showChoices(cases, filters)),
      cases.runs.length > 1 && select("Run", "in", named(cases.runs.slice(isMove(filters.show) ? 1 : 0), "Any run")),
      cases.metrics.length > 1 && select("Metric", "metric", named(cases.metrics, "Any metric")),
      groups.length > 0 && select(cases.by[0].toUpperCase() + cases.by.slice(1), "group", [["", "All"], ...groups.map((group) => [group, group])]),
      kinds.length > 0 && select("Kind (model-made)", "kind", [["", "Any"], ...kinds]),
      select("Your label", "label", LABEL_CHOICES),
      filters.confusion && select("Confusion", "confusion", [["", "Any"], [filters.confusion, filters.confusion]]));
    if (focused) this.controls.querySelector(`[name=${focused}]`)?.focus();
  }

  drawActions() {
    const { chosen } = this.cases, size = chosen.size || this.found.length;
    const hidden = chosen.size - this.found.filter((number) => chosen.has(number)).length;
    const showChosen = () => go(address("cases", this.selection.runs, { show: "chosen" }));
    const clear = () => {
      chosen.clear();
      this.change({});
    };
    replace(this.actions, settings.served && [
      hidden > 0 && button(`Show the chosen (${count(hidden)} hidden)`, null, showChosen),
      chosen.size > 0 && button("Clear the ticks", null, clear),
      button(`Save ${chosen.size ? `the ${count(size)} chosen` : `these ${count(size)}`} as a dataset`, "s", () => this.save(), { disabled: !size }),
    ]);
  }

  /** The verdict counts as lost only what has a score, so its figure may be lower than this list's. */
  errorsAmongRegressions() {
    const { cases, filters } = this;
    if (filters.show !== "regressions") return null;
    const broken = new Set(cases.runs[runsIn(cases, filters)[0]].scores[metricsIn(cases, filters)[0]].broken);
    const size = this.found.filter((number) => broken.has(number)).length;
    return size > 0 && `, counting ${count(size)} that passed there and now ${size === 1 ? "has" : "have"} an error`;
  }

  draw(isPrinting = false) {
    const { cases, filters, found } = this, pages = Math.ceil(found.length / PAGE);
    this.page = Math.max(0, Math.min(this.page, pages - 1));
    const start = this.page * PAGE, shown = found.slice(start, start + (isPrinting ? PRINTED_PAGE : PAGE));
    const places = isMove(filters.show) ? [0, ...runsIn(cases, filters)] : runsIn(cases, filters);
    const moved = isMove(filters.show) && `: ${filters.in} is ${filters.show === "gains" ? "better" : "worse"} than ${cases.runs[0].name} on ${filters.metric}`;
    replace(this.status, h("strong", {}, `${count(found.length)} of ${plural(cases.size, "case")}`), moved, this.errorsAmongRegressions(), !filters.show && cases.metrics.length > 0 && `, ${cases.runs.length > 1 ? "regressions" : "failures"} first`);
    this.drawActions();
    const header = [settings.served && h("th", { class: "tick" }, h("span", { class: "unseen" }, "Choose")), h("th", { class: "question" }, "Case"), places.map((place) => runName(cases.runs[place].name, place))];
    const kind = filters.kind && kindsIn(cases, filters).get(filters.kind);
    replace(this.results,
      kind && h("p", { class: "card" }, h("bdi", {}, kind.description), " ", h("small", {}, `Model-made: ${kind.model} named this kind and sorted the failures.`)),
      filters.show === "doubtful" && h("p", { class: "card" }, cases.doubtful.advice),
      found.length ? table("Cases", header, shown.map((number) => this.row(number, places, isPrinting)), "list cases") : h("p", { class: "card" }, "No case matches."),
      pages > 1 && h("nav", { class: "toolbar pages", "aria-label": "Pages" },
        button("Previous", "[", () => this.turnTo(this.page - 1), { disabled: this.page === 0 }),
        `${count(start + 1)} to ${count(start + shown.length)} of ${count(found.length)}`,
        button("Next", "]", () => this.turnTo(this.page + 1), { disabled: this.page === pages - 1 })));
  }

  row(number, places, isPrinting) {
    const { cases, selection } = this, id = cases.ids[number];
    const snippet = (text, className = "") =>
      h("div", { class: `snippet ${className}`, dir: direction(text) }, isPrinting ? text : text.slice(0, SNIPPET_CHARS));
    const choose = () => {
      cases.chosen.toggle(number);
      this.drawControls();
      this.drawActions();
    };
    return h("tr", {},
      settings.served && h("td", { class: "tick" },
        h("input", { type: "checkbox", "aria-label": `Choose case ${id}`, checked: cases.chosen.has(number), onchange: choose })),
      h("th", { scope: "row" },
        h("a", { href: address("case", selection.runs, { ...this.filters, id }), "data-id": id, onclick: () => markPlace(id) }, snippet(cases.title(number))),
        h("small", {}, cases.hasIds && h("bdi", {}, /^\d+$/.test(id) ? `#${id}` : id), cases.groups[number] && h("bdi", { class: "chip" }, cases.groups[number]),
          this.filters.show === "doubtful" && h("bdi", {}, `expected: ${cases.expected(number).slice(0, SNIPPET_CHARS)}`))),
      places.map((place) => {
        const run = cases.runs[place], rows = run.rows[number];
        if (!rows.length) return h("td", {}, runMark(place), badge("not in this run", "unclear"));
        const metrics = metricsIn(cases, this.filters);
        const worst = rows.find((row) => run.errors[row] || metrics.some((metric) => !run.scores[metric].passes[row])) ?? rows[0];
        return h("td", {}, places.length > 1 && runMark(place),
          h("div", { class: "marks" }, rows.map((row, index) =>
            h("span", { class: "repeat" }, rows.length > 1 && h("small", {}, `${index + 1}.`), this.marks(place, row, metrics)))),
          run.errors[worst] && snippet(run.errors[worst], "problem"),
          (isPrinting ? rows : [worst]).map((row) => snippet(run.answers[row], "quiet")));
      }));
  }

  /** With several metrics, only those that failed are named. */
  marks(place, row, metrics) {
    const run = this.cases.runs[place], failed = metrics.filter((metric) => !run.scores[metric].passes[row]);
    const named = (metric) => scoreMark(run, metric, row, metrics.length > 1 ? this.cases.metrics[metric].name : "");
    const hasNoScore = run.errors[row] && metrics.every((metric) => run.scores[metric].passes[row] === null);
    return [
      !hasNoScore && (metrics.length > 1 && !failed.length ? badge(`✓ all ${metrics.length}`, "better") : (failed.length ? failed : metrics).map(named)),
      troubleMarks(run, row),
      kindMark(run, row),
      labelMarks(this.selection.labels.of(place, row)),
    ];
  }
}
