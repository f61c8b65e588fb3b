"""Which trials of different runs are the same case: by id, or else by content, never by position.

This also finds each case's category, question and cluster.
"""

import math
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..core.errors import UsageError, listed, log, shorten
from ..core.notation import is_plain_number
from ..core.run import Role, Run
from ..core.scale import is_known_label, label_key
from ..core.secrets import mask
from ..core.table import column_key
from ..store.columns import GROUP_COLUMNS, is_named_like_an_input
from ..store.files import script_name
from ..store.trial_names import canonical, plain_id

BLANK = "(blank)"
_NAMED_LIKE_A_MEASURE = re.compile(r"duration|latency|elapsed|time|took|seconds|tokens|cost|(?:created|updated)at|^ts$")
_MEASURE = re.compile(r"[$\d\s.,:/+TZe-]*(?:m?s|secs?)?")
_STAMP = re.compile(
    r".{0,20}\d:\d\d:\d\d.{0,20}|\d+[-/.]\d+[-/.]\d+[ T]\d+:\d\d.{0,10}"  # a time
    r"|1\d{9}(?:\d{3}|\.\d+)?"  # a Unix time
    r"|[\d.,]+ ?m?s"  # a duration
    r"|(?:\w+[-_])?(?=.*\d)[\da-f-]{12,}"  # a random id
)
_QUESTION_COLUMNS = ("question", "userinput", "query", "input", "prompt", "instruction", "text", "message")
_NOT_ASKED = re.compile(
    r"^(?:expected|reference|gold|groundtruth|target|ideal|label|answer|solution|keyword|rubric|system)"
    r"|context|passage|document|attendu"
)
_CONTEXT_CHARS = 25
_ALONE = " "
"""How the made-up name of a cluster of one starts. The names that are read are trimmed, so none clashes."""
Slot = tuple[Hashable, int]
"""A case, and which of its trials in a run this is, counted from 1."""
MOST_UNPAIRED = 0.05
"""The share of cases that can be left out of a comparison before it no longer speaks for them all."""


@dataclass(eq=False)
class PairedRun:
    """A run with a key for each trial's case. Trials that share a key within one run are repeats."""

    run: Run
    keys: Sequence[Hashable]

    @cached_property
    def cases(self) -> frozenset[Hashable]:
        """The distinct keys."""
        return frozenset(self.keys)

    @property
    def has_repeats(self) -> bool:
        return len(self.cases) < len(self.keys)

    def slots(self) -> dict[Slot, int]:
        """The row of each slot."""
        seen: Counter[Hashable] = Counter()
        rows = {}
        for row, key in enumerate(self.keys):
            seen[key] += 1
            rows[key, seen[key]] = row
        return rows


@dataclass
class Clusters:
    """The column that names the clusters, and the cluster of every case. Empty where each case stands alone."""

    column: str | None = None
    of: dict[Hashable, str] = field(default_factory=dict)

    def name(self, case: Hashable) -> str:
        """The case's cell in the column, which is blank for one that is a cluster of its own."""
        name = self.of[case]
        if name.startswith(_ALONE):
            return ""
        return name

    def count(self, cases: Iterable[Hashable]) -> int | None:
        """How many clusters these cases fall into. None without clusters."""
        if not self.column:
            return None
        return len({self.of[key] for key in cases})


def pair(runs: Sequence[Run], ignore: Collection[str] = ()) -> list[PairedRun]:
    """Give each trial a key that is equal for the same case in every run. Columns in `ignore` are no part of a case."""
    shared = _shared_columns(runs, ignore)
    match = _by_ids if all(run.cases.find("id") for run in runs) else _by_content
    paired = match(runs, shared)
    for each in paired[1:]:
        if each.keys == paired[0].keys:  # the same objects are far quicker to look up than equal ones
            each.keys, each.cases = paired[0].keys, paired[0].cases
    return paired


def _by_ids(runs: Sequence[Run], shared: Sequence[str]) -> list[PairedRun]:
    """Pair runs by their ids, which must stand for the same cells in the columns `shared`."""
    paired = [_by_id(run) for run in runs]
    if not _same_cases(paired):
        plain = [_with_plain_ids(each) for each in paired]
        if all(len(new.cases) == len(old.cases) for new, old in zip(plain, paired, strict=True)):
            paired = plain
    base, *others = paired
    for column in shared:
        if column == group_column(base.run) or not others:
            continue
        if _describes_the_run(column, runs, [each.keys for each in paired]):
            _note_outputs([column])
            continue
        for other in others:
            _check_same(base, other, column)
    return paired


