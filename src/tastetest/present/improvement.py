"""`improve` in words and for scripts."""

from collections.abc import Iterator
from dataclasses import asdict
from json import dumps
from shlex import quote
from typing import Any

from ..analysis.align import Rate
from ..analysis.compare import Comparison
from ..analysis.improvement import Improvement, Outlook, Running, Step
from ..analysis.scoreboard import Difference
from ..core.errors import listed
from .blocks import Block, Grid, Heading, dollars, line_diff, p_text, plural
from .comparison import describe_two_runs, price_of_change
from .export import comparison_json
from .figures import means_text, most_cases_text

_A_MODEST_GAIN = 0.105
_MOST_COLUMNS = 3
_ENDINGS = {
    "limits": "the limits left no room for another draft",
    "unusable": "the writer kept giving drafts that could not be used",
    "rounds": "it had had all its rounds",
    "perfect": "no open case failed",
}
_OUTCOMES = {
    "best": "the best so far",
    "behind": "not the best",
    "dropped": "no better on its first cases",
    "unusable": "the writer gave no draft that could be used",
}


def outlook(expected: Outlook) -> Iterator[Block]:
    """Say, before `improve` starts, what it will do, what that may cost, and what it could show."""
    model = f" for {expected.model}" if expected.model else ""
    subject, cases, measure = "prompt", "cases", "a pass rate"
    if expected.labels:
        subject, cases, measure = "rubric of", "labelled answers", "agreement"
    yield Heading(f"Improving the {subject} '{expected.prompt}'{model}. The writer is {expected.writer}.")
    if expected.labels:
        passed, failed = expected.labels["pass"], expected.labels["fail"]
        yield f"You passed {passed:,} answers and failed {failed:,}. Agreement is the mean of the rates on the two."
    tested = "them"
    if expected.tested != expected.sealed:
        tested = f"{expected.tested:,} of them, as the limits allow"
    yield f"Of {expected.cases:,} {cases}, {expected.sealed:,} are sealed, and the final test uses {tested}."
    yield f"The search uses {expected.searched:,} of the others."
    if expected.cost_range:
        low, high = expected.cost_range
        cost = f"for about {dollars(low)} to {dollars(high)}"
    elif expected.max_cost:
        cost = f"for at most {dollars(expected.max_cost)}"
    else:
        cost = "whose price is not known"
    yield f"It makes at most {plural(expected.max_calls, 'call')}, {cost}. --max-calls and --max-cost set the limits."
    if expected.look > 1:
        yield f"These sealed cases have been used {plural(expected.look - 1, 'time')}, so a gain needs more evidence."
    yield f"The test can show a gain of about {expected.smallest_gain * 100:.0f} points in {measure}, or more."
    if expected.smallest_gain > _A_MODEST_GAIN:
        more = "higher limits, and " if expected.tested < expected.sealed else ""
        yield f"To show 10 points takes {more}a dataset of about {expected.cases_for_ten_points:,} {cases}."


def step_line(step: Step) -> str:
    """The line that reports one round of the search."""
    spent = plural(step.calls, "call")
    if step.cost_usd:
        spent += f", {dollars(step.cost_usd)}"
    scores = [_running_text(column, own) for column, own in list(step.scores.items())[:_MOST_COLUMNS]]
    if step.number == 0:
        return f"The original, on the open cases: {', '.join(scores) or 'no scores'} ({spent} so far)."
    return f"Round {step.number}: {', '.join([*scores, _OUTCOMES[step.outcome]])} ({spent} so far)."


def _running_text(column: str, own: Running) -> str:
    text = f"{column} {own.mean:.1%}" if own.is_rate else f"{column} {own.mean:.3g}"
    if own.unscored:
        text += f" with {own.unscored:,} unscored"
    return text


