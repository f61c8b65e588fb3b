"""Claims on what weakens a result: errors, crashes, cases left out, replies that were cut off, and partial costs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ..analysis.compare import Analysis
from ..analysis.usage import task_cost
from ..core.errors import shorten
from ..core.run import Run
from .blocks import plural
from .claim import Claim, run_names
from .gaps import left_out

_MOST_ERRORS = 2


def is_among(run: Run, runs: Sequence[Run]) -> bool:
    return any(run is each for each in runs)


def errors_of(analysis: Analysis, place: int) -> Counter[str]:
    """The errors that left a row of one run without a score."""
    of_metrics = [board.runs[place] for board in analysis.scoreboards if board.runs[place].unscored]
    rows = sorted({row for scores in of_metrics for row, value in enumerate(scores.values) if value is None})
    trials = analysis.runs[place].run.trials
    return Counter(filter(None, (trials[row].error for row in rows)))


def leading_errors(broken: Sequence[tuple[Run, Counter[str]]], all_runs: int) -> list[Claim]:
    """Runs that failed in the same way share a claim."""
    by_error = defaultdict(list)
    for run, errors in broken:
        by_error[errors.most_common(1)[0][0]].append((run, errors))
    alike = list(by_error.values())
    if len(alike) > _MOST_ERRORS:
        alike[_MOST_ERRORS - 1 :] = [[each for own in alike[_MOST_ERRORS - 1 :] for each in own]]
    claims = []
    for own in alike:
        runs, errors = [run for run, _ in own], sum((errors for _, errors in own), Counter[str]())
        rows, (error, count) = sum(len(run.trials) for run in runs), errors.most_common(1)[0]
        how_many = (
            f"All {rows:,} rows" if errors.total() == rows > 1 else f"{errors.total():,} of {plural(rows, 'row')}"
        )
        whose = f"the {len(runs)} runs" if len(runs) == all_runs > 1 else run_names(runs)
        share = "" if count == errors.total() else f", {count:,} of them with"
        claims.append(
            Claim(f"{how_many} of {whose} failed{share}: {shorten(error, 200)}", "error", runs[0], show="errors")
        )
    return claims


def most_left_out(analysis: Analysis, explained: Sequence[Run]) -> Iterator[Claim]:
    """The comparison that leaves out most, other than those of a run whose every row is an error."""
    partial = [each for each in analysis.comparisons if each.is_partial and not is_among(each.candidate.run, explained)]
    if not partial:
        return
    worst = min(partial, key=lambda each: each.overall.n / each.cases_due)
    text, run = left_out(worst), worst.candidate.run
    if others := {each.candidate.run.name for each in partial} - {run.name}:
        text += f" Many are also left out for {plural(len(others), 'other run')}."
    if worst.base.unscored > worst.candidate.unscored:
        run = worst.base.run
    has_errors = any(trial.error for trial in run.trials)
    yield Claim(text, "note", run, worst.scoreboard.metric, show="errors" if has_errors else "")


def flaws_of(analysis: Analysis, runs: Sequence[Run], explained: Sequence[Run]) -> Iterator[Claim]:
    """The unscored rows, crashes and cut-off replies of `runs`. `explained` have had their unscored rows told."""
    unscored: list[tuple[Run, int]] = []
    for run in runs:
        own = [scores.unscored for board in analysis.scoreboards for scores in board.runs if scores.run is run]
        if max(own) and not is_among(run, explained):
            unscored.append((run, max(own)))
    if unscored:
        run = unscored[0][0]
        has_errors = any(trial.error for trial in run.trials)
        yield Claim(f"Unscored: {_shares(unscored, 'rows')}.", "note", run, show="errors" if has_errors else "")
    if crashed := [(run, count) for run in runs if (count := run.crashes)]:
        text = f"The task crashed, which counts as a wrong answer, in {_shares(crashed, 'rows')}."
        yield Claim(text, "note", crashed[0][0], show="errors")
    if cut := [(run, count) for run in runs if (count := run.cut_offs)]:
        yield Claim(f"Cut off at the token limit: {_shares(cut, 'replies')}.", "note", cut[0][0], show="cut-off")


def partial_costs(runs: Sequence[Run]) -> Iterator[Claim]:
    """Why some costs say "at least"."""
    if partial := [run for run in runs if task_cost(run).is_partial]:
        text = f"The cost of {run_names(partial)} is partial: it leaves out calls whose price or usage is not known."
        yield Claim(text, "note", partial[0])


def _shares(counts: Sequence[tuple[Run, int]], things: str) -> str:
    return ", and ".join(f"{count:,} of {len(run.trials):,} {things} of {run.name}" for run, count in counts)
