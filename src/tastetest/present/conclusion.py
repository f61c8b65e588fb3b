"""What an analysis comes to, in a few claims. The terminal, the Markdown summary and the page all say these."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, permutations
from statistics import fmean

from ..analysis.compare import Analysis, Comparison
from ..analysis.race import Standings
from ..analysis.ranking import cheapest
from ..analysis.usage import cost_per_answer, task_cost
from ..core.errors import listed, shorten
from ..core.run import Run
from .blocks import plural
from .figures import cost_text, mean_text, means_text, score_text
from .judges import corrected_by
from .race import race_result, race_saving, raced_claims
from .verdict import (
    NAMES_SHOWN,
    NOT_CALLED_BETTER,
    Claim,
    could_be_behind,
    left_out,
    price_clause,
    rank_text,
    run_names,
    verdict_of_two,
)


def at_most(most: int, claims: Sequence[Claim]) -> list[Claim]:
    """The last one that fits names the places of those that do not."""
    if len(claims) <= most:
        return list(claims)
    *kept, last = claims[:most]
    places = dict.fromkeys(each.group or each.metric for each in claims[most:] if each.run is last.run)
    places.pop(last.group or last.metric, None)
    return [*kept, replace(last, text=f"{last.text} Also: {listed(places, NAMES_SHOWN)}.") if places else last]


MOST_CATCHES = 3


def regressions(analysis: Analysis, subject: str) -> list[Claim]:
    """Where the best is shown worse than the base or, if it is the base, than another run."""
    if own := analysis.comparisons_of(analysis.ranking[0].run):
        return at_most(MOST_CATCHES, moved(own, "worse", subject))
    claims: list[Claim] = []
    for rank in analysis.ranking[1:]:
        claims += at_most(1, moved(analysis.comparisons_of(rank.run), "better", rank.run.name))
    return claims[:MOST_CATCHES]


def moved(comparisons: Sequence[Comparison], verdict: str, subject: str) -> list[Claim]:
    return [*moved_metrics(comparisons, verdict, subject), *moved_groups(comparisons, verdict, subject)]


def moved_metrics(comparisons: Sequence[Comparison], verdict: str, subject: str) -> Iterator[Claim]:
    for each in comparisons:
        if each.overall.verdict == verdict:
            board = each.scoreboard
            text = f"{subject} is {verdict} than the base on {board.metric}: {means_text(board, each.overall)}."
            yield Claim(text, verdict, each.candidate.run, board.metric, show=_cases_behind(verdict))


def moved_groups(comparisons: Sequence[Comparison], verdict: str, subject: str) -> Iterator[Claim]:
    """The largest change first, within each metric. A lone category would only repeat the overall verdict."""
    for each in comparisons:
        board, groups = each.scoreboard, each.groups if len(each.groups) > 1 else {}
        on = "" if board is comparisons[0].scoreboard else f", on {board.metric}"
        for group, result in sorted(groups.items(), key=lambda item: -abs(item[1].difference or 0)):
            if result.verdict == verdict:
                text = f"{subject} is {verdict} than the base in {shorten(group)}{on}: {means_text(board, result)}."
                yield Claim(text, verdict, each.candidate.run, board.metric, group, _cases_behind(verdict))


def _cases_behind(verdict: str) -> str:
    return "regressions" if verdict == "worse" else "gains"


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


def conclusion(analysis: Analysis) -> list[Claim]:
    """The most important first: errors that dominate, cases left out, the best and its price, then the catch."""
    board = analysis.scoreboards[0]
    claims = [*_claims(analysis), *partial_costs([each.run for each in analysis.runs])]
    if board.correction:
        claims.append(Claim(corrected_by(board.metric, board.correction), "note", metric=board.metric))
    return claims


def _claims(analysis: Analysis) -> list[Claim]:
    """The runs that mostly failed, and then what the scores show."""
    runs = [each.run for each in analysis.runs]
    broken = []
    for place, run in enumerate(runs):
        errors = errors_of(analysis, place)
        if run.trials and 2 * errors.total() >= len(run.trials):
            broken.append((run, errors))
    claims = leading_errors(broken, len(runs))
    blank = [scores.run for scores in analysis.scoreboards[0].runs if scores.unscored == len(scores.values)]
    if claims and len(blank) >= max(1, len(runs) - 1):
        return claims  # there is nothing left to weigh
    explained = [run for run, _ in broken]
    if analysis.race:
        return [*claims, *_of_race(analysis, analysis.race, explained)]
    claims += most_left_out(analysis, [run for run in blank if is_among(run, explained)])
    if len(runs) == 1:
        claims += [*_alone(analysis), *raced_claims(runs), *flaws_of(analysis, runs, explained)]
    elif len(runs) == 2:
        pair = analysis.comparisons[0]
        if pair.is_partial:  # `most_left_out` has told of their unscored rows
            explained += runs
        claims += [*_of_two(analysis), *raced_claims(runs), *flaws_of(analysis, runs[::-1], explained)]
        if not any(run.record.was_dropped for run in runs):
            claims += _cheaper_of_two(pair)
    elif analysis.ranking:
        claims += [_best(analysis), *regressions(analysis, "It"), *raced_claims(runs)]
        claims += flaws_of(analysis, [analysis.ranking[0].run], explained)
        claims += [*islice(_held_down(analysis), 1), *_cheapest(analysis)]
    else:
        claims.append(Claim("Not ranked: no case is in all of the runs.", "unclear"))
    return claims


def _of_race(analysis: Analysis, standings: Standings, explained: Sequence[Run]) -> Iterator[Claim]:
    yield from race_result(analysis, standings)
    if standings.race.finished:
        yield from regressions(analysis, standings.left[0].run.name)
        yield from flaws_of(analysis, [rank.run for rank in standings.tied], explained)
    yield race_saving(standings)


def _held_down(analysis: Analysis) -> Iterator[Claim]:
    """A run whose figure on the rows that have a score is above the best run's."""
    board, best = analysis.scoreboards[0], analysis.ranking[0]
    for scores in board.runs:
        mean = board.overall(scores) if scores.unscored and scores.run is not best.run else None
        if mean and (mean.value - best.mean.value) * board.direction > 0:
            text = (
                f"{scores.run.name} has {score_text(board, mean.value)} on its scored rows, but ranks lower: "
                f"{plural(scores.unscored, 'unscored row')} count as the worst."
            )
            yield Claim(text, "note", scores.run, board.metric, show="errors")


