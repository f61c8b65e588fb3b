"""Better, worse or noise: each candidate against the base, overall and by category."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..core.errors import UsageError, listed, log, unknown
from ..core.notation import is_plain_number
from ..core.run import Role, Run
from ..core.scale import Range, assign_margins, is_known_label
from ..core.table import column_key
from ..store.labels import LABEL
from .classes import MACRO_F1, ClassBoard, ClassColumns, find_classes, is_macro_f1, require_classes
from .difference import PairedTest, assign_verdicts
from .failures import Doubtful, find_doubtful
from .graders import check_same_grader, check_same_scores
from .pairing import (
    MOST_UNPAIRED,
    Clusters,
    PairedRun,
    cases_by_group,
    check_one_variant,
    draw_order,
    find_clusters,
    group_column,
    groups_of,
    in_draw_order,
    metric_names,
    pair,
    questions_of,
)
from .race import Standings, may_have_stopped, not_sampled, penalty_between, standings, stopping_flag
from .ranking import Choice, rank, too_short_to_rank
from .scoreboard import (
    ByCase,
    Difference,
    Rank,
    Reliability,
    Scoreboard,
    ScoredRun,
    check_passing,
    judges_scoreboard,
    like_for_like,
    reliability,
)
from .truth import TruthBoard
from .usage import find_metric

_MOST_REMOVED_UNRECORDED = 0.1
"""A file with no record that lacks more of the base's cases than this may have been cut short."""
TWO_TESTS_PENALTY = 3
"""Where the two statements are different tests, they use up most of the gate's 5% overall. Categories get the rest."""


