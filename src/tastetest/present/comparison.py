"""A comparison of two or more runs in words and tables, for the terminal and the Markdown summary."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain

from ..analysis.compare import Analysis, Comparison
from ..analysis.overview import settings_of
from ..analysis.scoreboard import Difference, Mean, Scoreboard
from ..analysis.usage import known
from ..core.errors import listed, shorten
from ..core.run import Run
from .blocks import Block, Grid, Heading, as_prompt_text, case_list, plural, price_text, word_diff
from .conclusion import conclusion
from .figures import (
    change_text,
    cost_per_thousand,
    cost_text,
    describe_classes,
    describe_reliability,
    difference_text,
    figure_text,
    interval_text,
    latency_text,
    macro_f1_line,
    metric_lines,
    most_cases_text,
    score_text,
    side_texts,
    unit_text,
    what_passes,
)
from .judges import truth_notes
from .race import describe_race, sequential_test_note, short_base_note
from .verdict import NOT_CALLED_BETTER, doubt_text, gaps, headline, left_out, margin_text, worst_cases

NOT_SET = "-"
_MOST_DIFF_LINES = 4
_ALL_GROUPS_UP_TO = 12
_MOVED_GROUPS_SHOWN = 6
_MARKS = {"worse": " (-)", "better": " (+)"}


def describe_comparison(analysis: Analysis, *, conclusion_first: bool = False) -> list[Block]:
    """The whole analysis. In a terminal the conclusion comes last, so that it stays on screen."""
    if len(analysis.runs) == 1:
        blocks: list[Block] = [Heading(analysis.runs[0].run.name), *_scores_alone(analysis)]
        if analysis.classes:
            blocks += describe_classes(analysis.classes, analysis.classes.runs[0])
        return blocks
    details = list(_describe_differences([each.run for each in analysis.runs]))
    if len(analysis.runs) == 2:
        details += describe_two_runs(analysis)
    else:
        details += _describe_ranking(analysis)
        notes: list[str] = []
        for comparison in analysis.comparisons:
            notes += _how_to_read(comparison)
            notes += dataset_changes(comparison, analysis.questions)
            if comparison.no_worse is not None:
                notes.append(margin_text(comparison))
        details += dict.fromkeys(notes)  # each note once
    lead, *rest = [claim.text for claim in conclusion(analysis)]
    claims: list[Block] = [Heading(lead), *rest]
    if conclusion_first:
        return claims + details
    return details + claims


def describe_two_runs(analysis: Analysis) -> list[Block]:
    """Each metric's verdict with its evidence, its categories and the cases that flipped."""
    warnings = dict.fromkeys(left_out(each) for each in analysis.comparisons if each.is_partial)
    blocks: list[Block] = list(map(Heading, warnings))
    blocks += dataset_changes(analysis.comparisons[0], analysis.questions)
    for comparison in analysis.comparisons:
        blocks += [Heading(headline(comparison)), *caveats(comparison), *reliability_lines(comparison, analysis)]
        if comparison.scoreboard is analysis.scoreboards[0]:
            price = price_of_change(comparison)
            if price:
                blocks.append(price)
        blocks += _group_table(comparison, analysis.by or "")
        if not comparison.scoreboard.has_case_scores and comparison.scoreboard.score_column in analysis.metrics:
            continue  # the cases that flipped are those of accuracy
        if comparison.lost:
            blocks.append(_flips("Lost", comparison.lost, analysis.questions))
        if comparison.gained:
            blocks.append(_flips("Gained", comparison.gained, analysis.questions))
    return blocks


def dataset_changes(comparison: Comparison, questions: Mapping[Hashable, str]) -> Iterator[str]:
    """List the cases that were added to the dataset or removed from it, which are not compared."""
    for word, cases in (("Added", comparison.added), ("Removed", comparison.removed)):
        if cases:
            count = plural(len(cases), "case")
            yield f"{word} since {comparison.base.run.name}, and not compared, {count}: {case_list(cases, questions)}"


