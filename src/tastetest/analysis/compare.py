"""Better, worse or noise: each candidate against the base, overall and by category."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..core.errors import UsageError, listed, log, unknown
from ..core.numbers import is_plain_number
from ..core.run import Role, Run
from ..core.scale import is_known_label
from ..core.table import column_key
from ..store.labels import LABEL
from .classes import MACRO_F1, ClassBoard, find_classes, is_macro_f1, require_classes
from .difference import Difference, PairedTest, assign_verdicts, macro_f1_difference
from .pairing import (
    BLANK,
    MOST_UNPAIRED,
    Clusters,
    PairedRun,
    check_one_variant,
    draw_order,
    find_clusters,
    group_column,
    groups_of,
    pair,
    questions_of,
)
from .ranking import Rank, Standings, rank, standings
from .scoreboard import (
    Reliability,
    Scoreboard,
    ScoredRun,
    check_same_grader,
    judges_scoreboard,
    like_for_like,
    not_sampled,
    penalty_between,
    reliability,
    stopping_flag,
)
from .truth import TruthBoard
from .usage import find_metric


@dataclass
class Side:
    """The base or the candidate of a comparison."""

    run: Run
    unscored: int
    """How many of its trials have no score."""
    unmatched: int
    """How many of its cases the other side lacks, apart from those `not_drawn`."""
    not_drawn: int
    """How many of its cases the other side's race ended before. They are left out by lot, and so bias nothing."""
    repeat_means: list[float]
    reliability: Reliability | None


@dataclass
class Comparison:
    """One candidate against the base, on one metric. `gained` and `lost` are cases, the largest change first."""

    base: Side
    candidate: Side
    scoreboard: Scoreboard
    overall: Difference
    groups: dict[str, Difference]
    gained: list[Hashable]
    lost: list[Hashable]
    sequential: bool
    cases: int
    """How many cases either side has, scored or not."""
    without_base: int
    """How many of them the base has no score for, unless its race left them out."""
    groups_without_base: list[str]
    """The categories in which that is so for more than half of the cases."""
    cluster: str | None
    clusters: int | None
    """How many values of the column `cluster` the paired cases have."""
    uncorrected: Difference | None = None
    """Under `--truth`: what the judge alone says."""

    @property
    def is_tested(self) -> bool:
        """False for macro-F1 where a run could stop early, which no test here allows for."""
        return not (self.sequential and isinstance(self.scoreboard, ClassBoard))

    @property
    def is_partial(self) -> bool:
        """Whether too many cases are left out of the pairs for the verdict to speak for them all."""
        return self.cases_due - self.overall.n > MOST_UNPAIRED * self.cases_due

    @property
    def cases_due(self) -> int:
        """`cases`, less those that a race left out by lot."""
        return self.cases - self.base.not_drawn - self.candidate.not_drawn

    @property
    def stopping_flag(self) -> str:
        """The flag that made the test `sequential`."""
        return stopping_flag([self.base.run, self.candidate.run])


@dataclass
class Analysis:
    """All that `compare` finds. The first run is the base, and the ranking is on the first metric."""

    runs: list[PairedRun]
    by: str | None
    group_of: dict[Hashable, str]
    scoreboards: list[Scoreboard]
    comparisons: list[Comparison]
    ranking: list[Rank]
    clusters: Clusters
    lacking: list[tuple[Run, str]]
    """Each metric of the base that was not compared, with a candidate that does not have it."""
    passing: Sequence[str]
    better: Mapping[str, str]
    classes: ClassBoard | None
    """Where every run is a classifier's, whether or not macro-F1 was compared."""

    @cached_property
    def questions(self) -> dict[Hashable, str]:
        """The question of each case that has no id."""
        return questions_of(self.runs)

    @cached_property
    def race(self) -> Standings | None:
        """Where the runs are those of one whole race, and the first metric is its own."""
        return standings(self.scoreboards[0], self.ranking)

    def scoreboard_of(self, metric: str, runs: Sequence[PairedRun]) -> Scoreboard:
        """Some of the runs on any column, whether or not it was compared."""
        if is_macro_f1(metric, (each.run for each in runs)):
            return ClassBoard(require_classes([each.run for each in runs]), runs, self.clusters.of)
        return Scoreboard(metric, runs, self.passing, _direction(metric, self.better), cluster_of=self.clusters.of)

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that were compared."""
        return [scoreboard.metric for scoreboard in self.scoreboards]

    @property
    def score_columns(self) -> list[str]:
        """The columns that have those metrics' scores for each trial."""
        return list(dict.fromkeys(map(score_column, self.scoreboards)))