@dataclass
class Side:
    """The base or the candidate of a comparison."""

    run: Run
    unscored: int
    """How many of its trials have no score."""
    unmatched: int
    """How many of its cases the other side lacks, apart from those `not_drawn`."""
    not_drawn: int
    """How many of its cases the other side's race ended before. They are left out at random, and so bias nothing."""
    repeat_means: list[float]
    reliability: Reliability | None
    at_worst: float | None
    """Its figure with unscored trials at the worst score, where too many are unscored to leave them out."""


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
    """How many of them the base has no score for, unless its race left them out or they were `added`."""
    groups_without_base: list[str]
    """The categories in which that is so for more than half of the cases."""
    cluster: str | None
    clusters: int | None
    """How many values of the column `cluster` the paired cases have."""
    added: list[Hashable]
    """The candidate's cases that the base lacks because the dataset changed, and not because it skipped them."""
    removed: list[Hashable]
    """Likewise, the base's cases that the candidate lacks."""
    against_margin: Difference
    """The change that is held to a margin: `overall`, but with the candidate's gaps at the worst score."""
    uncorrected: Difference | None = None
    """Under `--truth`: what the judge alone says."""

    @property
    def no_worse(self) -> bool | None:
        """Whether the candidate is shown to be within the margin. None where none was asked."""
        board = self.scoreboard
        if board.margin is None:
            return None
        shortfall = board.shortfall(self.against_margin)
        return shortfall is not None and shortfall <= board.margin and not self.lacks_base

    @property
    def lacks_base(self) -> bool:
        """Whether the base has no score for too many of the cases that it should have."""
        return self.without_base > MOST_UNPAIRED * self.cases_due

    @property
    def is_tested(self) -> bool:
        """Whether a test applies. None does to macro-F1 where a run could stop early."""
        return self.test_name is not None

    @property
    def test_name(self) -> str | None:
        return self.scoreboard.test_name(sequential=self.sequential)

    @property
    def is_partial(self) -> bool:
        """Whether too many cases are left out of the pairs for the verdict to speak for them all."""
        return self.cases_due - self.overall.n > MOST_UNPAIRED * self.cases_due

    @property
    def cases_due(self) -> int:
        """`cases`, less those that a race ended before drawing, and those that one recorded dataset lacks."""
        due = self.cases - self.base.not_drawn - self.candidate.not_drawn
        if self.base.run.record.dataset_hash and self.candidate.run.record.dataset_hash:
            due -= len(self.added) + len(self.removed)
        return due

    @property
    def stopping_flag(self) -> str:
        """The flag that made the test `sequential`."""
        return stopping_flag([self.base.run, self.candidate.run])

    def groups_with(self, verdict: str) -> list[tuple[str, Difference]]:
        """The categories that have this verdict, the largest change first."""
        found = [(group, result) for group, result in self.groups.items() if result.shows(verdict)]
        return sorted(found, key=lambda item: -abs(item[1].difference or 0))

    @property
    def worse_groups(self) -> list[str]:
        """The categories that got worse, by either statement. Empty if there is only one, which adds nothing."""
        if len(self.groups) < 2:
            return []
        return [group for group, result in self.groups.items() if result.shows("worse")]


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
        """The race's result, if the runs are those of one whole race on the first metric."""
        race = standings(self.scoreboards[0], self.ranking)
        if race and race.is_settled and self.choice.cheapest in race.tied:
            race.cheapest = self.choice.cheapest
        if race and race.race.won:
            race.pick = race.left[0]
        elif race and race.race.is_within_margin:  # which the race has shown of its own metric only
            safe = (each for each in race.tied if not self.choice.obstacle(each.run, skip=self.scoreboards[0]))
            race.pick = race.cheapest or next(safe, None)
        return race

    @property
    def cheapest(self) -> Rank | None:
        """The run to recommend on price."""
        if self.race:
            return self.race.cheapest
        return self.choice.cheapest

    @cached_property
    def choice(self) -> Choice:
        """The ranked runs against each other, on every metric."""
        past_margin = [each.candidate.run for each in self.comparisons if each.no_worse is False]
        return Choice(self.scoreboards, self.ranking, self.group_of, past_margin)

    @cached_property
    def doubtful(self) -> Doubtful | None:
        """The cases whose expected answer is in doubt, if there are any."""
        return find_doubtful(self.scoreboards, self.classes)

    @cached_property
    def not_ranked(self) -> list[Run]:
        """The runs that the ranking leaves out, for having too few of the cases."""
        return too_short_to_rank(self.runs)

    @property
    def long_enough(self) -> list[PairedRun]:
        """The runs other than those `not_ranked`."""
        return [each for each in self.runs if each.run not in self.not_ranked]

    def comparisons_of(self, run: Run) -> list[Comparison]:
        """A run's comparison with the base on each metric. The base has none."""
        return [each for each in self.comparisons if each.candidate.run is run]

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
        return list(dict.fromkeys(board.score_column for board in self.scoreboards))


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
    margins: Mapping[str, float] | None = None,
) -> Analysis:
    """Compare each later run with the first, on `metrics` or else on all that they share.

    `better` maps a metric, or "" for all, to `higher` or `lower`. Cases that share a value in the column `cluster`,
    by default the one that the runs record, count as one unit. One run alone gives its scores and no comparison.
    Classifiers also share `macro_f1`, which follows their accuracy.
    With `truth`, a column of a person's labels, the judge's metric is corrected for its errors and comes first.
    `margins` maps a metric, or "" for the first, to how much worse still counts as no worse.
    """
    better = better or {}
    for run in runs:
        check_one_variant(run, ignore)
    for name in better:
        if name and not any(find_metric(run, name) or _keys_of(run, name) for run in runs):
            raise unknown("metric", name, runs[0].metrics)

    names, class_columns = _metrics_to_compare(runs, metrics, truth)
    lacking = [] if metrics else _lacking_metrics(runs, are_classifiers=class_columns is not None)

    not_of_the_case = list(ignore)
    for name in names:
        column = class_columns.accuracy if class_columns and is_macro_f1(name, runs) else name
        check_same_grader(runs, column, trusted=same_grader)
        if not same_grader:
            check_same_scores(runs, column)
        not_of_the_case.append(column)
    if truth:
        not_of_the_case.append(truth)
    # A floor can be on a metric that is not compared, and the page corrects by the labels unasked.
    check_passing(passing, runs, [*names, *metric_names(runs), truth or LABEL])
    paired = pair(runs, not_of_the_case)
    clusters = find_clusters(paired, cluster)

    classes = ClassBoard(class_columns, paired, clusters.of) if class_columns else None
    scoreboards: list[Scoreboard] = []
    for name in names:
        if classes and is_macro_f1(name, runs):
            scoreboards.append(classes)
        else:
            scoreboards.append(Scoreboard(name, paired, passing, _direction(name, better), cluster_of=clusters.of))
    by, group_of = _categories(paired, by)
    if truth:
        scoreboards = _with_correction(scoreboards, truth, passing, group_of)

    if margins and len(runs) == 1:
        raise UsageError("A margin is measured from a base. Give two runs, or check this one with a floor.")
    _set_margins(scoreboards, margins or {})

    comparisons = _compare_all(scoreboards, group_of, clusters)
    _give_verdicts(comparisons, look=max(run.record.sealed_test for run in runs))
    ranking = rank(scoreboards[0])
    return Analysis(
        paired, by, group_of, scoreboards, comparisons, ranking, clusters, lacking, passing, better, classes
    )