def caveats(comparison: Comparison) -> Iterator[str]:
    """What a reader needs in order to weigh the verdict."""
    result, scoreboard = comparison.overall, comparison.scoreboard
    if not comparison.is_partial:
        yield from gaps(comparison)
    yield from (f"{sentence}." for sentence in worst_cases(comparison))
    if comparison.no_worse is not None:
        yield margin_text(comparison)
    yield from _how_to_read(comparison)
    if not comparison.is_tested:
        fix = f"Run it without {comparison.stopping_flag}."
        yield f"A run that could stop early gets no verdict on {scoreboard.metric}. {fix}"
        return
    if result.rests_on_reading:
        yield f"Whether they differ rests on {doubt_text(scoreboard)}."
    elif result.held_back:
        yield NOT_CALLED_BETTER
    elif result.verdict == "unclear" and result.cases_needed and comparison.no_worse is None:
        yield _what_would_settle(comparison)
    if any(len(set(side.repeat_means)) > 1 for side in (comparison.base, comparison.candidate)):
        yield _noise(comparison)


def reliability_lines(comparison: Comparison, analysis: Analysis) -> Iterator[str]:
    """For each of the two runs that has repeats, how often a case passes in all of them."""
    for side in (comparison.base, comparison.candidate):
        if side.reliability:
            yield from describe_reliability(side.run.name, side.reliability, analysis.questions)


def price_of_change(comparison: Comparison) -> str:
    """How cost and latency change from the base to the candidate. Empty if neither is known."""
    runs, sentences = (comparison.base.run, comparison.candidate.run), []
    before, after = map(cost_per_thousand, runs)
    if before.usd or after.usd:
        sentences.append(f"Cost per 1,000 answers: {price_text(before)} to {price_text(after)}.")
    if any(known(run, "latency_s") for run in runs):
        sentences.append(f"Median latency: {' to '.join(map(latency_text, runs))}.")
    return " ".join(sentences)


