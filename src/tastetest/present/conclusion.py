"""What an analysis comes to, in a few claims. The terminal, the Markdown summary and the page all say these."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, permutations
from statistics import fmean

from ..analysis.classes import ClassBoard
from ..analysis.compare import Analysis, Comparison
from ..analysis.ranking import Rank, Standings, cheapest
from ..analysis.truth import TruthBoard
from ..analysis.usage import cost_per_answer, task_cost
from ..core.errors import listed, shorten
from ..core.run import Run
from .blocks import plural
from .figures import change_text, cost_text, interval_text, means_text, race_mark, score_text
from .judges import corrected_by

NAMES_SHOWN = 3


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


def at_most(most: int, claims: Sequence[Claim]) -> list[Claim]:
    """The last one that fits names the places of those that do not."""
    if len(claims) <= most:
        return list(claims)
    *kept, last = claims[:most]
    places = dict.fromkeys(each.group or each.metric for each in claims[most:] if each.run is last.run)
    places.pop(last.group or last.metric, None)
    return [*kept, replace(last, text=f"{last.text} Also: {listed(places, NAMES_SHOWN)}.") if places else last]


def run_names(runs: Sequence[Run]) -> str:
    names = [run.name for run in runs]
    if len(names) == 1 or len(names) > NAMES_SHOWN:
        return listed(names, NAMES_SHOWN - 1)
    return f"{listed(names[:-1])} and {names[-1]}"


def price_clause(run: Run, base: Run) -> str:
    """The end of a sentence. Empty if the cost is not known. Only whole costs have a ratio."""
    cost, base_cost = cost_per_answer(run), cost_per_answer(base)
    if cost.usd is None:
        return "" if base_cost.usd is None else ", at an unknown cost"
    if not cost.usd:
        return ", at no cost" if base_cost.usd else ""
    price = f", {'for' if cost.is_partial else 'at'} {cost_text(run)} per 1,000 answers"
    if run is base or not cost.whole or not base_cost.whole:
        return price
    ratio = cost.whole / base_cost.whole
    if ratio >= 1.5:
        times = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}"
        return f"{price} ({times} times the base)"
    if abs(ratio - 1) < 0.05:
        return f"{price} (about the same as the base)"
    return f"{price} ({min(abs(ratio - 1), 0.99):.0%} {'more' if ratio > 1 else 'less'} than the base)"


def rank_text(analysis: Analysis, rank: Rank) -> str:
    board, base = analysis.scoreboards[0], analysis.runs[0].run
    if analysis.race:  # which has no base
        base = rank.run
    name = f"{rank.run.name} (the base)" if rank.run is base and not analysis.race else rank.run.name
    return f"{name}, {board.metric} {score_text(board, rank.mean.value)}{price_clause(rank.run, base)}"


HELD_BACK = "the gain is gone if its unscored and missing cases count as the worst score"


def gaps(comparison: Comparison) -> Iterator[str]:
    """Each side's unscored rows, and its cases that the other lacks."""
    base, candidate = comparison.base, comparison.candidate
    for side, other in ((base, candidate), (candidate, base)):
        if side.unscored:
            yield f"{side.run.name} has {plural(side.unscored, 'unscored row')} of {len(side.run.trials):,}."
        if side.unmatched:
            yield f"{plural(side.unmatched, 'unmatched case')} of {side.run.name}, missing from {other.run.name}."


def left_out(comparison: Comparison) -> str:
    """For a comparison that leaves many cases out, how many and why."""
    compared = f"Only {comparison.overall.n:,} of {plural(comparison.cases_due, 'case')} can be compared."
    return " ".join([compared, *gaps(comparison)])


MOST_CATCHES = 3


def regressions(analysis: Analysis, subject: str) -> list[Claim]:
    """Where the best is shown worse than the base or, if it is the base, than another run."""
    if own := against_base(analysis, analysis.ranking[0].run):
        return at_most(MOST_CATCHES, moved(own, "worse", subject))
    claims: list[Claim] = []
    for rank in analysis.ranking[1:]:
        claims += at_most(1, moved(against_base(analysis, rank.run), "better", rank.run.name))
    return claims[:MOST_CATCHES]