def _metrics_to_compare(
    runs: Sequence[Run], named: Sequence[str], truth: str | None
) -> tuple[list[str], ClassColumns | None]:
    """The metrics that are `named` or else shared, and the columns of classes if every run is a classifier's."""
    names = _named_metrics(runs[0], named) or _shared_metrics(runs, truth)
    if any(is_macro_f1(name, runs) for name in names):
        columns: ClassColumns | None = require_classes(runs)
    else:
        columns = find_classes(runs)
    if columns and not named and columns.accuracy in names and is_macro_f1(MACRO_F1, runs):
        names.insert(names.index(columns.accuracy) + 1, MACRO_F1)
    return names, columns


def _named_metrics(base: Run, metrics: Sequence[str]) -> list[str]:
    """The columns that the user's names stand for. A metric that returns a dict has one for each key."""
    columns = []
    for name in metrics:
        columns += _keys_of(base, name) or [find_metric(base, name) or name]
    return list(dict.fromkeys(columns))


def _lacking_metrics(runs: Sequence[Run], *, are_classifiers: bool) -> list[tuple[Run, str]]:
    """Each metric of the base that a candidate does not have, with that candidate."""
    base, *candidates = runs
    lacking = []
    for run in candidates:
        lacking += [(run, name) for name in base.metrics if not run.find(name)]
    if not are_classifiers and find_classes([base]):
        lacking += [(run, MACRO_F1) for run in candidates if not find_classes([base, run])]
    return lacking


def _keys_of(run: Run, metric: str) -> list[str]:
    """The columns `METRIC.KEY` of a metric that returns a dict."""
    if run.find(metric):
        return []
    return [name for name in run.metrics if name.startswith(f"{metric}.")]


def _direction(metric: str, better: Mapping[str, str]) -> str | None:
    """Whether `higher` or `lower` is better, as the user said of this metric, or else of its dict, or else of all."""
    said = {column_key(name): direction for name, direction in better.items()}
    return said.get(column_key(metric)) or said.get(column_key(metric.partition(".")[0])) or said.get("")


def _shared_metrics(runs: Sequence[Run], truth: str | None) -> list[str]:
    """The metrics that every run has. It logs those left out, and other columns that look like scores."""
    base = runs[0]
    found = metric_names(runs)

    def is_in_all(name: str) -> bool:
        return all(run.find(name) for run in runs)

    shared = list(filter(is_in_all, found))
    if not shared:
        columns = "; ".join(f"{run.name} has {listed(run.metrics or run.roles)}" for run in runs)
        raise UsageError(f"Which column holds the scores? Name one that every file has, with --metric ({columns}).")
    left_out = [name for name in found if name not in shared]
    if left_out:
        log.info(f"Not compared, since not every run has it: {listed(left_out)}.")
    if not base.record.eval:
        labels = (base.find(truth or LABEL), base.find(LABEL))
        extras = [name for name in base.columns_of(Role.EXTRA) if name not in labels]
        maybe = [name for name in extras if is_in_all(name) and _looks_scored(base, name)]
        if maybe:
            log.info(f"Not compared: {listed(maybe)}. If these are scores too, name each metric with --metric.")
    return shared


