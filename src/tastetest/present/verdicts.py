"""A comparison in plain words. The terminal, the Markdown summary and the report all say these."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from ..analysis.compare import Analysis, Comparison, Difference, Rank
from ..analysis.experiment import Experiment
from ..analysis.measure import Measure
from ..core.errors import listed
from .blocks import Block, Grid, Heading, case_label, dollars, p_text, plural
from .summary import MOST_GROUPS

_FLIPS_SHOWN = 10


def interval_text(result: Difference, measure: Measure) -> str:
    return " to ".join(measure.show_change(end, unit=False) for end in result.interval or ()) or "-"


def claim(verdict: str, candidate: str, base: str) -> str:
    if verdict == "unclear":
        return f"It is unclear whether {candidate} differs from {base}"
    return f"{candidate} is {verdict} than {base}"


def evidence(comparison: Comparison) -> str:
    result, measure = comparison.overall, comparison.measure
    if not result.n:
        return "no case has a score in both."
    corrected = "" if result.p_adjusted == result.p_value else f", {p_text(result.p_adjusted)} once corrected"
    return (
        f"{measure.show(result.base_mean)} to {measure.show(result.candidate_mean)}, "
        f"{measure.show_change(result.difference)} (95% interval {interval_text(result, measure)}; "
        f"{p_text(result.p_value)}{corrected}; {plural(result.n, 'case')})."
    )


def headline(comparison: Comparison) -> str:
    said = claim(comparison.overall.verdict, comparison.candidate.name, comparison.base.name)
    return f"{said} on {comparison.measure.name}: {evidence(comparison)}"


def group_verdicts(comparison: Comparison) -> Iterator[str]:
    measure = comparison.measure
    for verdict in ("worse", "better"):
        for group, result in comparison.groups.items():
            if result.verdict == verdict and len(comparison.groups) > 1:
                yield (
                    f"In {group} it is {verdict}: {measure.show(result.base_mean)} to "
                    f"{measure.show(result.candidate_mean)} ({p_text(result.p_adjusted)} once corrected)."
                )


def gaps(comparison: Comparison) -> Iterator[str]:
    """What was left out of the pairs."""
    runs = (comparison.base, comparison.candidate)
    for run, other, unscored, extra in zip(runs, runs[::-1], comparison.unscored, comparison.unmatched, strict=True):
        if unscored:
            yield f"{run.name} has {plural(unscored, 'unscored row')} of {len(run.table):,}."
        if extra:
            yield f"{plural(extra, 'unmatched case')} of {run.name}, missing from {other.name}."


def caveats(comparison: Comparison) -> Iterator[str]:
    result, measure = comparison.overall, comparison.measure
    yield from gaps(comparison)
    if result.held_back:
        yield "It is not called better: the gain is gone if its unscored and missing cases count as the worst score."
    elif result.verdict == "unclear" and result.n:
        reach = result.detectable_difference
        could = (
            f"could have shown a gap of about {measure.show_change(reach, '')}" if reach else "are too few to decide"
        )
        gap = "this one" if result.difference else "one half that size" if reach else "a large gap"
        yield f"These cases {could}; about {result.cases_needed:,} cases would settle {gap}."
    if measure.direction < 0:
        yield f"A lower {measure.name} is better."
    if any(comparison.repeat_means):
        spreads = [
            f"{run.name} {measure.show(min(means))} to {measure.show(max(means))} "
            f"(spread {measure.show_change(max(means) - min(means), '')})"
            for run, means in zip((comparison.base, comparison.candidate), comparison.repeat_means, strict=True)
            if means
        ]
        yield f"Noise between repeats: {'; '.join(spreads)}; the change is {measure.show_change(result.difference)}."
    if comparison.sequential:
        record = comparison.candidate.record
        stopped = f"The run stopped early, with {plural(record.cases_not_run, 'case')} not run. " * bool(
            record.cases_not_run
        )
        unseen = f" Never seen: {listed(record.groups_not_run)}." * bool(record.groups_not_run)
        yield f"{stopped}The test and the intervals are anytime-valid ones.{unseen}"


def cost_text(run: Experiment) -> str:
    return dollars(run.cost_per_row and run.cost_per_row * 1000)


def latency_text(run: Experiment) -> str:
    return f"{run.latencies[0]:.2f} s" if run.latencies else "unknown"


def price_of_change(base: Experiment, candidate: Experiment) -> str | None:
    parts = []
    if base.cost_per_row or candidate.cost_per_row:
        parts.append(f"Cost per 1,000 answers: {cost_text(base)} to {cost_text(candidate)}.")
    if base.latencies or candidate.latencies:
        parts.append(f"Median latency: {latency_text(base)} to {latency_text(candidate)}.")
    return " ".join(parts) or None


def recommendation(analysis: Analysis) -> str:
    best, cheapest, measure = analysis.ranking[0], analysis.cheapest, analysis.measures[0]
    lead = f"{best.experiment.name} ranks first on {measure.name}"
    if cheapest is None:
        return f"{lead}. No cost is known for the runs that keep up with it."
    unpriced = " among those with a known cost" * any(not rank.experiment.cost_per_row for rank in analysis.ranking)
    if cheapest is best:
        return f"{lead}, and is also the cheapest that is not shown to be worse{unpriced}."
    return (
        f"{lead}. The cheapest that is not shown to be worse{unpriced} is {cheapest.experiment.name} "
        f"({cost_text(cheapest.experiment)} against {cost_text(best.experiment)} per 1,000 answers); "
        f"it could still be up to {measure.show_change(_could_be_worse_by(cheapest, measure), '')} worse."
    )


def _could_be_worse_by(rank: Rank, measure: Measure) -> float:
    ends = rank.behind.interval if rank.behind and rank.behind.interval else (0.0, 0.0)
    return max(0.0, *(-end * measure.direction for end in ends))


def describe(analysis: Analysis) -> list[Block]:
    blocks: list[Block] = []
    measure = analysis.measures[0]
    if len(analysis.experiments) > 2 and analysis.ranking:
        rows = [
            [
                f"{place}. {rank.experiment.name}",
                measure.show(rank.mean.value),
                "best" if not rank.behind else "worse" if rank.behind.verdict == "worse" else "not shown worse",
                cost_text(rank.experiment),
                latency_text(rank.experiment),
            ]
            for place, rank in enumerate(analysis.ranking, 1)
        ]
        blocks += [Heading(recommendation(analysis)), Grid(["", measure.name, "", "per 1,000", "latency"], rows)]
        if any(any(each.unscored) or each.unmatched[0] for each in analysis.comparisons):
            blocks.append("In this ranking, an unscored or missing case counts as the worst score.")
    for comparison in analysis.comparisons:
        blocks += [Heading(headline(comparison)), *group_verdicts(comparison), *caveats(comparison)]
        if comparison.measure is measure and (price := price_of_change(comparison.base, comparison.candidate)):
            blocks.append(price)
        blocks += _group_table(comparison, analysis.by or "")
        blocks += [
            _flips(word, keys) for word, keys in (("Lost", comparison.lost), ("Gained", comparison.gained)) if keys
        ]
    return blocks


def sorted_groups(comparison: Comparison) -> list[tuple[str, Difference]]:
    """From the largest loss to the largest gain."""
    return sorted(comparison.groups.items(), key=lambda item: (item[1].difference or 0) * comparison.measure.direction)


def _group_table(comparison: Comparison, by: str) -> Iterator[Block]:
    measure, groups = comparison.measure, sorted_groups(comparison)
    shown = [item for place, item in enumerate(groups) if place < MOST_GROUPS or item[1].verdict != "unclear"]
    rows = [
        [
            group,
            str(result.n),
            measure.show(result.base_mean),
            measure.show(result.candidate_mean),
            measure.show_change(result.difference, unit=False),
            interval_text(result, measure),
            result.verdict,
        ]
        for group, result in shown
    ]
    if rows:
        yield Grid([by, "cases", "base", "candidate", "change", "95% interval", "verdict"], rows)
    if len(shown) < len(groups):
        yield f"{len(groups) - len(shown)} more are unclear; --json and --html have them all."


def _flips(word: str, keys: Sequence[Hashable]) -> str:
    more = f" and {len(keys) - _FLIPS_SHOWN:,} more" if len(keys) > _FLIPS_SHOWN else ""
    return f"{word} on {plural(len(keys), 'case')}: {', '.join(map(case_label, keys[:_FLIPS_SHOWN]))}{more}"


def as_json(analysis: Analysis) -> dict[str, Any]:
    sides = ("base", "candidate")
    comparisons = [
        {
            "base": each.base.name,
            "candidate": each.candidate.name,
            "metric": each.measure.name,
            **asdict(each.overall),
            "higher_is_better": each.measure.direction > 0,
            "test": "anytime-valid" if each.sequential else "sign-flip",
            "unscored": dict(zip(sides, each.unscored, strict=True)),
            "unmatched": dict(zip(sides, each.unmatched, strict=True)),
            "repeat_means": dict(zip(sides, each.repeat_means, strict=True)),
            "groups": [{"group": group, **asdict(result)} for group, result in each.groups.items()],
            "gained": each.gained,
            "lost": each.lost,
        }
        for each in analysis.comparisons
    ]
    ranking = [
        {
            "name": rank.experiment.name,
            "mean": rank.mean.value,
            "interval": rank.mean.interval,
            "shown_worse": bool(rank.behind and rank.behind.verdict == "worse"),
            "could_be_worse_by": _could_be_worse_by(rank, analysis.measures[0]),
            "cost_usd_per_row": rank.experiment.cost_per_row,
            "latency_s_p50": rank.experiment.latencies and rank.experiment.latencies[0],
        }
        for rank in analysis.ranking
    ]
    cheapest = analysis.cheapest
    return {"comparisons": comparisons, "ranking": ranking, "cheapest": cheapest and cheapest.experiment.name}