def check_one_variant(run: Run, ignore: Collection[str] = ()) -> None:
    """Refuse a table that holds the same cases under several variants, which would pass for repeats."""
    identity = ["id"] if run.cases.find("id") else case_columns(run, ignore)
    for column in setting_columns(run):
        settings = run.values(column)
        if not settings or settings.count(settings[0]) == len(settings):
            continue
        values = run.texts(column)
        variants = sorted(set(values) - {""})
        if len(variants) < 2 or not identity or column_key(column) in map(column_key, ignore):
            continue
        if _has_a_trial_in_two_variants(run, identity, values):
            is_number = column_key(column) not in ("model", "prompt") and all(map(is_plain_number, variants))
            first_value = variants[0] if is_number else repr(shorten(variants[0]))
            raise UsageError(
                f"{run.cases.source} holds several variants (its {column} is {listed(variants)}), and their mean "
                f"would hide a loss in one. Give each a file of its own, or pick one from a DataFrame: "
                f"frame[frame[{column!r}] == {first_value}]."
            )


def _has_a_trial_in_two_variants(run: Run, identity: Sequence[str], variants: Sequence[str]) -> bool:
    """Whether two rows have the same cells in the columns `identity` and the same repeat, but different variants."""
    repeats = [trial.repeat for trial in run.trials]
    slots = zip(*map(run.cases.get, identity), repeats, strict=True)
    first_variant: dict[Hashable, str] = {}
    for slot, variant in zip(slots, variants, strict=True):
        if variant and first_variant.setdefault(slot, variant) != variant:
            return True
    return False


def _shared_columns(runs: Sequence[Run], ignore: Collection[str]) -> list[str]:
    """The columns that describe the case in every run, as the first run spells them."""
    shared = case_columns(runs[0], ignore)
    for run in runs[1:]:
        present = set(map(column_key, case_columns(run, ignore)))
        shared = [name for name in shared if column_key(name) in present]
    return shared


def case_columns(run: Run, ignore: Collection[str] = ()) -> list[str]:
    """The columns that describe the case, as opposed to naming it or holding what a run made of it."""
    ignored = set(map(column_key, ignore))
    return [name for name in run.columns_of(Role.CASE) if column_key(name) not in ignored]


def setting_columns(run: Run) -> list[str]:
    """The columns that tell its variant from another: the model, the prompt and any other settings."""
    return list(dict.fromkeys([*run.columns_of(Role.SETTING), *filter(None, map(run.find, run.record.variant))]))


def metric_names(runs: Sequence[Run]) -> list[str]:
    """Every metric of the runs, once, as the first run to have it spells it: `Quality Score` is `quality_score`."""
    names: list[str] = []
    for run in runs:
        earlier = set(map(column_key, names))
        names += [name for name in run.metrics if column_key(name) not in earlier]
    return names


def draw_order(runs: Sequence[PairedRun]) -> dict[Hashable, int] | None:
    """Each case's turn in the first of the runs that could stop early, or None if none could."""
    for each in runs:
        if each.run.could_stop_early:
            return {key: trial.draw_order or 0 for key, trial in zip(each.keys, each.run.trials, strict=True)}
    return None


def in_draw_order(cases: Iterable[Hashable], order: Mapping[Hashable, int] | None) -> list[Hashable]:
    """Sort cases by their `draw_order`, if there is one. Those that were never drawn come last."""
    if not order:
        return list(cases)
    return sorted(cases, key=lambda key: order.get(key, math.inf))


def group_column(run: Run) -> str | None:
    """The column of categories: the one that the eval named, or else one with a usual name."""
    if run.record.by:
        return run.find(run.record.by, *GROUP_COLUMNS)
    return run.find(*GROUP_COLUMNS)


