// The screen that lists the runs.

import { fold } from "cases-data";
import { trendChart } from "charts";
import { badge, button, count, h, plural, replace, runColour, table } from "dom";
import { bindKeys, focusNext } from "keys";
import { address, go, remember } from "route";
import { ask, canOpen, settings } from "source";

const variantOf = (run) => [run.model, run.prompt, ...run.settings].filter(Boolean);
const SORT_KEYS = new Map([
  ["Run", (run) => run.name],
  ["Written", (run) => run.age],
  ["Eval", (run) => run.eval],
  ["Settings", (run) => variantOf(run).join(" ")],
  ["Rows", (run) => run.rows],
  ["Per 1,000", (run) => run.cost],
  ["Scores", (run, metric) => run.scores.find((score) => score.metric === metric && score.value !== null)?.merit],
]);
const byName = new Intl.Collator("en", { numeric: true }).compare;

const PART_OF_A_DATE = /\d\d[-:]\d\d/;

/** Keys are texts, numbers, or pairs of numbers. */
function byKey(a, b) {
  if (typeof a === "string") return byName(a, b);
  return Array.isArray(a) ? a[0] - b[0] || a[1] - b[1] : a - b;
}

function sorted(runs, column, isRising, metric) {
  const key = (run) => SORT_KEYS.get(column)(run, metric);
  const known = runs.filter((run) => key(run) != null).sort((a, b) => byKey(key(a), key(b)));
  return [...(isRising ? known : known.reverse()), ...runs.filter((run) => key(run) == null)];
}

/** Whether the run has each word of the query, by the rule of `tastetest list`. */
const matches = (run, query) => fold(query).split(/\s+/).every((word) =>
  fold(run.searched).includes(word) || (PART_OF_A_DATE.test(word) && run.written.includes(word)));

/** `models` are those of all the runs, so that each keeps its colour whatever is searched for. */
function trends(runs, models) {
  const charts = new Map();
  for (const run of runs) {
    for (const score of run.scores.filter((each) => each.value !== null)) {
      const title = [run.eval, score.metric].filter(Boolean).join(": ") + (score.lower_is_better ? " (lower is better)" : "");
      if (!charts.has(title)) charts.set(title, []);
      charts.get(title).push({
        ...score, name: run.name, time: run.time, written: run.written, model: run.model, colour: models.indexOf(run.model),
        series: `${run.model} ${run.datasetHash}`, // a line joins only runs of one model on the same cases
        open: () => canOpen([run.name]) && go(address("verdict", [run.name])),
      });
    }
  }
  const figures = [...charts].map(([title, points]) => trend(title, points)).filter(Boolean);
  return figures.length > 0 && h("section", { class: "trends", tabindex: 0, "aria-label": "Scores over time" }, figures);
}

function trend(title, all) {
  const points = all.filter((point) => !point.isPartial), leftOut = all.length - points.length;
  return points.length > 1 && h("figure", { class: "card" },
    h("figcaption", {}, title),
    trendChart(`${title}, over time`, points),
    h("p", { class: "legend" }, [...new Map(points.map((point) => [point.model, point.colour]))].map(([model, colour]) =>
      model && h("span", {}, h("span", { class: `swatch ${runColour(colour)}` }), model))),
    leftOut > 0 && h("p", { class: "legend" }, `Leaves out ${plural(leftOut, "run")} with few cases or many unscored.`));
}

function scoresOf(run) {
  return [
    run.scores.map((score) => h("span", { class: "score" },
      h("span", { class: "quiet" }, score.metric), " ", h("strong", {}, score.text),
      score.unscored > 0 && [" ", badge(`${count(score.unscored)} unscored`, "worse")])),
    run.errors > 0 && badge(plural(run.errors, "error"), "worse"),
    run.fewCases && badge(run.fewCases, "warning"),
    run.stopped && badge(run.stopped, "warning"),
    run.problem && h("span", { class: "problem" }, run.problem),
  ];
}

