// Which cases a set of filters leaves, and in what order.

import { fold, searchFor } from "cases-data";
import { oddEnding } from "format";

export const FILTERS = ["show", "in", "metric", "group", "label", "q", "confusion", "kind"];
export const isMove = (show) => show === "regressions" || show === "gains";

/** The filters in `params` that fit these runs. Regressions and gains are always one candidate's, on one metric. */
export function settle(cases, params) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, params[name] ?? ""]));
  const names = cases.runs.map((run) => run.name);
  if (!names.includes(filters.in)) filters.in = "";
  if (!cases.metrics.some((metric) => metric.name === filters.metric)) filters.metric = "";
  if (!showChoices(cases, filters).some(([value]) => value === filters.show)) filters.show = "";
  if (isMove(filters.show)) {
    if (names.indexOf(filters.in) < 1) filters.in = names[1];
    filters.metric ||= cases.metrics[0].name;
  }
  if (!kindsIn(cases, filters).has(filters.kind)) filters.kind = "";
  return filters;
}

export function showChoices(cases, filters) {
  const hasScores = cases.metrics.length > 0, isCompared = hasScores && cases.runs.length > 1;
  const hasRepeats = cases.runs.some((run) => run.rows.some((rows) => rows.length > 1));
  const hasPassMark = metricsIn(cases, filters).some((place) => cases.metrics[place].hasPassMark);
  return [
    ["", "All cases"],
    isCompared && ["regressions", "Regressions"],
    isCompared && ["gains", "Gains"],
    hasScores && ["failures", hasPassMark ? "Failures" : "Low scores"],
    ["errors", "Errors"],
    ["cut-off", "Cut off"],
    ["empty", "Empty or refused"],
    hasScores && hasRepeats && ["flaky", "Flaky"],
    cases.doubtful && ["doubtful", "Doubtful expected answers"],
    cases.chosen.size > 0 && ["chosen", "Chosen"],
  ].filter(Boolean);
}

const placesOf = (items, name) => [...items.keys()].filter((place) => !name || items[place].name === name);
export const runsIn = (cases, filters) => placesOf(cases.runs, filters.in);
export const metricsIn = (cases, filters) => placesOf(cases.metrics, filters.metric);

/** The kinds of failure that `explain` found in these runs, by name, each with its cases and who described it how. */
export function kindsIn(cases, filters) {
  const found = new Map();
  for (const run of runsIn(cases, filters).map((place) => cases.runs[place]).filter((each) => each.kinds)) {
    for (const [name, description] of run.kinds.descriptions) {
      if (!found.has(name)) found.set(name, { description, model: run.kinds.model, cases: new Set() });
    }
    for (const [row, name] of Object.entries(run.kinds.byRow)) found.get(name)?.cases.add(run.cases[row]);
  }
  return found;
}

/** The cases of one kind, the worst first where they have an order. */
function ofKind(cases, filters, kind) {
  const runs = runsIn(cases, filters).map((place) => cases.runs[place]), metrics = metricsIn(cases, filters);
  const where = (test) => runs.flatMap((run) => run.cases.filter((_, row) => test(run, row)));
  switch (kind) {
    case "errors":
      return where((run, row) => run.errors[row] || metrics.some((place) => run.scores[place].passes[row] === null));
    case "cut-off":
      return where((run, row) => ["length", "max_steps"].includes(run.endings[row]));
    case "empty":
      return where((run, row) => isEmpty(run, row) || oddEnding(run.endings[row]) === "refused");
    case "doubtful":
      return cases.doubtful.cases;
    case "chosen":
      return [...cases.chosen];
    default:
      return metrics.flatMap((place) => runs.flatMap((run) => run.scores[place][kind]));
  }
}

export const isEmpty = (run, row) => run.hasAnswers && !run.errors[row] && !/\S/.test(run.answers[row]);

function ordered(cases, filters) {
  if (filters.show) return new Set(ofKind(cases, filters, filters.show));
  const first = ["regressions", "errors", "failures"].flatMap((kind) => ofKind(cases, filters, kind));
  return new Set(first.concat(runsIn(cases, filters).flatMap((place) => cases.runs[place].cases)));
}

const LABEL_TESTS = new Map([
  ["pass", (label) => label.value === "pass"],
  ["fail", (label) => label.value === "fail"],
  ["any", (label) => label.value],
  ["none", (label) => !label.value],
  ["note", (label) => label.note],
]);

/** The numbers of the cases that pass every filter. */
export function matching(cases, labels, filters) {
  const places = runsIn(cases, filters);
  const someLabel = (number, test) =>
    places.some((place) => cases.runs[place].rows[number].some((row) => test(labels.of(place, row))));
  let found = [...ordered(cases, filters)];
  if (filters.group) found = found.filter((number) => cases.groups[number] === filters.group);
  if (filters.confusion) {
    const confused = new Set(places.flatMap((place) => new Map(cases.runs[place].confusions).get(filters.confusion) ?? []));
    found = found.filter((number) => confused.has(number));
  }
  if (filters.kind) {
    const ofThatKind = kindsIn(cases, filters).get(filters.kind).cases;
    found = found.filter((number) => ofThatKind.has(number));
  }
  if (LABEL_TESTS.has(filters.label)) found = found.filter((number) => someLabel(number, LABEL_TESTS.get(filters.label)));
  if (filters.q.trim()) {
    const holds = searchFor(filters.q), parts = [0, ...places.map((place) => place + 1)];
    found = found.filter((number) =>
      parts.some((part) => holds(cases.texts(number)[part])) || someLabel(number, ({ note }) => note && holds(fold(note))));
  }
  return found;
}