def groups_of(run: Run, keys: Sequence[Hashable], by: str | None) -> dict[Hashable, str]:
    """Each case's category, given each trial's case. Empty if the run has no column `by`."""
    if by is None or not run.find(by):
        return {}
    cells = run.texts(by)
    spelling = _usual_spellings(cells)
    return {key: spelling[cell] for key, cell in zip(keys, cells, strict=True)}


def cases_by_group(
    group_of: Mapping[Hashable, str], cases: Iterable[Hashable] | None = None
) -> defaultdict[str, list[Hashable]]:
    """The cases of each category, among `cases` or else among all. Empty if there are no categories."""
    members = defaultdict(list)
    if group_of:
        for key in group_of if cases is None else cases:
            members[group_of.get(key, BLANK)].append(key)
    return members


def questions_of(runs: Sequence[PairedRun]) -> dict[Hashable, str]:
    """The question of each case that is paired by content. Empty where the cases have ids."""
    questions: dict[Hashable, str] = {}
    for each in reversed(runs):
        is_paired_by_content = each.keys and isinstance(each.keys[0], tuple)
        if not is_paired_by_content:
            continue
        column = question_column(each.run)
        if column:
            questions.update(zip(each.keys, each.run.cases.get(column), strict=True))
    return questions


def question_column(run: Run) -> str | None:
    """The column of questions: one with a usual name, or else the input that best tells the cases apart.

    Of two that do so equally well, one that holds several words wins.
    """
    columns = {column_key(name): name for name in case_columns(run)}
    for usual in _QUESTION_COLUMNS:
        if usual in columns:
            return columns[usual]
    asked = [name for key, name in columns.items() if not _NOT_ASKED.search(key) and name != group_column(run)]

    def merit(name: str) -> tuple[int, bool]:
        cells = set(run.cases.get(name))
        return len(cells), any(" " in cell for cell in cells)

    return max(asked or columns.values(), key=merit, default=None)


def find_clusters(runs: Sequence[PairedRun], column: str | None = None) -> Clusters:
    """Find each case's cluster, by `column` or else by the one that a run records.

    A case with a blank there is a cluster of its own. Where the runs disagree, as they may on a column that the task
    returned, the earliest wins.
    """
    for each in runs:
        column = column or each.run.record.cluster
    if not column:
        return Clusters()
    if not any(each.run.find(column) for each in runs):
        runs[0].run.require(column, "Name the column of clusters with --cluster COLUMN.")
    named: dict[Hashable, str] = {}
    for each in runs:
        for key, cell in zip(each.keys, each.run.texts(column), strict=True):
            if cell.strip():
                named.setdefault(key, cell.strip())
    cases = dict.fromkeys(key for each in runs for key in each.keys)
    return Clusters(column, {key: named.get(key, f"{_ALONE}{number}") for number, key in enumerate(cases)})


def recorded_clusters(paired: PairedRun) -> Clusters:
    """One run's own clusters, or none if it lacks their column, as when its task never returned."""
    column = paired.run.record.cluster
    if column and paired.run.find(column):
        return find_clusters([paired])
    return Clusters()


def _by_id(run: Run) -> PairedRun:
    paired = PairedRun(run, run.cases.ids() or [])
    if paired.has_repeats:
        repeats = [trial.repeat for trial in run.trials]
        run.cases.check_unique(run.cases.require("id"), list(zip(paired.keys, repeats, strict=True)))
    return paired


def _with_plain_ids(paired: PairedRun) -> PairedRun:
    return PairedRun(paired.run, [plain_id(str(key)) for key in paired.keys])


def _check_same(base: PairedRun, other: PairedRun, name: str) -> None:
    """Refuse an id that has another value in the column `name` than it has in the base."""
    cases = other.run.cases
    column = cases.require(name)
    if not base.has_repeats and other.keys == base.keys and cases.columns[column] == base.run.cases.get(name):
        return
    expected = dict(zip(base.keys, base.run.cases.get(name), strict=True))
    for row, (key, cell) in enumerate(zip(other.keys, cases.columns[column], strict=True)):
        before = expected.get(key, cell)
        if cell != before and canonical(cell) != canonical(before):
            here, there = _where_they_differ(cell, before)
            fix = _how_to_grade_again(base.run, other.run, [name])
            if not (base.run.record.logs and name in ("question", "messages")):  # a conversation that has gone on
                fix += f'If this column is no part of the case, pass --ignore "{column}".'
            raise cases.error(
                row,
                column,
                f"the id '{shorten(str(key))}' is a different case here ('{here}') than in {base.run.name} "
                f"('{there}'). Run both on one dataset, or give a changed case a new id. {fix}".strip(),
            )