export async function runsScreen(route) {
  const runs = (await ask("runs")).map((run, age) => ({ ...run, age }));
  const { q = "", sort, rising, metric } = route.params, state = { q, sort: SORT_KEYS.has(sort) ? sort : "Written", rising, metric };
  const names = runs.map((run) => run.name), models = [...new Set(runs.map((run) => run.model))];
  let picked = route.runs.filter((name) => names.includes(name));
  const compare = () => picked.length > 0 && canOpen(picked) && go(address("verdict", picked));
  const tellTabs = () => dispatchEvent(new CustomEvent("ticked", { detail: picked }));
  const results = h("div"), action = h("span");

  function update(changes = {}) {
    remember(address("runs", picked, Object.assign(state, changes)));
    replace(action, settings.served
      ? button(picked.length === 1 ? "Open the run" : `Compare ${picked.length ? plural(picked.length, "run") : "runs"}`, "c", compare, { class: "primary", disabled: !picked.length })
      : settings.selections.filter((some) => some.length > 1).map((some) => h("a", { class: "button primary", href: address("verdict", some) }, `Compare ${some.length === runs.length ? "them" : "the last two"}`)));
  }

  function pick(name, isPicked) {
    picked = names.filter((other) => (other === name ? isPicked : picked.includes(other)));
    update();
    tellTabs();
  }

  function sortBy(column) {
    const isText = ["Run", "Eval", "Settings"].includes(column);
    update({ sort: column, rising: (column === state.sort ? !state.rising : isText) && "1" });
    draw();
    results.querySelector("[aria-sort] button").focus();
  }

  const heading = (column) => h("th", { scope: "col", "aria-sort": column === state.sort && (state.rising ? "ascending" : "descending") },
    button(column, null, () => sortBy(column), { class: "sort" }));

  const row = (run) => h("tr", {},
    settings.served && h("td", { class: "tick" }, h("input", {
      type: "checkbox", "aria-label": `Pick ${run.name}`, checked: picked.includes(run.name), onchange: (event) => pick(run.name, event.target.checked),
    })),
    h("th", { scope: "row" }, canOpen([run.name]) ? h("a", { href: address("verdict", [run.name]) }, run.name) : run.name),
    h("td", { class: "quiet nowrap" }, run.written),
    h("td", {}, run.eval),
    h("td", { class: "settings" }, variantOf(run).map((part) => h("span", { class: "chip" }, part))),
    h("td", { class: "nowrap", "data-unit": "rows" }, count(run.rows)),
    h("td", { class: "nowrap", "data-unit": run.costText && "per 1,000" }, run.costText),
    h("td", { class: "scores" }, scoresOf(run)));

  function sortByMetric(event) {
    update({ metric: event.target.value });
    draw();
    results.querySelector("select").focus();
  }

  const metricChoice = (metrics, chosen) => h("label", { class: "sorted-by" }, "Sorted by",
    h("select", { onchange: sortByMetric }, metrics.map((name) => h("option", { value: name, selected: name === chosen }, name))));

  function draw() {
    const found = runs.filter((run) => matches(run, state.q));
    const metrics = [...new Set(found.toReversed().flatMap((run) => run.scores.map((score) => score.metric)))];
    const metric = metrics.includes(state.metric) ? state.metric : metrics[0];
    const header = [settings.served && h("th", { scope: "col", class: "tick" }, h("span", { class: "unseen" }, "Pick")), [...SORT_KEYS.keys()].map(heading)];
    replace(results, trends(found, models), state.sort === "Scores" && metrics.length > 1 && metricChoice(metrics, metric), found.length
      ? table("Runs", header, sorted(found, state.sort, state.rising, metric).map(row), "list runs")
      : h("p", { class: "card" }, runs.length ? "No run matches." : ["There are no runs here yet. Make one with ", h("code", {}, "uv run python evals.py"), ", then reload."]));
  }

  const search = h("input", { type: "search", value: state.q, "aria-label": "Search the runs", placeholder: "Search names, settings and dates", oninput() {
    update({ q: search.value });
    draw();
  } });
  const links = () => [...results.querySelectorAll("tbody a")];
  return { title: "Runs", build() {
    bindKeys([
      ["/", "Search", () => search.focus()],
      ["j", "Next run", () => focusNext(links(), 1)],
      ["k", "Previous run", () => focusNext(links(), -1)],
      settings.served && ["x", "Pick the run", () => document.activeElement.closest("tr")?.querySelector("input")?.click()],
      settings.served && ["c", "Compare the picked runs, with the oldest as the base", compare],
    ]);
    update();
    if (settings.served && route.runs.length) tellTabs(); // without any that are gone
    draw();
    return [h("div", { class: "toolbar sticks" }, h("h1", {}, plural(runs.length, "run")), search, action), results];
  } };
}
