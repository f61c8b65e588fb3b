"""A comparison in plain words. The terminal, the Markdown summary and the report all say these."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from ..analysis.classes import ClassBoard
from ..analysis.compare import Analysis, Comparison
from ..analysis.difference import Difference
from ..analysis.usage import cost_per_answer, latency
from ..core.errors import listed
from .blocks import Block, Grid, Heading, case_list, p_text, plural
from .classes import describe_classes
from .conclusion import conclusion
from .differences import describe_differences
from .figures import change_text, cost_text, interval_text, latency_text, means_text, score_text, verdict_claim
from .gaps import HELD_BACK, gaps, left_out
from .ranking import describe_ranking
from .reliability import describe_reliability
from .scores import metric_lines, unit_text, what_passes
from .truth import truth_notes

_ALL_GROUPS_UP_TO = 12


def describe_comparison(analysis: Analysis, *, conclusion_first: bool = False) -> list[Block]:
    """The whole analysis. In a terminal the conclusion comes last, so that it stays on screen."""
    if len(analysis.runs) == 1:
        by_class = describe_classes(analysis.classes, analysis.classes.runs[0]) if analysis.classes else ()
        return [Heading(analysis.runs[0].run.name), *scores_alone(analysis), *by_class]
    details = list(describe_differences([each.run for each in analysis.runs]))
    if len(analysis.runs) == 2:
        details += of_two(analysis)
    else:
        details += describe_ranking(analysis)
        details += dict.fromkeys(note for each in analysis.comparisons for note in _how_to_read(each))
    lead, *rest = (each.text for each in conclusion(analysis))
    claims: list[Block] = [Heading(lead), *rest]
    return claims + details if conclusion_first else details + claims


def _how_to_read(comparison: Comparison) -> Iterator[str]:
    yield from truth_notes(comparison)
    yield from what_passes(comparison.scoreboard)
    if comparison.cluster and comparison.clusters:
        yield unit_text(comparison.cluster, comparison.clusters, comparison.overall.n)
    if comparison.scoreboard.direction < 0:
        yield f"A lower {comparison.scoreboard.metric} is better."
    if (look := comparison.candidate.run.record.sealed_test) > 1:
        yield f"This was test number {look} on these sealed cases, and the p-value of a gain is corrected for that."
    if comparison.sequential and comparison.is_tested:
        yield _early_stop(comparison)


def of_two(analysis: Analysis) -> list[Block]:
    """Each metric's verdict with its evidence, its categories and the cases that flipped."""
    blocks: list[Block] = [Heading(warning) for warning in left_out_lines(analysis)]
    for comparison in analysis.comparisons:
        blocks += [Heading(headline(comparison)), *caveats(comparison), *every_time(comparison, analysis)]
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
            yield from describe_reliability(side.run.name, side.reliability, analysis.questions)


def left_out_lines(analysis: Analysis) -> list[str]:
    """For each comparison that leaves many cases out, how many and why. These come before any verdict."""
    return list(dict.fromkeys(left_out(each) for each in analysis.comparisons if each.is_partial))


def evidence(comparison: Comparison) -> str:
    """The figures behind the overall verdict."""
    result, scoreboard = comparison.overall, comparison.scoreboard
    if not result.n:
        return "no case has a score in both."
    if not comparison.is_tested:
        change = change_text(scoreboard, result.difference)
        return f"{means_text(scoreboard, result)}, {change} ({plural(result.n, 'case')})."
    how = "with its gaps at the worst score" if result.held_back else "once corrected"
    corrected = "" if p_text(result.p_adjusted) == p_text(result.p_value) else f", {p_text(result.p_adjusted)} {how}"
    return (
        f"{means_text(scoreboard, result)}, {change_text(scoreboard, result.difference)} "
        f"(95% interval {interval_text(scoreboard, result)}; "
        f"{p_text(result.p_value)}{corrected}; {plural(result.n, 'case')})."
    )