def _looks_scored(run: Run, column: str) -> bool:
    """Whether it holds plain numbers, or labels such as pass and fail."""
    cells = set(run.texts(column)) - {""}
    return bool(cells) and (all(map(is_plain_number, cells)) or all(map(is_known_label, cells)))


def _categories(runs: Sequence[PairedRun], by: str | None) -> tuple[str | None, dict[Hashable, str]]:
    """The column of categories, and each case's category. Where runs disagree, the earliest wins."""
    if by:
        by = runs[0].run.require(by, "Name a column with --by.")
    for each in runs:
        by = by or group_column(each.run)
    group_of: dict[Hashable, str] = {}
    for each in reversed(runs):
        group_of |= groups_of(each.run, each.keys, by)
    return by, group_of


def _with_correction(
    scoreboards: Sequence[Scoreboard], truth: str, passing: Sequence[str], group_of: Mapping[Hashable, str]
) -> list[Scoreboard]:
    """Replace the judge's scoreboard with one that the labels in `truth` correct, and put it first."""
    judge = judges_scoreboard([board for board in scoreboards if column_key(board.metric) != column_key(truth)])
    if judge is None:
        raise UsageError("--truth corrects a judge's scores, and these runs have none. Name them with --metric.")
    labels = judge.runs[0].run.find(truth)
    others = [board for board in scoreboards if board is not judge and board.metric != labels]
    return [TruthBoard(judge, truth, passing, group_of), *others]


def _set_margins(scoreboards: Sequence[Scoreboard], margins: Mapping[str, float]) -> None:
    """Give each margin to its metric, or to every key of a metric that returns a dict."""
    if "" in margins:
        scoreboards[0].check_is_meant("margin", 0.05)
    ranges = {}
    for board in scoreboards:
        ranges[board.metric] = Range(board.high, board.width or board.span) if board.has_range else None
    assigned = assign_margins(margins, ranges)
    for board in scoreboards:
        board.margin = assigned.get(board.metric)


def _compare_all(
    scoreboards: Sequence[Scoreboard], group_of: Mapping[Hashable, str], clusters: Clusters
) -> list[Comparison]:
    """The first candidate's comparison on each metric, then the second's, and so on."""
    comparisons = []
    for place in range(1, len(scoreboards[0].runs)):
        for board in scoreboards:
            if board.correction:
                comparisons.append(_compare_corrected(board, place, clusters))
            else:
                comparisons.append(_compare(board, board.runs[place], group_of, clusters))
    return comparisons


