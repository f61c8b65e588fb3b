"""What an analysis comes to, in a few claims. The terminal, the Markdown summary and the page all say these."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean

from ..analysis.classes import ClassBoard
from ..analysis.compare import Analysis, Comparison
from ..analysis.ranking import Rank, cheapest
from ..analysis.standings import Standings
from ..analysis.truth import TruthBoard
from ..analysis.usage import cost_per_answer
from ..core.errors import listed, shorten
from ..core.run import Run
from . import truth
from .blocks import plural
from .figures import change_text, cost_text, interval_text, means_text, score_text
from .gaps import HELD_BACK, cut_off, left_out
from .race_mark import race_mark

_MOST_ERRORS = 2
_MOST_CATCHES = 3
_NAMES_SHOWN = 3


@dataclass
class Claim:
    """One thing that the runs show, and which cases back it."""

    text: str
    tone: str
    """`better`, `worse`, `unclear`, `error` or `note`."""
    run: Run | None = None
    metric: str = ""
    group: str = ""
    show: str = ""
    """`regressions` or `gains`, which are against the base; `failures`, `errors`, `cut-off`; or empty for all."""


def conclusion(analysis: Analysis) -> list[Claim]:
    """The most important first: errors that dominate, cases left out, the best and its price, then the catch."""
    board = analysis.scoreboards[0]
    if isinstance(board, TruthBoard):
        return [*_claims(analysis), Claim(truth.corrected_by(board), "note", metric=board.metric)]
    return _claims(analysis)


def _claims(analysis: Analysis) -> list[Claim]:
    runs = [each.run for each in analysis.runs]
    errors = {place: _errors(analysis, place) for place in range(len(runs))}
    broken = [(runs[place], own) for place, own in errors.items() if 2 * own.total() >= len(runs[place].trials) > 0]
    claims = _leading_errors(broken, len(runs))
    blank = [scores for scores in analysis.scoreboards[0].runs if scores.unscored == len(scores.values)]
    if claims and len(blank) >= max(1, len(runs) - 1):
        return claims  # there is nothing left to weigh
    explained = [run for run, _ in broken]
    if race := analysis.race:
        flaws = _flaws(analysis, [rank.run for rank in race.tied], explained) if race.race.finished else ()
        return [*claims, *_of_race(analysis, race), *flaws, _saving(race)]
    claims += _left_out(analysis, [each.run for each in blank if _is_among(each.run, explained)])
    marks = _race_marks(runs)
    if len(runs) == 1:
        return [*claims, *_alone(analysis), *marks, *_flaws(analysis, runs, explained)]
    if len(runs) == 2:
        pair = analysis.comparisons[0]
        explained += runs if pair.is_partial else []
        cheaper = () if any(run.record.was_dropped for run in runs) else _cheaper_of_two(pair)
        return [*claims, *_of_two(analysis), *marks, *_flaws(analysis, runs[::-1], explained), *cheaper]
    if not analysis.ranking:
        return [*claims, Claim("Not ranked: no case is in all of the runs.", "unclear")]
    best, others = analysis.ranking[0].run, [*islice(_held_down(analysis), 1), *_cheapest(analysis)]
    return [*claims, _best(analysis), *_catches(analysis, "It"), *marks, *_flaws(analysis, [best], explained), *others]


def _of_race(analysis: Analysis, standings: Standings) -> Iterator[Claim]:
    """The winner, or else those that cannot be told apart and the cheapest of them."""
    race, (best, *others) = standings.race, standings.left
    after, metric = f"after {plural(race.after, 'case')}", race.metric
    if not race.finished:
        left = _names([rank.run for rank in standings.left])
        yield Claim(f"The race is not finished: {left} are left {after}. The same command goes on with it.", "unclear")
        return
    first = _figures(analysis, best)
    if race.won:
        yield Claim(f"Winner {after}: {first}.", "better", best.run, metric)
    elif len(standings.tied) > 1 and not standings.has_gaps:
        tied = _names([rank.run for rank in standings.tied])
        text = f"No single winner: {tied} cannot be told apart {after}. First is {first}."
        yield Claim(text, "unclear", best.run, metric)
        yield _cheapest_of_tie(analysis, standings)
    else:
        yield Claim(f"No winner yet. First is {first}.", "unclear", best.run, metric)
    if failing := [rank.run for rank in others if rank.shown_worse]:
        text = (
            "Behind once unscored rows count as the worst, but not dropped, since errors drop nobody: "
            f"{_names(failing)}. The same command retries those rows."
        )
        yield Claim(text, "note", failing[0], metric, show="errors")
    yield from _catches(analysis, best.run.name)


def _cheapest_of_tie(analysis: Analysis, standings: Standings) -> Claim:
    board, thrifty = analysis.scoreboards[0], standings.cheapest
    if thrifty is None:
        return Claim("Their costs are not known, so none is named the cheapest.", "note")
    has_prices = all(cost_per_answer(rank.run) is not None for rank in standings.tied)
    text = f"Cheapest of {'them' if has_prices else 'those with a known cost'}: {_figures(analysis, thrifty)}."
    if thrifty is not standings.left[0]:
        text += f" It could be up to {change_text(board, thrifty.could_be_worse_by, signed=False)} behind."
    return Claim(text, "note", thrifty.run, board.metric)


def _saving(standings: Standings) -> Claim:
    calls, saved = standings.calls, standings.calls_saved
    if not standings.race.finished:
        return Claim(f"The race has taken {plural(calls, 'call')} so far.", "note")
    if standings.was_resumed:
        text = f"These runs hold {plural(calls, 'call')}, of the {calls + saved:,} that a full run takes."
        return Claim(f"{text} Earlier attempts at this race may have made more.", "note")
    if not saved:
        return Claim(f"The race took {plural(calls, 'call')} and saved none: every variant ran every case.", "note")
    ratio = f"{(calls + saved) / calls:.1f}x fewer than a full run"
    return Claim(f"The race took {plural(calls, 'call')} and saved {saved:,}: {ratio}.", "note")


def _race_marks(runs: Sequence[Run]) -> list[Claim]:
    """For runs that are compared apart from the rest of their race, or on another metric."""
    raced = [(run, run.record.race) for run in runs if run.record.race]
    if not raced:
        return []
    marks = "; ".join(f"{run.name}, {race_mark(race)}" for run, race in raced[:_NAMES_SHOWN])
    more = f"; and {len(raced) - _NAMES_SHOWN} more" if len(raced) > _NAMES_SHOWN else ""
    return [Claim(f"In the race on {raced[0][1].metric}: {marks}{more}.", "note")]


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


def _is_among(run: Run, runs: Sequence[Run]) -> bool:
    return any(run is each for each in runs)


def _errors(analysis: Analysis, place: int) -> Counter[str]:
    """The errors that left a row of one run without a score."""
    of_metrics = [board.runs[place] for board in analysis.scoreboards if board.runs[place].unscored]
    rows = sorted({row for scores in of_metrics for row, value in enumerate(scores.values) if value is None})
    trials = analysis.runs[place].run.trials
    return Counter(filter(None, (trials[row].error for row in rows)))


def _leading_errors(broken: Sequence[tuple[Run, Counter[str]]], all_runs: int) -> list[Claim]:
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
        whose = f"the {len(runs)} runs" if len(runs) == all_runs > 1 else _names(runs)
        share = "" if count == errors.total() else f", {count:,} of them with"
        claims.append(
            Claim(f"{how_many} of {whose} failed{share}: {shorten(error, 200)}", "error", runs[0], show="errors")
        )
    return claims


def _names(runs: Sequence[Run]) -> str:
    names = [run.name for run in runs]
    if len(names) == 1 or len(names) > _NAMES_SHOWN:
        return listed(names, _NAMES_SHOWN - 1)
    return f"{listed(names[:-1])} and {names[-1]}"


def _left_out(analysis: Analysis, explained: Sequence[Run]) -> Iterator[Claim]:
    """The comparison that leaves out most, other than those of a run whose every row is an error."""
    partial = [
        each for each in analysis.comparisons if each.is_partial and not _is_among(each.candidate.run, explained)
    ]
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


def _price(run: Run, base: Run) -> str:
    """The end of a sentence. Empty if the cost is not known."""
    cost, base_cost = cost_per_answer(run), cost_per_answer(base)
    if cost is None:
        return "" if base_cost is None else ", at an unknown cost"
    if not cost:
        return ", at no cost" if base_cost else ""
    price = f", at {cost_text(run)} per 1,000 answers"
    if run is base or not base_cost:
        return price
    ratio = cost / base_cost
    if ratio >= 1.5:
        times = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}"
        return f"{price} ({times} times the base)"
    if abs(ratio - 1) < 0.05:
        return f"{price} (about the same as the base)"
    return f"{price} ({min(abs(ratio - 1), 0.99):.0%} {'more' if ratio > 1 else 'less'} than the base)"


def _alone(analysis: Analysis) -> Iterator[Claim]:
    board = analysis.scoreboards[0]
    (scores,) = board.runs
    run, mean = scores.run, board.overall(scores)
    if mean is None:
        yield Claim(f"{run.name} has no score on {board.metric}.", "unclear", run, board.metric)
        return
    value, low, high = (score_text(board, number) for number in (mean.value, *mean.interval))
    text = f"{board.metric} is {value} (95% interval {low} to {high}) on {plural(mean.cases, 'case')}"
    yield Claim(f"{text}{_price(run, run)}.", "note", run, board.metric)
    if failed := (board.passes(scores) or []).count(False):
        text = f"{failed:,} of {plural(len(run.trials), 'answer')} did not pass."
        yield Claim(text, "note", run, board.metric, show="failures")
    by_group = defaultdict(list)
    for key, score in scores.by_case().items():
        if key in analysis.group_of and not isinstance(board, ClassBoard):
            by_group[analysis.group_of[key]].append(score)
    means = {group: fmean(own) for group, own in by_group.items()}
    if len(set(means.values())) > 1:
        group = min(means, key=lambda group: means[group] * board.direction)
        figure = f"{score_text(board, means[group])} on {plural(len(by_group[group]), 'case')}"
        yield Claim(f"It is weakest in {shorten(group)}: {figure}.", "note", run, board.metric, group, "failures")


def _of_two(analysis: Analysis) -> Iterator[Claim]:
    first, *others = analysis.comparisons
    lead = _verdict_of_two(first)
    yield lead
    subject = "It" if lead.tone == "better" else first.candidate.run.name
    # Macro-F1 that moves with accuracy is no news.
    news = [each for each in others if not isinstance(each.scoreboard, ClassBoard) or each.overall.verdict != lead.tone]
    losses = [*_moved_metrics(news, "worse", subject), *_moved_groups(analysis.comparisons, "worse", subject)]
    yield from _at_most(_MOST_CATCHES, losses)
    if lead.tone != "better":
        gains = [*_moved_metrics(news, "better", subject), *_moved_groups(analysis.comparisons, "better", subject)]
        yield from _at_most(1 if losses else 2, gains)


def _verdict_of_two(pair: Comparison) -> Claim:
    base, candidate, board, result = pair.base.run, pair.candidate.run, pair.scoreboard, pair.overall
    metric, means = board.metric, means_text(board, result)
    if result.verdict == "better":
        after, before = score_text(board, result.candidate_mean), score_text(board, result.base_mean)
        text = f"Best: {candidate.name}, {metric} {after} against {before}{_price(candidate, base)}."
        return Claim(text, "better", candidate, metric, show="gains")
    if result.verdict == "worse":
        text = f"{candidate.name} is worse on {metric}: {means}. Best: {base.name}, the base{_price(base, base)}."
        return Claim(text, "worse", candidate, metric, show="regressions")
    if not result.n:
        text = f"No verdict on {metric}: no case has a score in both runs."
    elif not pair.is_tested:
        text = f"No verdict on {metric} ({means}), since a run could stop early."
    elif result.held_back:
        text = f"{candidate.name} is not shown to be better on {metric} ({means}): {HELD_BACK}."
    else:
        reach = f"The true change could be {interval_text(board, result)}{' points' if board.pass_fail else ''}."
        text = f"No clear difference on {metric}: {means}. {reach}"
    return Claim(text, "unclear", candidate, metric)


def _moved_metrics(comparisons: Sequence[Comparison], verdict: str, subject: str) -> Iterator[Claim]:
    for each in comparisons:
        if each.overall.verdict == verdict:
            board = each.scoreboard
            text = f"{subject} is {verdict} than the base on {board.metric}: {means_text(board, each.overall)}."
            yield Claim(text, verdict, each.candidate.run, board.metric, show=_cases_behind(verdict))


def _moved_groups(comparisons: Sequence[Comparison], verdict: str, subject: str) -> Iterator[Claim]:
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


def _at_most(most: int, claims: Sequence[Claim]) -> list[Claim]:
    """The last one that fits names the places of those that do not."""
    if len(claims) <= most:
        return list(claims)
    *kept, last = claims[:most]
    places = dict.fromkeys(each.group or each.metric for each in claims[most:] if each.run is last.run)
    places.pop(last.group or last.metric, None)
    return [*kept, replace(last, text=f"{last.text} Also: {listed(places, _NAMES_SHOWN)}.") if places else last]


def _cheaper_of_two(pair: Comparison) -> Iterator[Claim]:
    """Where the scores do not decide, the price may."""
    base, candidate = pair.base.run, pair.candidate.run
    if pair.overall.verdict != "unclear" or cost_per_answer(base) is None or cost_per_answer(candidate) is None:
        return
    cheap, dear = sorted((base, candidate), key=lambda run: cost_per_answer(run) or 0.0)
    if (cost_per_answer(cheap) or 0.0) < 0.95 * (cost_per_answer(dear) or 0.0):
        text = f"{cheap.name} is cheaper: {cost_text(cheap)} against {cost_text(dear)} per 1,000 answers."
        yield Claim(text, "note", cheap)


def _against_base(analysis: Analysis, run: Run) -> list[Comparison]:
    """A run's comparison on each metric. The base has none."""
    return [each for each in analysis.comparisons if each.candidate.run is run]