def _alone(analysis: Analysis) -> Iterator[Claim]:
    board = analysis.scoreboards[0]
    (scores,) = board.runs
    run, mean = scores.run, board.overall(scores)
    if mean is None:
        yield Claim(f"{run.name} has no score on {board.metric}.", "unclear", run, board.metric)
        return
    text = f"{board.metric} is {mean_text(board, mean)} on {plural(mean.cases, 'case')}"
    yield Claim(f"{text}{price_clause(run, run)}.", "note", run, board.metric)
    if failed := (board.passes(scores) or []).count(False):
        text = f"{failed:,} of {plural(len(run.trials), 'answer')} did not pass."
        yield Claim(text, "note", run, board.metric, show="failures")
    by_group = defaultdict(list)
    for key, score in scores.by_case().items():
        if key in analysis.group_of and board.has_case_scores:
            by_group[analysis.group_of[key]].append(score)
    means = {group: fmean(own) for group, own in by_group.items()}
    if len(set(means.values())) > 1:
        group = min(means, key=lambda group: means[group] * board.direction)
        figure = f"{score_text(board, means[group])} on {plural(len(by_group[group]), 'case')}"
        yield Claim(f"It is weakest in {shorten(group)}: {figure}.", "note", run, board.metric, group, "failures")


def _of_two(analysis: Analysis) -> Iterator[Claim]:
    first, *others = analysis.comparisons
    lead = verdict_of_two(first)
    yield lead
    subject = "It" if lead.tone == "better" else first.candidate.run.name
    # Macro-F1 that moves with accuracy is no news.
    news = [each for each in others if each.scoreboard.has_case_scores or each.overall.verdict != lead.tone]
    losses = [*moved_metrics(news, "worse", subject), *moved_groups(analysis.comparisons, "worse", subject)]
    yield from at_most(MOST_CATCHES, losses)
    if lead.tone != "better":
        gains = [*moved_metrics(news, "better", subject), *moved_groups(analysis.comparisons, "better", subject)]
        yield from at_most(1 if losses else 2, gains)


def _cheaper_of_two(pair: Comparison) -> Iterator[Claim]:
    """Where the scores do not decide, the price may. A partial cost can show a run to be dear, but never cheap."""
    if pair.overall.verdict != "unclear":
        return
    for cheap, dear in permutations((pair.base.run, pair.candidate.run)):
        low, high = cost_per_answer(cheap).whole, cost_per_answer(dear).usd
        if low is not None and high is not None and low < 0.95 * high:
            text = f"{cheap.name} is cheaper: {cost_text(cheap)} against {cost_text(dear)} per 1,000 answers."
            yield Claim(text, "note", cheap)


def _best(analysis: Analysis) -> Claim:
    best, *others = analysis.ranking
    close = [rank.run for rank in others if not rank.shown_worse]
    own = analysis.comparisons_of(best.run)
    held_back = bool(own) and own[0].overall.held_back
    if len(close) == len(others) or held_back:
        why = NOT_CALLED_BETTER if held_back else "Its lead is within the noise."
        text = f"No clear winner. First is {rank_text(analysis, best)}. {why}"
    elif close:
        text = f"Best: {rank_text(analysis, best)}. Its lead over {run_names(close)} is within the noise."
    else:
        text = f"Best: {rank_text(analysis, best)}."
    if not own:
        text += " No candidate beats the base."
    if any(each.base.unmatched or each.candidate.unmatched for each in analysis.comparisons):
        text += f" This is over the {plural(best.mean.cases, 'case')} that all the runs have."
    metric = analysis.scoreboards[0].metric
    if own and own[0].overall.verdict == "better" and len(close) < len(others):
        return Claim(text, "better", best.run, metric, show="gains")
    return Claim(text, "unclear" if close or own else "note", best.run, metric)


def _cheapest(analysis: Analysis) -> Iterator[Claim]:
    board, best, cheap = analysis.scoreboards[0], analysis.ranking[0], cheapest(analysis.ranking)
    if cheap is None or cost_per_answer(cheap.run).whole == cost_per_answer(best.run).whole:
        return
    has_prices = all(cost_per_answer(rank.run).whole is not None for rank in analysis.ranking if not rank.shown_worse)
    among = "" if has_prices else " (among those with a known cost)"
    text = (
        f"Cheapest that is not shown to be worse{among}: {rank_text(analysis, cheap)}. {could_be_behind(board, cheap)}"
    )
    for catch in at_most(1, moved(analysis.comparisons_of(cheap.run), "worse", "It")):
        text += f" {catch.text}"
    yield Claim(text, "note", cheap.run, board.metric)