def _where_they_differ(first: str, second: str) -> tuple[str, str]:
    """An excerpt of each text, from a few words before the first place at which they differ."""
    # Masked before they are cut, since half a secret would not be recognized.
    first, second = (" ".join(mask(text).split()) for text in (first, second))
    shared = 0
    while shared < min(len(first), len(second)) and first[shared] == second[shared]:
        shared += 1
    if shared <= _CONTEXT_CHARS:
        return shorten(first), shorten(second)
    start = shared - _CONTEXT_CHARS
    start = max(start, first.find(" ", start, shared) + 1)
    return shorten(f"...{first[start:]}"), shorten(f"...{second[start:]}")


def _how_to_grade_again(base: Run, other: Run, changed: Sequence[str]) -> str:
    """The command that grades the base by the other's dataset. Empty if its answers are to other questions."""
    asked = column_key(question_column(base) or "")
    if not _NOT_ASKED.search(asked) and asked in map(column_key, changed):
        return ""
    dataset = "FILE"
    if Path(other.record.dataset).suffix:
        dataset = Path(other.record.dataset_folder, other.record.dataset).as_posix()
    run = base.name if base.record.eval else str(base.path or base.name)
    command = shlex.join([script_name(), "score", run, "--dataset", dataset])
    return f"If what is expected was corrected, grade the old answers again: `{command}`. "


def _by_content(runs: Sequence[Run], columns: Sequence[str]) -> list[PairedRun]:
    """Pair runs that have no ids, by the cells of `columns`."""
    if not columns:
        if len(runs) == 1:
            return [PairedRun(runs[0], range(len(runs[0].trials)))]
        raise UsageError(
            "These files share no `id` column and no column of inputs, and rows are never paired by position. "
            "Add an `id` column to each."
        )
    paired = []
    for run in runs:
        keys = list(zip(*map(run.cases.get, columns), strict=True))
        if not run.columns_of(Role.REPEAT) and 2 * len(set(keys)) < len(keys):
            raise UsageError(
                f"{run.cases.source}: the columns {listed(map(run.cases.require, columns))} do not tell its rows "
                "apart. Add an `id` column, or a `repeat` column if they really are repeats."
            )
        paired.append(PairedRun(run, keys))
    if _same_cases(paired):
        return paired
    paired = [PairedRun(run, _canonical_keys(run, columns)) for run in runs]
    base, *others = [each.cases for each in paired]
    if len(columns) == 1 or all(cases <= base or base <= cases for cases in others):
        return paired
    outputs = _outputs_among(runs, columns)
    if outputs:
        _note_outputs(outputs)
        return _by_content(runs, [name for name in columns if name not in outputs])
    _check_what_differs(runs, columns)
    return paired


def _same_cases(paired: Sequence[PairedRun]) -> bool:
    base, *others = paired
    return all(other.keys == base.keys or other.cases == base.cases for other in others)


def _canonical_keys(run: Run, columns: Sequence[str]) -> list[Hashable]:
    """Each row's cells in `columns`, in a form that ignores how they were written."""
    cells = [map(canonical, run.cases.get(column)) for column in columns]
    return list(zip(*cells, strict=True))


def _outputs_among(runs: Sequence[Run], columns: Sequence[str]) -> list[str]:
    """The columns that keep the rows from pairing, and that plainly describe the run."""
    anchor, keys = _anchor(runs, columns)
    return [name for name in columns if name not in anchor and _describes_the_run(name, runs, keys)]