def against_base(analysis: Analysis, run: Run) -> list[Comparison]:
    """A run's comparison on each metric. The base has none."""
    return [each for each in analysis.comparisons if each.candidate.run is run]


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


def of_race(analysis: Analysis, standings: Standings) -> Iterator[Claim]:
    """The winner, or else those that cannot be told apart and the cheapest of them."""
    race, (best, *others) = standings.race, standings.left
    after, metric = f"after {plural(race.after, 'case')}", race.metric
    if not race.finished:
        left = run_names([rank.run for rank in standings.left])
        yield Claim(f"The race is not finished: {left} are left {after}. The same command goes on with it.", "unclear")
        return
    first = rank_text(analysis, best)
    if race.won:
        yield Claim(f"Winner {after}: {first}.", "better", best.run, metric)
    elif len(standings.tied) > 1 and not standings.has_gaps:
        tied = run_names([rank.run for rank in standings.tied])
        text = f"No single winner: {tied} cannot be told apart {after}. First is {first}."
        yield Claim(text, "unclear", best.run, metric)
        yield _cheapest_of_tie(analysis, standings)
    else:
        yield Claim(f"No winner yet. First is {first}.", "unclear", best.run, metric)
    if failing := [rank.run for rank in others if rank.shown_worse]:
        text = (
            "Behind once unscored rows count as the worst, but not dropped, since errors drop nobody: "
            f"{run_names(failing)}. The same command retries those rows."
        )
        yield Claim(text, "note", failing[0], metric, show="errors")
    yield from regressions(analysis, best.run.name)


def _cheapest_of_tie(analysis: Analysis, standings: Standings) -> Claim:
    board, thrifty = analysis.scoreboards[0], standings.cheapest
    if thrifty is None:
        in_full = " in full" if any(cost_per_answer(rank.run).is_partial for rank in standings.tied) else ""
        return Claim(f"Their costs are not known{in_full}, so none is named the cheapest.", "note")
    has_prices = all(cost_per_answer(rank.run).whole is not None for rank in standings.tied)
    text = f"Cheapest of {'them' if has_prices else 'those with a known cost'}: {rank_text(analysis, thrifty)}."
    if thrifty is not standings.left[0]:
        text += f" It could be up to {change_text(board, thrifty.could_be_worse_by, signed=False)} behind."
    return Claim(text, "note", thrifty.run, board.metric)


def saving(standings: Standings) -> Claim:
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


def race_marks(runs: Sequence[Run]) -> list[Claim]:
    """For runs that are compared apart from the rest of their race, or on another metric."""
    raced = [(run, run.record.race) for run in runs if run.record.race]
    if not raced:
        return []
    marks = "; ".join(f"{run.name}, {race_mark(race)}" for run, race in raced[:NAMES_SHOWN])
    more = f"; and {len(raced) - NAMES_SHOWN} more" if len(raced) > NAMES_SHOWN else ""
    return [Claim(f"In the race on {raced[0][1].metric}: {marks}{more}.", "note")]


def conclusion(analysis: Analysis) -> list[Claim]:
    """The most important first: errors that dominate, cases left out, the best and its price, then the catch."""
    board = analysis.scoreboards[0]
    claims = [*_claims(analysis), *partial_costs([each.run for each in analysis.runs])]
    if isinstance(board, TruthBoard):
        claims.append(Claim(corrected_by(board), "note", metric=board.metric))
    return claims


