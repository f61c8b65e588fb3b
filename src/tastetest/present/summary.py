"""One run in a few lines."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from statistics import fmean

from ..analysis.classes import ClassBoard, find_classes
from ..analysis.pairing import PairedRun, group_column, groups_of, pair, questions_of, recorded_clusters
from ..analysis.scoreboard import Scoreboard, may_have_stopped, stopping_flag
from ..analysis.usage import models_cost
from ..core.errors import UsageError, listed, shorten
from ..core.run import Run
from ..scoring.parsing import json_objects
from .blocks import MOST_GROUPS, Block, Grid, Heading, case_label, plural, price_text
from .classes import describe_classes
from .figures import score_text
from .race_mark import race_mark
from .scores import metric_lines, unit_text
from .spending import describe_hosts, describe_usage, usage_notes

_FAILURES_SHOWN = 3
_NOTES_SHOWN = 4
_ENDINGS = {"refusal": "refused", "length": "cut off", "max_steps": "out of steps"}


def summarise(run: Run) -> list[Block]:
    """Each metric's mean, overall and by category, what the run took, and a few of its failures."""
    (paired,) = pair([run])
    blocks: list[Block] = [Heading(run.name)]
    errors_lead = 2 * sum(bool(trial.error) for trial in run.trials) >= len(run.trials)
    if errors_lead:
        blocks += _errors(run)
    scoreboards, clusters = [], recorded_clusters(paired)
    columns, classifier = find_classes([run]), None
    for metric in run.metrics:
        try:
            scoreboards.append(Scoreboard(metric, [paired], cluster_of=clusters.of))
            blocks += metric_lines(scoreboards[-1])
            if columns and metric == columns.accuracy:
                classifier = ClassBoard(columns, [paired], clusters.of)
                blocks += metric_lines(classifier)
        except UsageError as question:  # the labels are there, but not which of them is good
            counts = Counter(label or "unscored" for label in run.texts(metric)).most_common()
            blocks += [f"{metric}: {listed(f'{label} {count}' for label, count in counts)}", str(question)]
    if clusters.column:
        blocks.append(unit_text(clusters.column, len(set(clusters.of.values())), len(clusters.of)))
    blocks += _grading(run)
    by_group = scoreboards
    if classifier and classifier.overall(classifier.runs[0]):
        blocks += describe_classes(classifier, classifier.runs[0])
        if group_column(run) == run.find(classifier.columns.truth):  # then a category's accuracy is its recall
            by_group = [each for each in scoreboards if each.metric != classifier.columns.accuracy]
    if by_group:
        blocks += _by_group(paired, by_group)
    blocks += describe_usage(run)
    if race := run.record.race:
        left = f", with {plural(run.record.cases_not_run, 'case')} not run" if run.record.cases_not_run else ""
        blocks.append(f"In its race: {race_mark(race)}{left}.")
    blocks += _warnings(paired)
    if not errors_lead:
        blocks += _errors(run)
    if scoreboards:
        blocks += _weakest(scoreboards[0])
    if run.path:
        blocks.append(f"Saved: {run.path}")
    return blocks


def summarise_many(runs: Sequence[Run]) -> list[Block]:
    """What a comparison of these runs will not say. A note that several share is given once."""
    names_of = defaultdict(list)
    for run in runs:
        for note in (*_errors(run), *_warnings(pair([run])[0]), *_grading(run), *usage_notes(run)):
            names_of[note].append(run.name)
    notes = [note if len(own) == len(runs) else f"{listed(own, 2)}: {note}" for note, own in names_of.items()]
    if len(notes) > _NOTES_SHOWN + 1:
        notes[_NOTES_SHOWN:] = [f"{len(notes) - _NOTES_SHOWN} more notes; `tastetest view` shows each run."]
    notes += describe_hosts(runs)
    uses = [use for run in runs for use in run.record.models]
    cost, unpriced = models_cost(uses), sum(use.unpriced for use in uses)
    price = ""
    if cost.usd:
        price = f", cost {price_text(cost)}"
    elif unpriced:
        price = f", {plural(unpriced, 'call')} with no price"
    shared_start = commonprefix([str(run.path) for run in runs])  # noqa: RUF071 (a pattern, and not a folder)
    saved = [f"Saved: {shared_start}*.csv"]
    return [Heading(f"{len(runs)} runs, {plural(sum(len(run.trials) for run in runs), 'row')}{price}"), *notes, *saved]


def _grading(run: Run) -> Iterator[str]:
    for metric, record in run.record.metrics.items():
        if record.unreadable:
            count = "counts" if record.unreadable == 1 else "count"
            yield f"{plural(record.unreadable, 'answer')} could not be read by {metric}, and {count} as wrong."
        if record.judge_saw:
            has_reference = any(item.startswith("the reference") for item in record.judge_saw)
            lack = "" if has_reference else " It saw no reference answer."
            yield f"The judge of {metric} saw: {', '.join(record.judge_saw)}.{lack}"