def _figures(analysis: Analysis, rank: Rank) -> str:
    board, base = analysis.scoreboards[0], analysis.runs[0].run
    if analysis.race:  # which has no base
        base = rank.run
    name = f"{rank.run.name} (the base)" if rank.run is base and not analysis.race else rank.run.name
    return f"{name}, {board.metric} {score_text(board, rank.mean.value)}{_price(rank.run, base)}"


def _best(analysis: Analysis) -> Claim:
    best, *others = analysis.ranking
    close = [rank.run for rank in others if not rank.shown_worse]
    own = _against_base(analysis, best.run)
    held_back = bool(own) and own[0].overall.held_back
    if len(close) == len(others) or held_back:
        why = f"It is not called better: {HELD_BACK}." if held_back else "Its lead is within the noise."
        text = f"No clear winner. First is {_figures(analysis, best)}. {why}"
    elif close:
        text = f"Best: {_figures(analysis, best)}. Its lead over {_names(close)} is within the noise."
    else:
        text = f"Best: {_figures(analysis, best)}."
    if not own:
        text += " No candidate beats the base."
    if any(each.base.unmatched or each.candidate.unmatched for each in analysis.comparisons):
        text += f" This is over the {plural(best.mean.cases, 'case')} that all the runs have."
    metric = analysis.scoreboards[0].metric
    if own and own[0].overall.verdict == "better" and len(close) < len(others):
        return Claim(text, "better", best.run, metric, show="gains")
    return Claim(text, "unclear" if close or own else "note", best.run, metric)