def _check_what_differs(runs: Sequence[Run], columns: Sequence[str]) -> None:
    """Refuse runs in which many rows fail to pair for the sake of one column: those left would be a biased few."""
    anchor, keys = _anchor(runs, columns)
    if len(set(keys[0])) < len(keys[0]) and not runs[0].columns_of(Role.REPEAT):
        most = len(keys[0]) / 2  # rows that share these columns can be different cases, some of them in each run
    else:
        most = max(1, MOST_UNPAIRED * len(set(keys[0])))
    counts = {}
    for name in columns:
        cells = [_canonical_keys(run, [name]) for run in runs]
        counts[name] = len(_differing_cases(keys, cells))
    causes = [name for name, count in counts.items() if count > most]
    if causes:
        flags = " ".join(f'--ignore "{name}"' for name in causes)
        raise UsageError(
            f"{max(counts.values()):,} cases do not pair: they have the same {listed(anchor)} in each run, but differ "
            f"in {listed(causes)}. If that is no part of the case, pass {flags}. "
            f"{_how_to_grade_again(runs[0], runs[-1], causes)}Otherwise run all on one dataset."
        )


def _anchor(runs: Sequence[Run], columns: Sequence[str]) -> tuple[list[str], list[list[Hashable]]]:
    """The one or two columns by which the runs have most cases in common, and each run's keys by them."""

    def merit(names: Sequence[str]) -> tuple[int, int, int]:
        base, *others = [set(_canonical_keys(run, names)) for run in runs]
        in_common = sum(len(base & cases) for cases in others)
        named_like_inputs = sum(map(is_named_like_an_input, names))
        return in_common, -len(names), named_like_inputs

    single_columns = [[name] for name in columns]
    best = max(single_columns, key=merit)
    has_duplicates = len(set(_canonical_keys(runs[0], best))) < len(runs[0].trials)
    if has_duplicates and len(columns) > 2:
        with_one_more = [[*best, name] for name in columns if name not in best]
        best = max([best, *with_one_more], key=merit)
    return best, [_canonical_keys(run, best) for run in runs]


def _note_outputs(columns: Sequence[str]) -> None:
    log.info(f"Taken as no part of the case, since it describes the run: {listed(columns)}.")


def _describes_the_run(column: str, runs: Sequence[Run], keys: Sequence[Sequence[Hashable]]) -> bool:
    """Whether a column of files from elsewhere differs between them and plainly describes the run, not the case.

    That is a time, a duration, a random id, one value for each whole run, or a verdict that changes only with
    a score. `keys` has each run's cases, as told apart without this column.
    """
    if is_named_like_an_input(column) or any(run.record.eval or run.find("finish_reason") for run in runs):
        return False
    cells = [run.cases.get(column) for run in runs]
    distinct: set[str] = set()
    for of_one_run in cells:
        distinct.update(map(str.strip, of_one_run))
    distinct.discard("")
    is_stamp = all(map(_STAMP.fullmatch, distinct))
    is_constant = all(len(of_one_run) > 1 and len(set(of_one_run)) == 1 for of_one_run in cells)
    is_measure = _NAMED_LIKE_A_MEASURE.search(column_key(column)) and all(map(_MEASURE.fullmatch, distinct))
    if is_stamp or is_constant or is_measure:
        return bool(_differing_cases(keys, cells))
    is_verdict = all(cell in ("0", "1") or is_known_label(cell) for cell in distinct)
    if is_verdict:
        scores = [list(zip(*map(run.texts, run.metrics), strict=True)) for run in runs]
        changed = _differing_cases(keys, cells)
        return bool(changed) and all(scores) and changed <= _differing_cases(keys, scores)
    return False


def _differing_cases(keys: Sequence[Sequence[Hashable]], cells: Sequence[Sequence[Hashable]]) -> set[Hashable]:
    """The cases for which some run has other cells than the first run has. Both arguments have an item a run."""
    base, *others = map(_by_case, keys, cells)
    differing = set()
    for other in others:
        for key, other_cells in other.items():
            if key in base and base[key] != other_cells:
                differing.add(key)
    return differing


def _by_case(keys: Sequence[Hashable], cells: Sequence[Hashable]) -> dict[Hashable, set[Hashable]]:
    grouped = defaultdict(set)
    for key, cell in zip(keys, cells, strict=True):
        grouped[key].add(cell)
    return grouped


def _usual_spellings(cells: Sequence[str]) -> dict[str, str]:
    """Map each cell to the commonest spelling of its category, so that `Billing` and `billing.` are one."""
    usual: dict[str, str] = {}
    spellings = {}
    for cell, _ in Counter(cells).most_common():
        spellings[cell] = usual.setdefault(label_key(cell), cell.strip() or BLANK)
    return spellings
