// The small marks that say how a trial went, in the list and in the full case.

import { badge } from "dom";
import { isEmpty } from "filter";
import { oddEnding } from "format";

export function scoreMark(run, metric, row, name = "") {
  const { passes, texts } = run.scores[metric], passed = passes[row];
  if (passed === null) return badge(`${name} unscored`.trim(), "warning");
  const saysNoMore = name && ["pass", "fail"].includes(texts[row]);
  return badge(`${passed ? "✓" : "✗"} ${saysNoMore ? name : `${name} ${texts[row]}`.trim()}`, passed ? "better" : "worse");
}

export const troubleMarks = (run, row) => [
  run.errors[row] && badge("error", "error"),
  oddEnding(run.endings[row]) && badge(oddEnding(run.endings[row]), "warning"),
  isEmpty(run, row) && badge("empty answer", "warning"),
];

export const kindMark = (run, row) => run.kinds?.byRow[row] && badge(`model-made: ${run.kinds.byRow[row]}`, "note");

export const labelMarks = ({ value, note, isUnsaved }) =>
  [value && badge(`you: ${value}`, "label"), isUnsaved ? badge("note not saved", "error") : note && badge("note", "label")];
