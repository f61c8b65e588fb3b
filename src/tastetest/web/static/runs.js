// The screen that lists the runs.

import { fold, searchFor } from "cases-data";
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
  ["Scores", (run) => run.scores[0]?.value == null ? null : run.scores[0].value * (run.scores[0].lower_is_better ? -1 : 1)],
]);
const byName = new Intl.Collator("en", { numeric: true }).compare;

function sorted(runs, column, isRising) {
  const key = SORT_KEYS.get(column), known = runs.filter((run) => key(run) != null);
  known.sort((a, b) => (isRising ? 1 : -1) * (typeof key(a) === "string" ? byName(key(a), key(b)) : key(a) - key(b)));
  return [...known, ...runs.filter((run) => key(run) == null)];
}

function trends(runs) {
  const charts = new Map(), models = [...new Set(runs.map((run) => run.model))];
  for (const run of runs) {
    for (const score of run.scores.filter((each) => each.value !== null)) {
      const title = [run.eval, score.metric].filter(Boolean).join(": ") + (score.lower_is_better ? " (lower is better)" : "");
      if (!charts.has(title)) charts.set(title, []);
      charts.get(title).push({
        ...score, name: run.name, written: run.written, model: run.model, colour: models.indexOf(run.model),
        series: `${run.model} ${run.datasetHash}`, // a line joins only runs of one model on the same cases
        open: () => canOpen([run.name]) && go(address("verdict", [run.name])),
      });
    }
  }
  const figures = [...charts].filter(([, points]) => points.length > 1).map(([title, points]) =>
    h("figure", { class: "card" },
      h("figcaption", {}, title),
      trendChart(`${title}, over time`, points),
      h("p", { class: "legend" }, [...new Map(points.map((point) => [point.model, point.colour]))].map(([model, colour]) =>
        model && h("span", {}, h("span", { class: `swatch ${runColour(colour)}` }), model)))));
  return figures.length > 0 && h("section", { class: "trends", tabindex: 0, "aria-label": "Scores over time" }, figures);
}

function scoresOf(run) {
  return [
    run.scores.map((score) => h("span", { class: "score" },
      h("span", { class: "quiet" }, score.metric), " ", h("strong", {}, score.text),
      score.unscored > 0 && [" ", badge(`${count(score.unscored)} unscored`, "worse")])),
    run.errors > 0 && badge(plural(run.errors, "error"), "worse"),
    run.stopped && badge(run.stopped, "warning"),
    run.problem && h("span", { class: "problem" }, run.problem),
  ];
}

export async function runsScreen(route) {
  const runs = (await ask("runs")).map((run, age) => ({ ...run, age }));
  const state = { q: route.params.q ?? "", sort: SORT_KEYS.has(route.params.sort) ? route.params.sort : "Written", rising: route.params.rising };
  const picked = new Set(route.runs.filter((name) => runs.some((run) => run.name === name)));
  const inOrder = () => runs.map((run) => run.name).filter((name) => picked.has(name));
  const compare = () => picked.size > 0 && canOpen(inOrder()) && go(address("verdict", inOrder()));
  const results = h("div"), action = h("span");

  function update(changes = {}) {
    remember(address("runs", [...picked], Object.assign(state, changes)));
    replace(action, settings.served
      ? button(picked.size === 1 ? "Open the run" : `Compare ${picked.size ? plural(picked.size, "run") : "runs"}`, "c", compare, { class: "primary", disabled: !picked.size })
      : settings.selections.filter((names) => names.length > 1).map((names) => h("a", { class: "button primary", href: address("verdict", names) }, `Compare ${names.length === runs.length ? "them" : names.join(" and ")}`)));
  }

  function pick(name, isPicked) {
    if (isPicked) picked.add(name);
    else picked.delete(name);
    update();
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
      type: "checkbox", "aria-label": `Pick ${run.name}`, checked: picked.has(run.name), onchange: (event) => pick(run.name, event.target.checked),
    })),
    h("th", { scope: "row" }, canOpen([run.name]) ? h("a", { href: address("verdict", [run.name]) }, run.name) : run.name),
    h("td", { class: "quiet nowrap" }, run.written),
    h("td", {}, run.eval),
    h("td", { class: "settings" }, variantOf(run).map((part) => h("span", { class: "chip" }, part))),
    h("td", { class: "nowrap", "data-unit": "rows" }, count(run.rows)),
    h("td", { class: "nowrap", "data-unit": run.costText && "per 1,000" }, run.costText),
    h("td", { class: "scores" }, scoresOf(run)));

  function draw() {
    const holds = searchFor(state.q);
    const found = runs.filter((run) => holds(fold([run.name, run.eval, run.dataset, run.written, ...variantOf(run)].join(" "))));
    const header = [settings.served && h("span", { class: "unseen" }, "Pick"), [...SORT_KEYS.keys()].map(heading)];
    replace(results, trends(found), found.length
      ? table("Runs", header, sorted(found, state.sort, state.rising).map(row), "list runs")
      : h("p", { class: "card" }, runs.length ? "No run matches." : ["There are no runs here yet. Make one with ", h("code", {}, "uv run python evals.py"), ", then reload."]));
  }

  const search = h("input", { type: "search", value: state.q, "aria-label": "Search the runs", placeholder: "Search names, models and settings", oninput() {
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
    draw();
    return [h("div", { class: "toolbar sticks" }, h("h1", {}, plural(runs.length, "run")), search, action), results];
  } };
}