def score_column(board: Scoreboard) -> str:
    """The column that has a score for each trial. That of macro-F1 is accuracy, and of a correction the judge's."""
    if isinstance(board, TruthBoard):
        return board.judge.metric
    return board.columns.accuracy if isinstance(board, ClassBoard) else board.metric


def compare(
    runs: Sequence[Run],
    metrics: Sequence[str] = (),
    *,
    by: str | None = None,
    cluster: str | None = None,
    passing: Sequence[str] = (),
    better: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    same_grader: bool = False,
    truth: str | None = None,
) -> Analysis:
    """Compare each later run with the first, on `metrics` or else on all that they share.

    `better` maps a metric, or "" for all, to `higher` or `lower`. Cases that share a value in the column `cluster`,
    by default the one that the runs record, count as one unit. One run alone gives its scores and no comparison.
    Classifiers also share `macro_f1`, which follows their accuracy.
    With `truth`, a column of a person's labels, the judge's metric is corrected for its errors and comes first.
    """
    base, better = runs[0], better or {}
    for run in runs:
        check_one_variant(run, ignore)
    for name in filter(None, better):
        if not any(find_metric(run, name) or _keys_of(run, name) for run in runs):
            raise unknown("metric", name, base.metrics)
    named = (column for name in metrics for column in _keys_of(base, name) or [find_metric(base, name) or name])
    names = list(dict.fromkeys(named)) or _shared_metrics(runs, truth)
    lacking = [] if metrics else [(run, name) for run in runs[1:] for name in base.metrics if not run.find(name)]
    columns = require_classes(runs) if any(is_macro_f1(name, runs) for name in names) else find_classes(runs)
    if columns and not metrics and columns.accuracy in names and is_macro_f1(MACRO_F1, runs):
        names.insert(names.index(columns.accuracy) + 1, MACRO_F1)
    if not columns and not metrics and find_classes([base]):
        lacking += [(run, MACRO_F1) for run in runs[1:] if not find_classes([base, run])]
    scored = [columns.accuracy if columns and is_macro_f1(name, runs) else name for name in names]
    for name in scored:
        check_same_grader(runs, name, trusted=same_grader)
    paired = pair(runs, [*ignore, *scored, *filter(None, [truth])])
    clusters = find_clusters(paired, cluster)
    classes = ClassBoard(columns, paired, clusters.of) if columns else None
    scoreboards = [
        classes
        if classes and is_macro_f1(name, runs)
        else Scoreboard(name, paired, passing, _direction(name, better), cluster_of=clusters.of)
        for name in names
    ]

    by = base.require(by, "Name a column with --by.") if by else next(filter(None, map(group_column, runs)), None)
    group_of: dict[Hashable, str] = {}
    for each in reversed(paired):  # where runs disagree on a case's category, the earliest wins
        group_of |= groups_of(each.run, each.keys, by)

    if truth:
        judge = judges_scoreboard([board for board in scoreboards if column_key(board.metric) != column_key(truth)])
        if judge is None:
            raise UsageError("--truth corrects a judge's scores, and these runs have none. Name them with --metric.")
        others = [board for board in scoreboards if board is not judge and board.metric != base.find(truth)]
        scoreboards = [TruthBoard(judge, truth, passing, group_of), *others]

    by_metric = [[_compare(board, each, group_of, clusters) for each in board.runs[1:]] for board in scoreboards]
    comparisons = [each for of_one_candidate in zip(*by_metric, strict=True) for each in of_one_candidate]
    look = max(run.record.sealed_test for run in runs)
    _settle_overall([each for each in comparisons if each.is_tested], look)
    assign_verdicts([(group, each.scoreboard) for each in comparisons for group in each.groups.values()], look)
    ranking = rank(scoreboards[0])
    return Analysis(
        paired, by, group_of, scoreboards, comparisons, ranking, clusters, lacking, passing, better, classes
    )


