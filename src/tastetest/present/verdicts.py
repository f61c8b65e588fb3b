"""A comparison in plain words. The terminal, the Markdown summary and the report all say these."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from ..analysis.classes import ClassBoard
from ..analysis.compare import Analysis, Comparison
from ..analysis.difference import Difference
from ..analysis.ranking import Rank, cheapest
from ..analysis.usage import cost_per_answer, latency
from ..core.errors import listed
from . import classes, reliability
from .blocks import MOST_GROUPS, Block, Grid, Heading, case_list, p_text, plural
from .figures import change_text, cost_text, interval_text, latency_text, score_text
from .scores import metric_lines, unit_text, what_passes


def describe(analysis: Analysis) -> list[Block]:
    """The whole analysis: the ranking of three or more runs, then each comparison."""
    if len(analysis.runs) == 1:
        by_class = classes.describe(analysis.classes, analysis.classes.runs[0]) if analysis.classes else ()
        return [Heading(analysis.runs[0].run.name), *scores_alone(analysis), *by_class]
    blocks: list[Block] = [Heading(warning) for warning in left_out(analysis)]
    if len(analysis.runs) > 2:
        blocks += _ranking(analysis) if analysis.ranking else ["Not ranked: no case is in all of the runs."]
    for comparison in analysis.comparisons:
        blocks += [Heading(headline(comparison)), *group_verdicts(comparison), *caveats(comparison)]
        blocks += every_time(comparison, analysis)
        if comparison.scoreboard is analysis.scoreboards[0] and (price := price_of_change(comparison)):
            blocks.append(price)
        blocks += _group_table(comparison, analysis.by or "")
        if isinstance(comparison.scoreboard, ClassBoard) and comparison.scoreboard.columns.accuracy in analysis.metrics:
            continue  # the cases that flipped are those of accuracy
        if comparison.lost:
            blocks.append(_flips("Lost", comparison.lost, analysis.questions))
        if comparison.gained:
            blocks.append(_flips("Gained", comparison.gained, analysis.questions))
    return blocks


def scores_alone(analysis: Analysis) -> Iterator[str]:
    """The scores of a run that has no base."""
    for scoreboard in analysis.scoreboards:
        yield from metric_lines(scoreboard)
    if (clusters := analysis.clusters).column:
        yield unit_text(clusters.column, len(set(clusters.of.values())), len(clusters.of))


def every_time(comparison: Comparison, analysis: Analysis) -> Iterator[str]:
    """For each of the two runs that has repeats, how often a case passes in all of them."""
    for side in (comparison.base, comparison.candidate):
        if side.reliability:
            yield from reliability.describe(side.run.name, side.reliability, analysis.questions)


def left_out(analysis: Analysis) -> list[str]:
    """For each comparison that leaves many cases out, how many and why. These come before any verdict."""
    warnings = (
        f"Only {each.overall.n:,} of {plural(each.cases, 'case')} can be compared. {' '.join(_gaps(each))}"
        for each in analysis.comparisons
        if each.is_partial
    )
    return list(dict.fromkeys(warnings))


def claim(verdict: str, candidate: str, base: str) -> str:
    """A verdict as the start of a sentence."""
    if verdict == "unclear":
        return f"It is unclear whether {candidate} differs from {base}"
    return f"{candidate} is {verdict} than {base}"


def evidence(comparison: Comparison) -> str:
    """The figures behind the overall verdict."""
    result, scoreboard = comparison.overall, comparison.scoreboard
    if not result.n:
        return "no case has a score in both."
    if not comparison.is_tested:
        return (
            f"{_means(comparison, result)}, {change_text(scoreboard, result.difference)} ({plural(result.n, 'case')})."
        )
    corrected = "" if result.p_adjusted == result.p_value else f", {p_text(result.p_adjusted)} once corrected"
    return (
        f"{_means(comparison, result)}, {change_text(scoreboard, result.difference)} "
        f"(95% interval {interval_text(scoreboard, result)}; "
        f"{p_text(result.p_value)}{corrected}; {plural(result.n, 'case')})."
    )


def _means(comparison: Comparison, result: Difference) -> str:
    return " to ".join(score_text(comparison.scoreboard, mean) for mean in (result.base_mean, result.candidate_mean))


def headline(comparison: Comparison) -> str:
    """The overall verdict with its evidence."""
    said = claim(comparison.overall.verdict, comparison.candidate.run.name, comparison.base.run.name)
    return f"{said} on {comparison.scoreboard.metric}: {evidence(comparison)}"


def group_verdicts(comparison: Comparison) -> Iterator[str]:
    """The categories with a clear verdict, the worse ones first. A lone category would only repeat the headline."""
    if len(comparison.groups) < 2:
        return
    for verdict in ("worse", "better"):
        for group, result in comparison.groups.items():
            if result.verdict == verdict:
                p_value = p_text(result.p_adjusted)
                yield f"In {group} it is {verdict}: {_means(comparison, result)} ({p_value} once corrected)."


def caveats(comparison: Comparison) -> Iterator[str]:
    """What a reader needs in order to weigh the verdict."""
    result, scoreboard = comparison.overall, comparison.scoreboard
    if not comparison.is_partial:
        yield from _gaps(comparison)
    yield from what_passes(scoreboard)
    if comparison.cluster and comparison.clusters:
        yield unit_text(comparison.cluster, comparison.clusters, result.n)
    if not comparison.is_tested:
        yield f"A run that could stop early gets no verdict on {scoreboard.metric}. Run it without --until-decided."
        return
    if result.held_back:
        yield "It is not called better: the gain is gone if its unscored and missing cases count as the worst score."
    elif result.verdict == "unclear" and result.n:
        yield _what_would_settle(comparison)
    if scoreboard.direction < 0:
        yield f"A lower {scoreboard.metric} is better."
    if comparison.base.repeat_means or comparison.candidate.repeat_means:
        yield _noise(comparison)
    if comparison.sequential:
        yield _early_stop(comparison)


def _gaps(comparison: Comparison) -> Iterator[str]:
    base, candidate = comparison.base, comparison.candidate
    for side, other in ((base, candidate), (candidate, base)):
        if side.unscored:
            yield f"{side.run.name} has {plural(side.unscored, 'unscored row')} of {len(side.run.trials):,}."
        if side.unmatched:
            yield f"{plural(side.unmatched, 'unmatched case')} of {side.run.name}, missing from {other.run.name}."


def _what_would_settle(comparison: Comparison) -> str:
    result = comparison.overall
    if result.detectable_difference:
        size = change_text(comparison.scoreboard, result.detectable_difference, signed=False)
        power, gap = f"could have shown a gap of about {size}", "one half that size"
    else:
        power, gap = "are too few to decide", "a large gap"
    if result.difference:
        gap = "this one"
    return f"These cases {power}; about {result.cases_needed:,} cases would settle {gap}."


def _noise(comparison: Comparison) -> str:
    scoreboard, spreads = comparison.scoreboard, []
    for side in (comparison.base, comparison.candidate):
        if side.repeat_means:
            low, high = min(side.repeat_means), max(side.repeat_means)
            spreads.append(
                f"{side.run.name} {score_text(scoreboard, low)} to {score_text(scoreboard, high)} "
                f"(spread {change_text(scoreboard, high - low, signed=False)})"
            )
    change = change_text(scoreboard, comparison.overall.difference)
    return f"Noise between repeats: {'; '.join(spreads)}; the change is {change}."


def _early_stop(comparison: Comparison) -> str:
    record, sentences = comparison.candidate.run.record, []
    if record.cases_not_run:
        sentences.append(f"The run stopped early, with {plural(record.cases_not_run, 'case')} not run.")
    sentences.append("The test and the intervals are anytime-valid ones.")
    if record.groups_not_run:
        sentences.append(f"Never seen: {listed(record.groups_not_run)}.")
    return " ".join(sentences)


def price_of_change(comparison: Comparison) -> str:
    """How cost and latency change from the base to the candidate. Empty if neither is known."""
    base, candidate, sentences = comparison.base.run, comparison.candidate.run, []
    if cost_per_answer(base) or cost_per_answer(candidate):
        sentences.append(f"Cost per 1,000 answers: {cost_text(base)} to {cost_text(candidate)}.")
    if latency(base) or latency(candidate):
        sentences.append(f"Median latency: {latency_text(base)} to {latency_text(candidate)}.")
    return " ".join(sentences)


def recommendation(analysis: Analysis) -> str:
    """The best run, and the cheapest that keeps up with it."""
    best, thrifty, scoreboard = analysis.ranking[0], cheapest(analysis.ranking), analysis.scoreboards[0]
    lead = f"{best.run.name} ranks first on {scoreboard.metric}"
    if any(each.base.unmatched or each.candidate.unmatched for each in analysis.comparisons):
        lead += f" over the {plural(best.mean.cases, 'case')} that all the runs have"
    if thrifty is None:
        return f"{lead}. No cost is known for the runs that keep up with it."
    among = "" if all(cost_per_answer(rank.run) for rank in analysis.ranking) else " among those with a known cost"
    if thrifty is best:
        return f"{lead}, and is also the cheapest that is not shown to be worse{among}."
    return (
        f"{lead}. The cheapest that is not shown to be worse{among} is {thrifty.run.name} "
        f"({cost_text(thrifty.run)} against {cost_text(best.run)} per 1,000 answers); "
        f"it could still be up to {change_text(scoreboard, thrifty.could_be_worse_by, signed=False)} worse."
    )


def _ranking(analysis: Analysis) -> Iterator[Block]:
    scoreboard = analysis.scoreboards[0]
    rows = [
        [
            f"{number}. {rank.run.name}",
            score_text(scoreboard, rank.mean.value),
            _standing(rank),
            cost_text(rank.run),
            latency_text(rank.run),
        ]
        for number, rank in enumerate(analysis.ranking, 1)
    ]
    yield Heading(recommendation(analysis))
    yield Grid(["", scoreboard.metric, "", "per 1,000", "latency"], rows)
    if any(each.base.unscored or each.candidate.unscored for each in analysis.comparisons):
        yield "In this ranking, an unscored case counts as the worst score."


def _standing(rank: Rank) -> str:
    if rank.behind is None:
        return "best"
    return "worse" if rank.shown_worse else "not shown worse"


def sorted_groups(comparison: Comparison) -> list[tuple[str, Difference]]:
    """From the largest loss to the largest gain."""
    direction = comparison.scoreboard.direction
    return sorted(comparison.groups.items(), key=lambda item: (item[1].difference or 0) * direction)


def _group_table(comparison: Comparison, by: str) -> Iterator[Block]:
    scoreboard, groups = comparison.scoreboard, sorted_groups(comparison)
    clear_ones_beyond = [(group, result) for group, result in groups[MOST_GROUPS:] if result.verdict != "unclear"]
    rows = [
        [
            group,
            str(result.n),
            score_text(scoreboard, result.base_mean),
            score_text(scoreboard, result.candidate_mean),
            change_text(scoreboard, result.difference, unit=False),
            interval_text(scoreboard, result),
            result.verdict,
        ]
        for group, result in groups[:MOST_GROUPS] + clear_ones_beyond
    ]
    if rows:
        yield Grid([by, "cases", "base", "candidate", "change", "95% interval", "verdict"], rows)
    if len(rows) < len(groups):
        yield f"{len(groups) - len(rows)} more are unclear; --json and --html have them all."


def _flips(word: str, keys: Sequence[Hashable], questions: Mapping[Hashable, str]) -> str:
    return f"{word} on {plural(len(keys), 'case')}: {case_list(keys, questions)}"