def headline(comparison: Comparison) -> str:
    """The overall verdict with its evidence."""
    said = verdict_claim(comparison.overall.verdict, comparison.candidate.run.name, comparison.base.run.name)
    return f"{said} on {comparison.scoreboard.metric}: {evidence(comparison)}"


def caveats(comparison: Comparison) -> Iterator[str]:
    """What a reader needs in order to weigh the verdict."""
    result, scoreboard = comparison.overall, comparison.scoreboard
    if not comparison.is_partial:
        yield from gaps(comparison)
    yield from _how_to_read(comparison)
    if not comparison.is_tested:
        fix = f"Run it without {comparison.stopping_flag}."
        yield f"A run that could stop early gets no verdict on {scoreboard.metric}. {fix}"
        return
    if result.held_back:
        yield f"It is not called better: {HELD_BACK}."
    elif result.verdict == "unclear" and result.n and not comparison.uncorrected:
        yield _what_would_settle(comparison)
    if any(len(set(side.repeat_means)) > 1 for side in (comparison.base, comparison.candidate)):
        yield _noise(comparison)


def _what_would_settle(comparison: Comparison) -> str:
    result = comparison.overall
    if result.detectable_difference:
        size = change_text(comparison.scoreboard, result.detectable_difference, signed=False)
        power = f"could have shown a gap of about {size}"
    else:
        power = "are too few to decide"
    # A gap of a case or two says nothing of the true one, and so nothing of how many cases it would take.
    if abs(result.difference or 0) * result.n <= 2.001 * comparison.scoreboard.span:
        return f"These cases {power}."
    return f"These cases {power}; about {result.cases_needed:,} cases would settle this one."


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
    if record.race or comparison.base.not_drawn or comparison.candidate.not_drawn:
        return "The tests and intervals are anytime-valid ones, each on the cases that both runs drew."
    if record.cases_not_run:
        sentences.append(f"The run stopped early, with {plural(record.cases_not_run, 'case')} not run.")
    sentences.append("The test and the intervals are anytime-valid ones.")
    if record.groups_not_run:
        sentences.append(f"Never seen: {listed(record.groups_not_run)}.")
    return " ".join(sentences)


def price_of_change(comparison: Comparison) -> str:
    """How cost and latency change from the base to the candidate. Empty if neither is known."""
    base, candidate, sentences = comparison.base.run, comparison.candidate.run, []
    if cost_per_answer(base).usd or cost_per_answer(candidate).usd:
        sentences.append(f"Cost per 1,000 answers: {cost_text(base)} to {cost_text(candidate)}.")
    if latency(base) or latency(candidate):
        sentences.append(f"Median latency: {latency_text(base)} to {latency_text(candidate)}.")
    return " ".join(sentences)


def sorted_groups(comparison: Comparison) -> list[tuple[str, Difference]]:
    """From the largest loss to the largest gain."""
    direction = comparison.scoreboard.direction
    return sorted(comparison.groups.items(), key=lambda item: (item[1].difference or 0) * direction)


def _group_table(comparison: Comparison, by: str) -> Iterator[Block]:
    scoreboard, groups = comparison.scoreboard, sorted_groups(comparison)
    moved = [(group, result) for group, result in groups if result.verdict != "unclear"]
    shown = groups if len(groups) <= _ALL_GROUPS_UP_TO else moved[:_ALL_GROUPS_UP_TO]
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
        for group, result in shown
    ]
    if rows:
        yield Grid([by, "cases", "base", "candidate", "change", "95% interval", "verdict"], rows)
    if len(rows) < len(groups):
        more = f"{len(moved) - len(rows)} more moved, and " if len(moved) > len(rows) else ""
        unmoved = f"{len(groups) - len(moved)} show no clear change"
        yield f"Of {len(groups)} categories, {more}{unmoved}. `tastetest view` has them all."


def _flips(word: str, keys: Sequence[Hashable], questions: Mapping[Hashable, str]) -> str:
    return f"{word} on {plural(len(keys), 'case')}: {case_list(keys, questions)}"