def _settle_overall(comparisons: Sequence[Comparison], look: int) -> None:
    """Two runs that raced each other are held to the race's own bar on its metric, so that the verdicts agree."""
    family = []
    for each in comparisons:
        result = each.overall
        if penalty := penalty_between(each.scoreboard, each.base.run, each.candidate.run):
            family.append((replace(result), each.scoreboard))  # it still counts in the correction of the others
            result.p_adjusted = min(1.0, result.p_adjusted * penalty)
            assign_verdicts([(result, each.scoreboard)])
        else:
            family.append((result, each.scoreboard))
    assign_verdicts(family, look)


def _keys_of(run: Run, metric: str) -> list[str]:
    """The columns `METRIC.KEY` of a metric that returns a dict."""
    return [] if run.find(metric) else [name for name in run.metrics if name.startswith(f"{metric}.")]


def _direction(metric: str, better: Mapping[str, str]) -> str | None:
    """What the user said of this metric, or else of the dict that it is a key of, or else of all."""
    said = {column_key(name): direction for name, direction in better.items()}
    return said.get(column_key(metric)) or said.get(column_key(metric.partition(".")[0])) or said.get("")


def _shared_metrics(runs: Sequence[Run], truth: str | None) -> list[str]:
    found = dict.fromkeys(name for run in runs for name in run.metrics)
    shared = [name for name in found if all(run.find(name) for run in runs)]
    if not shared:
        columns = "; ".join(f"{run.name} has {listed(run.metrics or run.roles)}" for run in runs)
        raise UsageError(f"Which column holds the scores? Name one that every file has, with --metric ({columns}).")
    if left_out := [name for name in found if name not in shared]:
        log.info(f"Not compared, since not every run has it: {listed(left_out)}.")
    unrecorded = [] if runs[0].record.eval else runs[0].columns_of(Role.EXTRA)
    unrecorded = [name for name in unrecorded if name not in (runs[0].find(truth or LABEL), runs[0].find(LABEL))]
    if maybe := [name for name in unrecorded if all(run.find(name) for run in runs) and _looks_scored(runs[0], name)]:
        log.info(f"Not compared: {listed(maybe)}. If these are scores too, name each metric with --metric.")
    return shared


def _looks_scored(run: Run, column: str) -> bool:
    """Whether it holds plain numbers, or labels such as pass and fail."""
    cells = set(run.texts(column)) - {""}
    return bool(cells) and (all(map(is_plain_number, cells)) or all(map(is_known_label, cells)))


