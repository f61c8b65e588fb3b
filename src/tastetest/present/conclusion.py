"""What an analysis comes to, in a few claims. The terminal, the Markdown summary and the page all say these."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, permutations
from statistics import fmean

from ..analysis.classes import ClassBoard
from ..analysis.compare import Analysis, Comparison
from ..analysis.ranking import cheapest
from ..analysis.truth import TruthBoard
from ..analysis.usage import cost_per_answer
from ..core.errors import shorten
from .blocks import plural
from .catches import MOST_CATCHES, against_base, catches, moved, moved_groups, moved_metrics
from .claim import Claim, at_most, price_clause, rank_text, run_names
from .figures import change_text, cost_text, interval_text, means_text, score_text
from .flaws import errors_of, flaws_of, is_among, leading_errors, most_left_out, partial_costs
from .gaps import HELD_BACK
from .race_claims import of_race, race_marks, saving
from .truth import corrected_by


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
    return [*claims, _best(analysis), *catches(analysis, "It"), *marks, *flaws_of(analysis, [best], explained), *others]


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