def _claims(analysis: Analysis) -> list[Claim]:
    runs = [each.run for each in analysis.runs]
    errors = {place: errors_of(analysis, place) for place in range(len(runs))}
    broken = [(runs[place], own) for place, own in errors.items() if 2 * own.total() >= len(runs[place].trials) > 0]
    claims = leading_errors(broken, len(runs))
    blank = [scores for scores in analysis.scoreboards[0].runs if scores.unscored == len(scores.values)]
    if claims and len(blank) >= max(1, len(runs) - 1):
        return claims  # there is nothing left to weigh
    explained = [run for run, _ in broken]
    if race := analysis.race:
        flaws = flaws_of(analysis, [rank.run for rank in race.tied], explained) if race.race.finished else ()
        return [*claims, *of_race(analysis, race), *flaws, saving(race)]
    claims += most_left_out(analysis, [each.run for each in blank if is_among(each.run, explained)])
    marks = race_marks(runs)
    if len(runs) == 1:
        return [*claims, *_alone(analysis), *marks, *flaws_of(analysis, runs, explained)]
    if len(runs) == 2:
        pair = analysis.comparisons[0]
        explained += runs if pair.is_partial else []
        cheaper = () if any(run.record.was_dropped for run in runs) else _cheaper_of_two(pair)
        return [*claims, *_of_two(analysis), *marks, *flaws_of(analysis, runs[::-1], explained), *cheaper]
    if not analysis.ranking:
        return [*claims, Claim("Not ranked: no case is in all of the runs.", "unclear")]
    best, others = analysis.ranking[0].run, [*islice(_held_down(analysis), 1), *_cheapest(analysis)]
    return [
        *claims,
        _best(analysis),
        *regressions(analysis, "It"),
        *marks,
        *flaws_of(analysis, [best], explained),
        *others,
    ]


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
    value, low, high = (score_text(board, number) for number in (mean.value, *mean.interval))
    text = f"{board.metric} is {value} (95% interval {low} to {high}) on {plural(mean.cases, 'case')}"
    yield Claim(f"{text}{price_clause(run, run)}.", "note", run, board.metric)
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
    losses = [*moved_metrics(news, "worse", subject), *moved_groups(analysis.comparisons, "worse", subject)]
    yield from at_most(MOST_CATCHES, losses)
    if lead.tone != "better":
        gains = [*moved_metrics(news, "better", subject), *moved_groups(analysis.comparisons, "better", subject)]
        yield from at_most(1 if losses else 2, gains)


def _verdict_of_two(pair: Comparison) -> Claim:
    base, candidate, board, result = pair.base.run, pair.candidate.run, pair.scoreboard, pair.overall
    metric, means = board.metric, means_text(board, result)
    if result.verdict == "better":
        after, before = score_text(board, result.candidate_mean), score_text(board, result.base_mean)
        text = f"Best: {candidate.name}, {metric} {after} against {before}{price_clause(candidate, base)}."
        return Claim(text, "better", candidate, metric, show="gains")
    if result.verdict == "worse":
        text = f"{candidate.name} is worse on {metric}: {means}. Best: {base.name}, the base{price_clause(base, base)}."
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
    own = against_base(analysis, best.run)
    held_back = bool(own) and own[0].overall.held_back
    if len(close) == len(others) or held_back:
        why = f"It is not called better: {HELD_BACK}." if held_back else "Its lead is within the noise."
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
    board, best, thrifty = analysis.scoreboards[0], analysis.ranking[0], cheapest(analysis.ranking)
    if thrifty is None or cost_per_answer(thrifty.run).whole == cost_per_answer(best.run).whole:
        return
    has_prices = all(cost_per_answer(rank.run).whole is not None for rank in analysis.ranking if not rank.shown_worse)
    among = "" if has_prices else " (among those with a known cost)"
    text = (
        f"Cheapest that is not shown to be worse{among}: {rank_text(analysis, thrifty)}. "
        f"It could be up to {change_text(board, thrifty.could_be_worse_by, signed=False)} behind."
    )
    for catch in at_most(1, moved(against_base(analysis, thrifty.run), "worse", "It")):
        text += f" {catch.text}"
    yield Claim(text, "note", thrifty.run, board.metric)