def _compare(
    board: Scoreboard, candidate: ScoredRun, group_of: Mapping[Hashable, str], clusters: Clusters
) -> Comparison:
    """Compare one candidate with the base on one metric. The verdicts are given later, for all comparisons at once."""
    base = board.runs[0]
    base_cases, candidate_cases = base.cases, candidate.cases
    if base_cases.isdisjoint(candidate_cases):
        fix = "give both an `id` column. If a column differs because it is an output, name it with --ignore"
        if base.run.record.logs and candidate.run.record.logs:
            fix = "import each log with --column id=FIELD, where that field is the same for one case in both"
        raise UsageError(
            f"{base.run.name} and {candidate.run.name} have no case in common. Run both on one dataset, or {fix}."
        )
    before, after = base.by_case(), candidate.by_case()
    order = draw_order([candidate, base])
    sequential = order is not None
    added, removed = _dataset_changes(base, candidate)
    missing = base_cases - candidate_cases
    if candidate.run.record.dataset_hash:  # a bare file may have lost the cases that it failed on
        missing = missing.difference(removed)
    at_worst = _gaps_at_worst(board, candidate, missing)
    runs = base, candidate
    test = PairedTest(board, before, after, like_for_like(base, candidate), sequential, at_worst, runs=runs)

    cases = in_draw_order(before, order)
    overall = board.own_test(base, candidate, cases, sequential=sequential) or test.on(cases)
    against_margin = overall
    if board.margin is not None and at_worst is not None:
        filled = board.own_test(base, candidate, cases, sequential=sequential, with_unscored=True)
        against_margin = filled or PairedTest(board, before, at_worst, {}, sequential, runs=runs).on(cases)
    members = cases_by_group(group_of, cases)
    groups = {}
    if board.has_group_verdicts:
        groups = {group: test.on(keys) for group, keys in members.items()}

    is_loss = (overall.difference or 0) * board.direction < 0
    if is_loss and base.unscored and penalty_between(board, base.run, candidate.run):
        # A race has no base: whichever run leads must still do so with its unscored rows at the worst score.
        reverse = PairedTest(
            board, after, before, {}, sequential=True, at_worst=base.by_case(board.worst), runs=runs[::-1]
        )
        overall.p_adjusted = reverse.on(in_draw_order(after, order)).p_adjusted

    if outdated := board.passed_as_committed():  # a rename gains nothing
        gained, lost = _gained_and_lost(board.flipped(base, outdated).by_case(), after, board.direction)
    else:
        gained, lost = _gained_and_lost(before, after, board.direction)
    readings = board.readings(candidate)
    if len(readings) > 2:  # nor does a pass that may be misread
        sure = set(_gained_and_lost(before, readings[2].by_case(), board.direction)[0])
        gained = [key for key in gained if key in sure]
    every_case = base_cases | candidate_cases
    of_base = _side(board, base, len(every_case) - len(candidate_cases), candidate.run)
    of_candidate = _side(board, candidate, len(every_case) - len(base_cases), base.run)
    due = every_case if of_candidate.unmatched > len(added) else base_cases
    unchecked = cases_by_group(group_of, due.difference(before))
    groups_without_base = sorted(group for group, keys in unchecked.items() if len(keys) > len(members[group]))
    return Comparison(
        of_base,
        of_candidate,
        board,
        overall=overall,
        groups=groups,
        gained=gained,
        lost=lost,
        sequential=sequential,
        cases=len(every_case),
        without_base=len(every_case) - len(before) - of_candidate.not_drawn - len(added),
        groups_without_base=groups_without_base,
        cluster=clusters.column,
        clusters=clusters.count(key for key in before if key in after),
        added=added,
        removed=removed,
        against_margin=against_margin,
    )


def _dataset_changes(base: PairedRun, candidate: PairedRun) -> tuple[list[Hashable], list[Hashable]]:
    """The cases that were added to the dataset between two runs, and those that were removed from it.

    A case that a run lacks is neither if that run skipped cases, or if the two share under half of the base's.
    """
    if base.keys == candidate.keys:
        return [], []
    old, new = dict.fromkeys(base.keys), dict.fromkeys(candidate.keys)
    shared = len(old.keys() & new.keys())
    dataset = base.run.record.dataset_hash
    if 2 * shared < len(old) or (dataset and dataset == candidate.run.record.dataset_hash):
        return [], []
    added, removed = [], []
    # Nothing says that a bare file is whole, so it must hold half of the candidate's cases too.
    if not _skipped_cases(base.run) and (dataset or 2 * shared >= len(new)):
        added = [key for key in new if key not in old]
    if not _skipped_cases(candidate.run):
        removed = [key for key in old if key not in new]
    if not candidate.run.record.dataset_hash and len(removed) > max(1, _MOST_REMOVED_UNRECORDED * len(old)):
        removed = []
    return added, removed


def _skipped_cases(run: Run) -> bool:
    """Whether a run is known to cover only a part of its dataset."""
    return bool(run.record.part) or may_have_stopped(run)