def _moved(comparisons: Sequence[Comparison], verdict: str, subject: str) -> list[Claim]:
    return [*_moved_metrics(comparisons, verdict, subject), *_moved_groups(comparisons, verdict, subject)]


def _catches(analysis: Analysis, subject: str) -> list[Claim]:
    """Where the best is shown worse than the base or, if it is the base, than another run."""
    if own := _against_base(analysis, analysis.ranking[0].run):
        return _at_most(_MOST_CATCHES, _moved(own, "worse", subject))
    claims: list[Claim] = []
    for rank in analysis.ranking[1:]:
        claims += _at_most(1, _moved(_against_base(analysis, rank.run), "better", rank.run.name))
    return claims[:_MOST_CATCHES]


def _flaws(analysis: Analysis, runs: Sequence[Run], explained: Sequence[Run]) -> Iterator[Claim]:
    """The unscored rows and cut-off replies of `runs`. The unscored rows of `explained` have been spoken of."""
    unscored: list[tuple[Run, int]] = []
    for run in runs:
        own = [scores.unscored for board in analysis.scoreboards for scores in board.runs if scores.run is run]
        if max(own) and not _is_among(run, explained):
            unscored.append((run, max(own)))
    if unscored:
        run = unscored[0][0]
        has_errors = any(trial.error for trial in run.trials)
        yield Claim(f"Unscored: {_shares(unscored, 'rows')}.", "note", run, show="errors" if has_errors else "")
    if cut := [(run, count) for run in runs if (count := cut_off(run))]:
        yield Claim(f"Cut off at the token limit: {_shares(cut, 'replies')}.", "note", cut[0][0], show="cut-off")


def _shares(counts: Sequence[tuple[Run, int]], things: str) -> str:
    return ", and ".join(f"{count:,} of {len(run.trials):,} {things} of {run.name}" for run, count in counts)


def _cheapest(analysis: Analysis) -> Iterator[Claim]:
    board, best, thrifty = analysis.scoreboards[0], analysis.ranking[0], cheapest(analysis.ranking)
    if thrifty is None or cost_per_answer(thrifty.run) == cost_per_answer(best.run):
        return
    has_prices = all(cost_per_answer(rank.run) is not None for rank in analysis.ranking if not rank.shown_worse)
    among = "" if has_prices else " (among those with a known cost)"
    text = (
        f"Cheapest that is not shown to be worse{among}: {_figures(analysis, thrifty)}. "
        f"It could be up to {change_text(board, thrifty.could_be_worse_by, signed=False)} behind."
    )
    for catch in _at_most(1, _moved(_against_base(analysis, thrifty.run), "worse", "It")):
        text += f" {catch.text}"
    yield Claim(text, "note", thrifty.run, board.metric)