def differences(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Each of model, prompt, other settings, dataset, repeats and judge that differs, with a value for each run.

    Prompts or datasets that share a name and not their content are told apart by a version number.
    """
    settings = list(map(settings_of, runs))
    values: dict[str, list[str]] = {}
    for of_one_run in settings:
        for name in of_one_run:
            values[name] = [own.get(name, "") for own in settings]
    values["prompt"] = _versions(values["prompt"], [as_prompt_text(run.record.prompt_text) for run in runs])

    of_the_run = {}
    hashes = [run.record.dataset_hash for run in runs]
    if len(set(hashes) - {""}) > 1:  # a file's name says nothing: `score` records that of the experiment
        of_the_run["dataset"] = _versions(list(map(_dataset, runs)), hashes)
    of_the_run["repeats"] = [str(len({trial.repeat for trial in run.trials})) for run in runs]
    of_the_run["judge"] = [run.judge_model for run in runs]
    for name, own in of_the_run.items():
        label = f"{name} of the run" if name in values else name  # a setting may have the same name
        values[label] = own

    differing = {}
    for name, own in values.items():
        if len(set(own)) > 1:
            differing[name] = [value or NOT_SET for value in own]
    return differing


def _dataset(run: Run) -> str:
    return f"{run.record.dataset} {run.record.part}".strip()


def _versions(names: Sequence[str], contents: Sequence[str]) -> list[str]:
    """Each name, numbered where it stands for several contents. An empty content is one that is not known."""
    versions: defaultdict[str, list[str]] = defaultdict(list)
    for name, content in zip(names, contents, strict=True):
        if content and content not in versions[name]:
            versions[name].append(content)
    labels = []
    for name, content in zip(names, contents, strict=True):
        if content and len(versions[name]) > 1:
            labels.append(f"{name} (version {versions[name].index(content) + 1})")
        else:
            labels.append(name)
    return labels


def _describe_differences(runs: Sequence[Run]) -> Iterator[Block]:
    """The settings that differ, and the words that changed in the prompt."""
    differing = differences(runs)
    if not differing:
        if all(run.record.eval for run in runs):
            yield Heading("No recorded setting differs. The app's code, or a prompt inside it, may.")
        return
    yield Heading(f"What differs: {listed(differing)}")
    if len(runs) == 2:
        for name, (before, after) in differing.items():
            yield f"{name}: {shorten(before)} -> {shorten(after)}"
    else:
        yield from _settings_table(differing, runs)
    yield from _prompt_changes(runs, differing.get("prompt", []))


def _settings_table(differing: Mapping[str, Sequence[str]], runs: Sequence[Run]) -> Iterator[Grid]:
    """A table of the settings that differ, leaving out those that the runs' names already show."""
    columns = {}
    for setting, values in differing.items():
        is_in_names = all(value in run.name for value, run in zip(values, runs, strict=True))
        if not is_in_names:
            columns[setting] = values
    if not columns:
        return
    rows = []
    for place, run in enumerate(runs):
        cells = [shorten(values[place], 40) for values in columns.values()]
        rows.append([run.name, *cells])
    yield Grid(["", *columns], rows)


def _prompt_changes(runs: Sequence[Run], names: Sequence[str]) -> Iterator[str]:
    """Show how each prompt differs from the base's, in a few lines in all."""
    base, *texts = [as_prompt_text(run.record.prompt_text) for run in runs]
    changed = {}
    for text, name in zip(texts, names[1:], strict=False):
        if base and text and text != base:
            changed[text] = name
    shown = list(changed.items())[:_MOST_DIFF_LINES]
    for text, name in shown:
        label = f"{shorten(name, 24)}: " if len(runs) > 2 else ""
        for line in word_diff(base, text, most=_MOST_DIFF_LINES // len(shown), width=96 - len(label)):
            yield label + line


def _scores_alone(analysis: Analysis) -> Iterator[str]:
    """The scores of a run that has no base."""
    for scoreboard in analysis.scoreboards:
        if analysis.classes and scoreboard is analysis.classes:
            yield macro_f1_line(analysis.classes, scoreboard.runs[0])
        else:
            yield from metric_lines(scoreboard)
    clusters = analysis.clusters
    if clusters.column:
        yield unit_text(clusters.column, len(set(clusters.of.values())), len(clusters.of))


def _how_to_read(comparison: Comparison) -> Iterator[str]:
    yield from truth_notes(comparison)
    yield from what_passes(comparison.scoreboard)
    if comparison.cluster and comparison.clusters:
        yield unit_text(comparison.cluster, comparison.clusters, comparison.overall.n)
    if comparison.scoreboard.direction < 0:
        yield f"A lower {comparison.scoreboard.metric} is better."
    look = comparison.candidate.run.record.sealed_test
    if look > 1:
        yield f"This was test number {look} on these sealed cases, and the p-value of a gain is corrected for that."
    if comparison.sequential and comparison.is_tested:
        yield sequential_test_note(comparison)


def _what_would_settle(comparison: Comparison) -> str:
    """For an unclear verdict, say how large a gap these cases could show, and how many cases would decide it."""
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
    """Set the spread between each run's repeats beside the change between the runs."""
    scoreboard = comparison.scoreboard
    spreads = []
    for side in (comparison.base, comparison.candidate):
        if side.repeat_means:
            low, high = min(side.repeat_means), max(side.repeat_means)
            spreads.append(
                f"{side.run.name} {score_text(scoreboard, low)} to {score_text(scoreboard, high)} "
                f"(spread {change_text(scoreboard, high - low, signed=False)})"
            )
    change = difference_text(scoreboard, comparison.overall)
    return f"Noise between repeats: {'; '.join(spreads)}; the change is {change}."


def _sorted_groups(comparison: Comparison) -> list[tuple[str, Difference]]:
    """From the largest loss to the largest gain."""
    direction = comparison.scoreboard.direction
    return sorted(comparison.groups.items(), key=lambda item: (item[1].difference or 0) * direction)


def _group_table(comparison: Comparison, by: str) -> Iterator[Block]:
    """A table of the change in each category. Of many categories, it has only those that clearly moved."""
    scoreboard = comparison.scoreboard
    groups = _sorted_groups(comparison)
    moved = [(group, result) for group, result in groups if result.shows("better") or result.shows("worse")]
    shown = groups if len(groups) <= _ALL_GROUPS_UP_TO else moved[:_ALL_GROUPS_UP_TO]
    rows = [
        [
            group,
            str(result.n),
            *side_texts(scoreboard, result),
            difference_text(scoreboard, result, unit=False),
            interval_text(scoreboard, result),
            _group_verdict(scoreboard, result),
        ]
        for group, result in shown
    ]
    if rows:
        yield Grid([by, "cases", "base", "candidate", "change", "95% interval", "verdict"], rows)
    if len(rows) < len(groups):
        yield _groups_not_shown(len(groups), len(moved), len(moved) - len(rows))


def _group_verdict(scoreboard: Scoreboard, result: Difference) -> str:
    if result.rests_on_most_cases:
        return most_cases_text(scoreboard, result)
    return result.verdict


def _flips(word: str, keys: Sequence[Hashable], questions: Mapping[Hashable, str]) -> str:
    return f"{word} on {plural(len(keys), 'case')}: {case_list(keys, questions)}"


def _describe_ranking(analysis: Analysis) -> Iterator[Block]:
    """Each run against the base, the best first, and then the categories that moved."""
    runs, first = _in_order(analysis), analysis.scoreboards[0]
    against_base = Heading(f"Against the base, {analysis.runs[0].run.name}")
    race = analysis.race
    if race:
        yield from describe_race(race, first)
        if len(analysis.scoreboards) > 1:
            yield from (against_base, runs_table(analysis))
        yield from short_base_note(analysis)
    else:
        yield from (against_base, runs_table(analysis))
        if analysis.ranking:
            yield from _cases_ranked(analysis)
    unscored = [f"{each.run.name} {each.unscored:,}" for each in first.runs if each.unscored]
    if unscored and (race is None or race.race.finished):
        yield (
            f"Unscored rows count as the worst {first.metric} in the ranking, and are left out of every change: "
            f"{listed(unscored, 4)}."
        )
    yield from _moved_groups(analysis, list(map(analysis.comparisons_of, runs)))


def runs_table(analysis: Analysis) -> Grid:
    """The runs down, the best first, and every metric, cost and latency across. A verdict is against the base.

    A lone metric leaves room for its change. The runs that are not ranked come last, with no number.
    """
    first, *others = analysis.scoreboards
    means = {rank.run: rank.mean for rank in analysis.ranking}
    header = ["", *analysis.metrics]
    if not others:
        header += ["change (95% interval)", "verdict"]
    rows = []
    for number, run in enumerate(runs_in_table(analysis), 1):
        own, name = analysis.comparisons_of(run), f"{number}. {run.name}"
        if run in analysis.not_ranked:
            name = f"{run.name} (not ranked: {plural(len(first.scores_of(run).cases), 'case')})"
        cells = [_score(first, run, means.get(run))]
        cells += [_score(board, run) for board in others]
        if not others:
            cells += _change(own)
        elif own:
            cells = [_with_verdict(cell, each.overall) for cell, each in zip(cells, own, strict=True)]
        rows.append([name, *cells, cost_text(run), latency_text(run)])
    return Grid([*header, "per 1,000", "latency"], rows)


def runs_in_table(analysis: Analysis) -> list[Run]:
    """The run of each row of `runs_table`."""
    return [*_in_order(analysis), *analysis.not_ranked]


def _in_order(analysis: Analysis) -> list[Run]:
    """The ranked runs, or if no case is in all of them, those that would have been."""
    if analysis.ranking:
        return [rank.run for rank in analysis.ranking]
    return [each.run for each in analysis.long_enough]


def _score(board: Scoreboard, run: Run, ranked_at: Mean | None = None) -> str:
    """The mean that a run was ranked at, or else its own."""
    return figure_text(board, ranked_at or board.overall(board.scores_of(run)))


def _with_verdict(score: str, result: Difference) -> str:
    verdict = _verdict_text(result)
    return score if verdict == "unclear" else f"{score} {verdict}"


def _verdict_text(result: Difference) -> str:
    """The verdict on the mean, or where that is not settled, the one on most cases."""
    if result.rests_on_most_cases:
        return f"{result.most_cases} on more {'clusters' if result.clusters else 'cases'}"
    return result.verdict


def _cases_ranked(analysis: Analysis) -> Iterator[str]:
    shared, changes = analysis.ranking[0].mean.cases, "Each change is on all that the base shares."
    if any(rank.mean.cases != shared for rank in analysis.ranking):
        counts = ", ".join(f"{rank.mean.cases:,}" for rank in analysis.ranking)
        yield "A run that a race dropped is scored on its own cases, and ranks last unless it is shown to be the best."
        yield f"From the top, the cases are: {counts}. {changes}"
    elif shared < max(own.cases for own in analysis.comparisons):
        yield f"The ranking is on the {shared:,} cases that all have. {changes}"


def _change(comparisons: list[Comparison]) -> list[str]:
    """A run's two cells in the ranking: its change on the first metric, and the verdict."""
    if not comparisons:
        return ["", "base"]
    board, result = comparisons[0].scoreboard, comparisons[0].overall
    if not result.n:
        return ["", "no scores"]
    change = difference_text(board, result, unit=False)
    if result.interval:
        change += f" ({interval_text(board, result)})"
    return [change, _verdict_text(result)]


def _group_cell(analysis: Analysis, board: Scoreboard, own: list[Comparison], group: str) -> str:
    """A run's mean in a category, with its verdict. The base has no comparisons of its own."""
    results = [each.groups[group] for each in own or analysis.comparisons if each.scoreboard is board]
    result = max(results, key=lambda result: result.n)
    before, after = side_texts(board, result)
    if not own:
        return before
    if not result.n:
        return "-"
    mark = next((mark for verdict, mark in _MARKS.items() if result.shows(verdict)), "")
    return after + mark


def _moved_groups(analysis: Analysis, by_run: list[list[Comparison]]) -> Iterator[Block]:
    """A table of the categories that moved, with a column for each run. Losses come first, in the runs' order."""
    count = len(set(analysis.group_of.values()))
    if count < 2 or not any(each.groups for each in analysis.comparisons):
        return
    moved: list[tuple[Scoreboard, str]] = []
    for verdict in ("worse", "better"):
        for each in chain.from_iterable(by_run):
            for group, _ in each.groups_with(verdict):
                moved.append((each.scoreboard, group))
    if not moved:
        yield f"None of the {count} categories clearly moved. `tastetest view` shows them all."
        return
    shown = list(dict.fromkeys(moved))[:_MOVED_GROUPS_SHOWN]
    rows = []
    for board, group in shown:
        label = shorten(group, 24)
        if board is not analysis.scoreboards[0]:
            label += f", {board.metric}"
        cells = [_group_cell(analysis, board, comparisons, group) for comparisons in by_run]
        rows.append([label, *cells])
    yield Heading("Categories that moved, by rank: (-) is worse than the base, and (+) better")
    ranks = [f"{number}." for number in range(1, len(by_run) + 1)]
    yield Grid([analysis.by or "", *ranks], rows)
    seen = len({group for _, group in shown})
    all_moved = len({group for _, group in moved})
    if seen < count:
        yield _groups_not_shown(count, all_moved, all_moved - seen)


def _groups_not_shown(count: int, moved: int, moved_but_not_shown: int) -> str:
    """Account for the categories that a table leaves out."""
    more = f"{moved_but_not_shown} more moved, and " if moved_but_not_shown > 0 else ""
    return f"Of {count} categories, {more}{count - moved} show no clear change. `tastetest view` has them all."