def describe(result: Improvement) -> Iterator[Block]:
    """Report a finished search: the change to the prompt, its test, and last of all what to do."""
    cost = "" if result.cost_usd is None else f", {dollars(result.cost_usd)}"
    yield Heading(f"Tried {plural(result.drafts, 'draft')}, in {plural(result.calls, 'call')}{cost}.")
    yield f"The search ended because {_ENDINGS[result.ending]}."
    if result.noted_cases:
        had = "notes" if result.is_rubric else "labels or notes"
        yield f"The writer had your {had} on {plural(result.noted_cases, 'open case')}."
    for problem, times in result.refused.most_common():
        yield f"Set aside {plural(times, 'draft')}: {problem}."
    keep = f"Keep the original, '{result.original.name}'."
    if not (result.chosen and result.analysis and result.deciding):
        yield Heading(f"No draft beat the original on the open cases, so the sealed ones were not used. {keep}")
        return
    yield Heading(f"The best draft is in {result.prompt_file}")
    yield from line_diff(result.original.text, result.chosen.text)
    if result.is_rubric:
        yield from _rubric_test(result, result.deciding)
        return
    yield from describe_two_runs(result.analysis)
    for saved in result.analysis.runs:
        yield f"Saved: {saved.run.path}"

    pair, name = result.deciding, result.chosen.name
    figures = f"{pair.scoreboard.metric} {means_text(pair.scoreboard, pair.overall)}"
    if result.verdict == "better":
        yield Heading(f"{name} is better on the sealed cases: {figures}. Run it with --prompt {quote(name)}")
    elif pair.overall.verdict == "better":
        catch = "too many cases are unscored"
        if result.losses:
            catch = "is worse" if all(each.overall.shows("worse") for each in result.losses) else "may be worse"
        metrics = listed(each.scoreboard.metric for each in result.losses or result.unchecked)
        yield Heading(f"{name} gains on the sealed cases ({figures}), but {catch} on {metrics}. {keep}")
    elif pair.overall.most_cases == "better" and not (result.losses or result.unchecked):
        yield Heading(
            f"In the sealed test, {name} is {most_cases_text(pair.scoreboard, pair.overall)}, but its mean is not "
            f"shown to be better: {figures}. Read the cases that it lost before you run it with --prompt {quote(name)}"
        )
    else:
        said = "is worse" if result.verdict == "worse" else "is not shown to be better"
        yield Heading(f"{name} {said} on the sealed cases: {figures}. {keep}")
    worse_in = []
    for each in result.analysis.comparisons:
        worse_in += each.worse_groups
    if worse_in:
        yield f"It is worse in: {listed(dict.fromkeys(worse_in))}."
    price = price_of_change(pair)
    if price:
        yield price


def _rubric_test(result: Improvement, pair: Comparison) -> Iterator[Block]:
    """Both rates of both rubrics on the sealed labels, and what to do."""
    assert result.prompt_file
    test, old, new = pair.overall, pair.base.run, pair.candidate.run
    yield Heading(f"On {plural(test.n, 'sealed answer')}, with 95% intervals")
    rows = []
    for run, rates in zip((old, new), result.rates, strict=True):
        rows.append([run.name, _rate_cell(rates.true_positive_rate), _rate_cell(rates.true_negative_rate)])
    yield Grid(["rubric", "passes what you pass", "fails what you fail"], rows)
    for run in (old, new):
        yield f"Saved: {run.path}"
    figures = "no answer has both verdicts"
    if test.interval:
        low, high = (100 * end for end in test.interval)
        figures = (
            f"agreement {test.base_mean:.1%} to {test.candidate_mean:.1%}, {100 * (test.difference or 0):+.1f} points "
            f"(95% interval {low:+.1f} to {high:+.1f}; {p_text(test.p_adjusted)})"
        )
    if result.verdict != "better":
        said = "is worse" if result.verdict == "worse" else "is not shown to be better"
        yield Heading(f"{new.name} {said} on the sealed labels: {figures}. Keep the original rubric.")
        if result.unchecked:
            yield "Too many answers are unscored."
        elif result.is_no_judge:
            yield "It agrees with you no more than a judge that passes everything."
        return
    yield Heading(f"{new.name} is better on the sealed labels: {figures}.")
    path = dumps(result.prompt_file.as_posix(), ensure_ascii=False)
    yield f"""To use it, replace the rubric and keep the rest: judge("{old.name}", Path({path}), ...)"""
    yield "Then `score` your runs again. Labels on the open cases will not be used to measure it."


def _rate_cell(rate: Rate | None) -> str:
    if rate is None:
        return "not scored"
    low, high = rate.interval
    return f"{rate.value:.1%} of {rate.n:,} ({low:.0%} to {high:.0%})"


def as_json(result: Improvement, expected: Outlook) -> dict[str, Any]:
    """What `improve --json` prints. The keys are a contract."""
    test = result.deciding.overall if result.deciding else Difference()
    runs = []
    comparisons = []
    if result.analysis:
        runs = [each.run for each in result.analysis.runs]
        comparisons = comparison_json(result.analysis)["comparisons"]
    rates = None
    if result.rates:
        rates = {"original": asdict(result.rates[0]), "tuned": asdict(result.rates[1])}
    return {
        "verdict": result.verdict,
        "metric": result.deciding and result.deciding.scoreboard.metric,
        "difference": test.difference,
        "interval": test.interval,
        "n": test.n,
        "calls": result.calls,
        "cost_usd": result.cost_usd,
        "prompt_file": result.prompt_file and str(result.prompt_file),
        "drafts": result.drafts,
        "refused": dict(result.refused),
        "sealed_test": runs[0].record.sealed_test if runs else None,
        "files": [str(run.path) for run in runs],
        "comparisons": comparisons,
        "rates": rates,
        "outlook": asdict(expected),
    }