def _compare(
    scoreboard: Scoreboard, candidate: ScoredRun, group_of: Mapping[Hashable, str], clusters: Clusters
) -> Comparison:
    if isinstance(scoreboard, TruthBoard):
        return _corrected(scoreboard, candidate, clusters)
    base = scoreboard.runs[0]
    base_cases, candidate_cases = set(base.keys), set(candidate.keys)
    if base_cases.isdisjoint(candidate_cases):
        raise UsageError(
            f"{base.run.name} and {candidate.run.name} have no case in common. Run both on one dataset, or give both "
            "an `id` column. If a column differs because it is an output, name it with --ignore."
        )
    before, after = base.by_case(), candidate.by_case()
    # A run that stopped early left its cases out by lot, so they cannot flatter it.
    missing = set() if candidate.run.could_stop_early else base_cases - candidate_cases
    at_worst = None
    if missing or candidate.unscored:
        at_worst = dict.fromkeys(missing, scoreboard.worst) | candidate.by_case(scoreboard.worst)
    order = draw_order([candidate, base])
    test = PairedTest(scoreboard, before, after, like_for_like(base, candidate), order is not None, at_worst)

    cases = sorted(before, key=lambda key: order.get(key, math.inf)) if order else list(before)
    members = defaultdict(list)
    if group_of:
        for key in cases:
            members[group_of.get(key, BLANK)].append(key)
    if isinstance(scoreboard, ClassBoard):  # a category may hold one class alone, so macro-F1 is not broken down
        overall, groups = macro_f1_difference(scoreboard, base, candidate, cases, sequential=order is not None), {}
    else:
        overall, groups = test.on(cases), {group: test.on(own) for group, own in members.items()}
    is_loss = (overall.difference or 0) * scoreboard.direction < 0
    if is_loss and base.unscored and penalty_between(scoreboard, base.run, candidate.run):
        # A race has no base: whichever run leads must still do so with its unscored rows at the worst score.
        turned = PairedTest(scoreboard, after, before, {}, True, base.by_case(scoreboard.worst))
        overall.p_adjusted = turned.on(sorted(after, key=lambda key: (order or {}).get(key, math.inf))).p_adjusted
    moves = {key: move for key in before if key in after and (move := round(after[key] - before[key], 12))}
    moved = sorted(moves, key=lambda key: -abs(moves[key]))
    every_case = base_cases | candidate_cases
    of_base = _side(scoreboard, base, len(base_cases - candidate_cases), candidate.run)
    of_candidate = _side(scoreboard, candidate, len(candidate_cases - base_cases), base.run)
    without_base = (every_case if of_candidate.unmatched else base_cases) - before.keys()
    unchecked = Counter(group_of.get(key, BLANK) for key in without_base) if group_of else {}
    return Comparison(
        of_base,
        of_candidate,
        scoreboard,
        overall=overall,
        groups=groups,
        gained=[key for key in moved if moves[key] * scoreboard.direction > 0],
        lost=[key for key in moved if moves[key] * scoreboard.direction < 0],
        sequential=order is not None,
        cases=len(every_case),
        without_base=len(every_case) - len(before) - of_candidate.not_drawn,
        groups_without_base=sorted(group for group, count in unchecked.items() if count > len(members.get(group, ()))),
        cluster=clusters.column,
        clusters=clusters.count([key for key in before if key in after]),
    )


def _corrected(board: TruthBoard, candidate: ScoredRun, clusters: Clusters) -> Comparison:
    """The judge's own comparison with a corrected verdict. There are too few labels to correct each category's."""
    base = board.runs[0]
    judged = _compare(board.judge, board.judge.runs[board.runs.index(candidate)], {}, clusters)
    overall = board.difference(base, candidate, list(base.by_case()))
    overall.gains, overall.losses = judged.overall.gains, judged.overall.losses
    return replace(
        judged,
        base=_side(board, base, judged.base.unmatched, candidate.run),
        candidate=_side(board, candidate, judged.candidate.unmatched, base.run),
        scoreboard=board,
        overall=overall,
        uncorrected=judged.overall,
    )


def _side(scoreboard: Scoreboard, scores: ScoredRun, own_cases: int, other: Run) -> Side:
    """`own_cases` is how many of its cases the `other` run lacks."""
    not_drawn = not_sampled(other, own_cases)
    repeat_means, every_time = scoreboard.repeat_means(scores), reliability(scoreboard, scores)
    return Side(scores.run, scores.unscored, own_cases - not_drawn, not_drawn, repeat_means, every_time)