def _gaps_at_worst(board: Scoreboard, candidate: ScoredRun, missing: frozenset[Hashable]) -> ByCase | None:
    """The candidate's scores with its unscored trials and `missing` cases at the worst score. None if it has none."""
    if candidate.run.could_stop_early:  # it left its cases out at random, so they cannot flatter it
        missing = frozenset()
    if not missing and not candidate.unscored:
        return None
    return dict.fromkeys(missing, board.worst) | candidate.by_case(board.worst)


def _gained_and_lost(before: ByCase, after: ByCase, direction: int) -> tuple[list[Hashable], list[Hashable]]:
    """The cases that got better and those that got worse, each with the largest change first."""
    gains = {}
    for key, old in before.items():
        if key in after and after[key] != old:
            gains[key] = round(after[key] - old, 12) * direction
    changed = sorted(gains, key=lambda key: -abs(gains[key]))
    gained = [key for key in changed if gains[key] > 0]
    lost = [key for key in changed if gains[key] < 0]
    return gained, lost


def _compare_corrected(board: Scoreboard, place: int, clusters: Clusters) -> Comparison:
    """The judge's own comparison of the run at `place`, with its overall result corrected by labels."""
    base, candidate, judge = board.runs[0], board.runs[place], board.uncorrected
    judged = _compare(judge, judge.runs[place], {}, clusters)
    cases = list(base.by_case())
    overall = board.own_test(base, candidate, cases, sequential=False)
    assert overall  # a corrected mean has its own test
    removed = set(judged.removed)
    due = [key for key in cases if key not in removed]
    against_margin = board.own_test(base, candidate, due, sequential=False, with_unscored=True)
    overall.gains, overall.losses = judged.overall.gains, judged.overall.losses
    return replace(
        judged,
        base=_side(board, base, judged.base.unmatched, candidate.run),
        candidate=_side(board, candidate, judged.candidate.unmatched, base.run),
        scoreboard=board,
        overall=overall,
        against_margin=against_margin or overall,
        uncorrected=judged.overall,
    )


def _give_verdicts(comparisons: Sequence[Comparison], look: int) -> None:
    """Give the overall verdicts as one family of tests, and those of the categories as another."""
    overall, by_group = [], []
    for each in comparisons:
        result, board = each.overall, each.scoreboard
        has_repeats = each.base.repeat_means or each.candidate.repeat_means
        has_two_tests = board.has_range and not each.sequential and (board.width or has_repeats or board.cluster_of)
        for group in each.groups.values():
            if has_two_tests:
                group.p_adjusted = min(1.0, group.p_adjusted * TWO_TESTS_PENALTY)
                group.most_cases_p_adjusted = min(1.0, group.most_cases_p_adjusted * TWO_TESTS_PENALTY)
                group.loss_p = min(1.0, group.loss_p * TWO_TESTS_PENALTY)
            by_group.append((group, board))
        if not each.is_tested:
            continue
        penalty = penalty_between(board, each.base.run, each.candidate.run)
        if penalty:
            # Runs that raced each other are held to the race's own bar, so that the two verdicts agree.
            # A copy joins the family, since this test still counts in the correction of the others.
            overall.append((replace(result), board))
            result.p_adjusted = min(1.0, result.p_adjusted * penalty)
            result.loss_p = min(1.0, result.loss_p * penalty)
            assign_verdicts([(result, board)])
        else:
            overall.append((result, board))
    assign_verdicts(overall, look)
    assign_verdicts(by_group, look)


def _side(scoreboard: Scoreboard, scores: ScoredRun, own_cases: int, other: Run) -> Side:
    """Describe one side of a comparison. `own_cases` is how many of its cases the `other` run lacks."""
    not_drawn = not_sampled(other, own_cases)
    repeat_means, every_time = scoreboard.repeat_means(scores), reliability(scoreboard, scores)
    at_worst = None
    if scores.unscored > MOST_UNPAIRED * len(scores.values) and not scoreboard.usage:  # usage has no worst score
        mean = scoreboard.at_worst(scores)
        at_worst = mean.value if mean else None
    return Side(scores.run, scores.unscored, own_cases - not_drawn, not_drawn, repeat_means, every_time, at_worst)