def _by_group(paired: PairedRun, scoreboards: Sequence[Scoreboard]) -> Iterator[Block]:
    by = group_column(paired.run)
    if by is None:
        return
    members = defaultdict(list)
    for key, group in groups_of(paired.run, paired.keys, by).items():
        members[group].append(key)
    by_case = {scoreboard: scoreboard.runs[0].by_case() for scoreboard in scoreboards}

    def scores(scoreboard: Scoreboard, group: str) -> list[float]:
        return [by_case[scoreboard][key] for key in members[group] if key in by_case[scoreboard]]

    def cell(scoreboard: Scoreboard, group: str) -> str:
        own = scores(scoreboard, group)
        mean = score_text(scoreboard, fmean(own) if own else None)
        return f"{mean} ({len(own)} scored)" if len(own) < len(members[group]) else mean

    groups, first = list(members), scoreboards[0]
    if len(groups) > MOST_GROUPS:
        groups.sort(key=lambda group: fmean(scores(first, group) or [0.0]), reverse=_is_lower_better(first))
    rows = [
        [group, str(len(members[group])), *(cell(scoreboard, group) for scoreboard in scoreboards)]
        for group in groups[:MOST_GROUPS]
    ]
    yield Grid([by, "cases", *(scoreboard.metric for scoreboard in scoreboards)], rows)
    if len(groups) > MOST_GROUPS:
        yield f"These are the weakest {MOST_GROUPS} of {len(groups)}."


def _warnings(paired: PairedRun) -> Iterator[str]:
    run = paired.run
    outputs = [trial.output for trial in run.trials if trial.output.finish_reason and not trial.output.crashed]
    endings = Counter(output.finish_reason for output in outputs)
    if odd := [f"{count} {_ENDINGS.get(end, end)}" for end, count in endings.items() if end != "stop"]:
        yield f"Replies scored as they are: {', '.join(odd)}."
    if (left := run.record.cases_not_run) and not run.record.race:
        yield f"Stopped early, once decided: {plural(left, 'case')} not run."
    elif may_have_stopped(run) and not run.record.race:
        yield f"These answers come from a run under {stopping_flag([run])}, which may have stopped early."
    if sample := run.record.settings.get("sample"):
        yield f"These cases are a sample of the dataset (--sample {sample})."
    answers = [output.text for output in outputs]
    if len(answers) >= 3 and len(set(paired.keys)) >= 3 and (constant := _constant(answers)) is not None:
        yield f"The model gave one constant answer ({shorten(constant) or 'empty'}), so the score says little about it."


def _constant(answers: Sequence[str]) -> str | None:
    """The text that every answer is, or the JSON fields that never change while only the reasons do."""
    if all(answer.strip() == answers[0].strip() for answer in answers):
        return answers[0]

    def verdict(answer: str) -> dict[str, object]:
        fields = (json_objects(answer) or [{}])[-1]
        return {name: value for name, value in fields.items() if not name.startswith(("reason", "expla", "step"))}

    first = verdict(answers[0])
    same = first and all(verdict(answer) == first for answer in answers)
    return ", ".join(f"{name} = {value}" for name, value in first.items()) if same else None


def _crashes(run: Run) -> Iterator[str]:
    crashed = [trial for trial in run.trials if trial.output.crashed]
    if not crashed:
        return
    text = f"The task crashed on the replies in {plural(len(crashed), 'row')}"
    if run.crashes:
        text += ", which counts as a wrong answer" if len(crashed) == 1 else ", which count as wrong answers"
    scored = {name for trial in crashed for name, score in trial.scores.items() if score.value is not None}
    if unscored := [name for name in run.metrics if name not in scored]:
        text += f". A crash is unscored on {listed(unscored)}, whose worst score is not known"
    yield f"{text}."


def _errors(run: Run) -> Iterator[str]:
    yield from _crashes(run)
    errors = Counter(filter(None, (trial.error for trial in run.trials)))
    for error, count in errors.most_common(_FAILURES_SHOWN):
        yield f"Error in {plural(count, 'row')}: {shorten(error, 200)}"


def _is_lower_better(scoreboard: Scoreboard) -> bool:
    """Unlike `direction`, this never has to ask. Labels are counted by their passes, of which more is better."""
    return bool(scoreboard.scale.lower_is_better) and not scoreboard.labelled


def _weakest(scoreboard: Scoreboard) -> Iterator[str]:
    (scores,) = scoreboard.runs
    best, sign = (scoreboard.low, -1) if _is_lower_better(scoreboard) else (scoreboard.high, 1)
    weak = sorted((sign * value, row) for row, value in enumerate(scores.values) if value is not None and value != best)
    questions = questions_of([scores]) if weak else {}
    worst_repeats = {scores.keys[row]: row for _, row in reversed(weak)}
    for row in [row for _, row in weak if worst_repeats[scores.keys[row]] == row][:_FAILURES_SHOWN]:
        trial = scores.run.trials[row]
        why = trial.scores[scoreboard.metric].reason or trial.output.error or f"answered: {trial.output.text}"
        verdict = "Failed" if scoreboard.pass_fail else f"Scored {score_text(scoreboard, scores.values[row])} on"
        yield f"{verdict} {case_label(scores.keys[row], questions)}: {shorten(why, 110)}"
