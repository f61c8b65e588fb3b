"""A run: one variant's trials, whether they were just made or were loaded from disk."""

import enum
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, TypedDict

from .errors import UsageError
from .hashing import digest
from .scale import Scale
from .table import Table, as_text, column_key
from .trial import Score, Trial, Usage

OWN_PROMPT = "(prompt)"
"""The key in `Output.extras` of a loaded trial's prompt name, where the rows of a file do not all have the same."""

_USAGE_FIELDS = {column_key(item.name): item.name for item in fields(Usage)}
_NO_SCORE = Score(None)


@dataclass(frozen=True)
class Prompt:
    """A prompt's text, and the name that reports show for it."""

    name: str
    text: str


@dataclass(frozen=True)
class Variant:
    """One set of settings to test, such as a `model` and a `prompt`, with a name that tells it from the others."""

    name: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, model: str | None = None, prompt: Prompt | None = None, others: Mapping[str, Any] | None = None
    ) -> "Variant":
        """The variant with these settings, named after their values."""
        settings: dict[str, Any] = {}
        name_parts = []
        if model is not None:
            settings["model"] = model
            name_parts.append(model)
        if prompt is not None:
            settings["prompt"] = prompt
            name_parts.append(prompt.name)
        for name, value in (others or {}).items():
            settings[name] = value
            text = "None" if value is None else as_text(value)
            name_parts.append(f"{name}={text}")
        return cls("-".join(name_parts), settings)

    @property
    def others(self) -> dict[str, Any]:
        """The settings other than the model and the prompt, as a record can hold them."""
        others = {}
        for name, value in self.settings.items():
            if name not in ("model", "prompt"):
                is_plain = value is None or type(value) in (bool, int, float)
                others[name] = value if is_plain else as_text(value)
        return others

    @cached_property
    def model(self) -> str | None:
        return self.settings.get("model")

    @property
    def prompt(self) -> Prompt | None:
        return self.settings.get("prompt")

    def argument(self, name: str) -> Any:
        """What a task or metric gets for the setting `name`."""
        value = self.settings.get(name)
        if isinstance(value, Prompt):
            return value.text
        return value if isinstance(value, str) else deepcopy(value)  # so that no trial can change another's


class Role(enum.StrEnum):
    """What a column of an experiment CSV holds."""

    ID = "id"
    CASE = "case"
    REPEAT = "repeat"
    SETTING = "setting"
    ANSWER = "answer"
    SCORE = "score"
    REASON = "reason"
    STATUS = "status"
    USAGE = "usage"
    DRAW = "draw"
    EXTRA = "extra"


class Purpose(enum.StrEnum):
    """Why a model was called."""

    TESTED = "tested"
    OTHER = "other"
    JUDGE = "judge"


@dataclass
class ModelUse:
    """The calls of a run to one model, for one purpose. The totals leave out what is not known."""

    model: str
    purpose: Purpose
    calls: int = 0
    replayed: int = 0
    failed: int = 0
    unpriced: int = 0
    """How many calls may have cost more than `cost_usd` holds."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    adjustments: dict[str, int] = field(default_factory=dict)
    """How many requests differed from what was asked for, in each way."""
    refusals: dict[str, int] = field(default_factory=dict)
    """How many replies were refusals, by their cause."""


@dataclass
class HostUse:
    """The requests of a run to a host that is no model provider."""

    requests: int = 0
    rate_limited: int = 0
    """How many times one was refused with a 429."""
    failed: int = 0
    """How many ended in a 5xx, a 429 or no response."""


class TunedOn(TypedDict):
    """Cases that a judge's rubric was tuned on, as hashes of their cells in `columns`."""

    columns: list[str]
    cases: list[str]


@dataclass
class MetricRecord:
    """How a metric graded. `hash` is empty for one that is only known from the columns of a CSV."""

    hash: str
    scale: Scale
    judge_model: str | None = None
    code_hash: str = ""
    """Like `hash`, but blind to docstrings and to Python's version. Format 1 has none."""
    helper_rules: dict[str, int] = field(default_factory=dict)
    """The version of each helper that it uses, where that is not 1."""
    judge_saw: list[str] = field(default_factory=list)
    classes_in: str | None = None
    """For `classification`: the column of true classes. The column `predicted` has what each answer named."""
    classes: list[str] = field(default_factory=list)
    """Those of the whole dataset, though only a part of it may have run."""
    took_returned_value: bool = False
    """Whether the task filled an optional argument of the metric, which in format 1 it never did."""
    unreadable: int = 0
    """How many answers it could not read."""
    reads: list[str] | None = None
    """The columns and settings that hold its arguments, beside the answer. None if its score may rest on more."""
    tuned_on: list[TunedOn] = field(default_factory=list)
    """For a judge that `improve --rubric` tuned: the cases whose labels cannot measure it."""

    @property
    def grading(self) -> str:
        """A hash of all that decides which of two answers scores better."""
        return digest(self.hash, self.judge_model, self.scale.passing, bool(self.scale.lower_is_better))


@dataclass
class RaceRecord:
    """How a run fared under `--race`."""

    id: str
    """The same in all the runs of one race."""
    variant: str
    variants: int
    """How many started."""
    metric: str
    grading: str
    """The metric's, at the time. Once `score` has graded in another way, the race no longer speaks for the scores."""
    after: int
    """How many cases had counted when it was dropped, or when the race ended. A few more were already running."""
    calls: int
    """A judge's too. If the run made no visible call, each of its trials counts as one."""
    calls_saved: int
    """What the cases that it did not run would have taken, at the same rate."""
    dropped_by: str | None = None
    won: bool = False
    finished: bool = True
    """False if calls had to stop before the race was over."""
    failed: bool = False
    """Whether it was dropped because none of its rows got a score, which says nothing of how good it is."""
    any_failed: bool = False
    """Whether that happened to any variant of the race."""
    margin: float | None = None
    """The one that was asked for, in the metric's units."""
    in_points: bool = False
    """Whether the metric is a pass rate, whose margins are shown as percentage points."""
    within: float | None = None
    """For a run that lasted, the margin that it was shown to be within of every rival. At least `margin`."""
    cases_needed: int | None = None
    """If the cases ran out, roughly how many would show `margin`. None if it looks further behind than that."""

    @property
    def is_within_margin(self) -> bool:
        """Whether it was shown to be within the margin that was asked for."""
        return self.margin is not None and self.within == self.margin


@dataclass
class OverviewScore:
    """One metric's mean. `size` is how far from 0 its scale reaches, which says how many places to show."""

    metric: str
    value: float | None
    unscored: int
    lower_is_better: bool | None = False
    pass_fail: bool = False
    size: float = 1.0
    if_right: float | None = None
    """The mean if the answers that may be misread are right. None if there are none."""
    if_wrong: float | None = None
    """The mean if they are wrong, where that is not `value`."""


@dataclass
class Overview:
    """A run's main figures, kept in its record so that a list of runs need not read their CSVs."""

    rows: int
    errors: int
    cost_usd: float | None
    cost_per_answer: float | None
    settings: dict[str, str]
    """The model and the prompt's name too."""
    scores: list[OverviewScore]
    may_have_stopped: bool
    cost_is_partial: bool | None = None
    """None in a record from before this was kept."""
    csv_stamp: str = ""
    """The CSV's size and times. While they stay the same, it need not even be hashed."""
    cases: int | None = None
    """None in a record from before this was kept."""


@dataclass
class Record:
    """What produced a run. A CSV from elsewhere gets one that holds only what its columns show."""

    eval: str = ""
    created: str = ""
    finished: bool = True
    model: str | None = None
    prompt: str | None = None
    prompt_text: str | None = None
    variant: dict[str, Any] = field(default_factory=dict)
    """The variant's settings other than its model and prompt. Each is a column too."""
    dataset: str = ""
    dataset_folder: str = ""
    """From the project's folder. The paths in the dataset start there."""
    dataset_hash: str = ""
    logs: dict[str, str] = field(default_factory=dict)
    """The encoding of each log that the answers came from, by its path from the experiment's folder."""
    input_columns: list[str] = field(default_factory=list)
    """The dataset's columns that are known to have gone to the task or into its prompt."""
    path_columns: list[str] | None = None
    """Those that the task or a metric took as a `Path`. None if that is not known."""
    metrics: dict[str, MetricRecord] = field(default_factory=dict)
    by: str | None = None
    cluster: str | None = None
    """The column whose value is shared by cases that are not independent, such as questions on one document."""
    settings: dict[str, Any] = field(default_factory=dict)
    given: dict[str, Any] = field(default_factory=dict)
    """What the command named, which `check` repeats. `model` and `prompt` are None if they were left to the code."""
    columns: dict[str, Role] = field(default_factory=dict)
    numbers: dict[str, dict[str, float]] = field(default_factory=dict)
    """By column, the dataset's numbers whose text could be read in two ways, or not at all."""
    dates: dict[str, dict[str, str]] = field(default_factory=dict)
    """By column, the date behind each text that a workbook showed in a form other than ISO's."""
    models: list[ModelUse] = field(default_factory=list)
    hosts: dict[str, HostUse] = field(default_factory=dict)
    task_seconds: list[float] = field(default_factory=list)
    """The median and the 95th percentile of the task's whole time, less our waits. Replayed trials are left out."""
    replayed: int = 0
    """How many replies came from the journal."""
    reused_answers: int = 0
    """How many answers of a task with no visible call came from the journal."""
    cases_not_run: int = 0
    groups_not_run: list[str] = field(default_factory=list)
    sealed_test: int = 0
    """For the final test of `improve`: which one it was on these sealed cases, from 1."""
    race: RaceRecord | None = None
    git_commit: str | None = None
    journal: str = ""
    csv_hash: str = ""
    overview: Overview | None = None
    """As it was when the run was saved. `stored_overview` says whether it still holds."""

    @property
    def part(self) -> str:
        """The flag that chose a part of the dataset, such as `--limit 5`. Empty if none did."""
        for flag in ("limit", "sample"):
            if self.settings.get(flag):
                return f"--{flag} {self.settings[flag]}"
        return ""

    @property
    def was_dropped(self) -> bool:
        """Whether a race showed another variant to be better, or all of its rows there failed."""
        return self.race is not None and self.race.dropped_by is not None


@dataclass(eq=False)
class Run:
    """One variant's trials, with the case of each and the record of what produced them. It equals only itself."""

    name: str
    cases: Table
    """The dataset's columns, with a row for each trial."""
    trials: list[Trial]
    record: Record
    path: Path | None = None
    unreadable: dict[str, str] = field(default_factory=dict)
    """What is wrong with a field of `Usage` in the loaded file. It is an error only to those who ask for it."""

    @property
    def metrics(self) -> list[str]:
        """The names that the trials have scores under."""
        return list(self.record.metrics)

    @property
    def roles(self) -> dict[str, Role]:
        """Each column's role. Until a run is saved, it has columns only for its cases, answers and scores."""
        if self.record.columns:
            return self.record.columns
        roles = dict.fromkeys(self.cases.columns, Role.CASE) | {"repeat": Role.REPEAT, "response": Role.ANSWER}
        if id_column := self.cases.find("id"):
            roles[id_column] = Role.ID
        for metric in self.metrics:
            roles |= {metric: Role.SCORE, f"{metric}_reason": Role.REASON}
        return roles

    @property
    def could_stop_early(self) -> bool:
        """Whether the cases ran in a random order, to stop once the comparison was decided."""
        return any(trial.draw_order is not None for trial in self.trials)

    @property
    def judge_model(self) -> str:
        """The judges that the metrics record, or else the first that a trial does. Empty if there is none."""
        judges = [metric.judge_model for metric in self.record.metrics.values() if metric.judge_model]
        if judges:
            return " + ".join(dict.fromkeys(judges))
        for trial in self.trials:
            if trial.usage.judge_model:
                return trial.usage.judge_model
        return ""

    @property
    def crashes(self) -> int:
        """How many trials crashed on their replies, and have a score for it."""
        count = 0
        for trial in self.trials:
            if trial.output.crashed and any(score.value is not None for score in trial.scores.values()):
                count += 1
        return count

    def misread_rows(self, metric: str) -> list[int]:
        """The rows whose answer a metric may have misread."""
        scores = (trial.scores.get(metric) for trial in self.trials)
        return [row for row, score in enumerate(scores) if score and score.may_be_misread]

    @property
    def cut_offs(self) -> int:
        """How many replies ended at the token limit."""
        return sum(trial.output.finish_reason == "length" for trial in self.trials)

    def columns_of(self, role: Role) -> list[str]:
        """The columns with this role, in the file's order."""
        return [column for column, own in self.roles.items() if own is role]

    def find(self, *names: str) -> str | None:
        """The column that matches the first of `names` to have a match, ignoring case and punctuation."""
        return self._header().find(*names)

    def require(self, name: str, fix: str = "") -> str:
        """Like `find`, with an error that ends in `fix`."""
        return self._header().require(name, fix)

    def figures(self, name: str) -> list[float | None]:
        """A numeric field of `Usage`, such as `cost_usd`, for each trial."""
        if name in self.unreadable:
            raise UsageError(self.unreadable[name])
        return list(map(attrgetter(f"usage.{name}"), self.trials))

    def values(self, name: str, rows: slice = slice(None)) -> Sequence[Any]:
        """What each trial has in a column that a user named, whatever its role. None where there is nothing."""
        column = self.find(name)
        if column is None:
            return [None] * len(self.trials[rows])
        if column in self.cases.columns:
            return self.cases.columns[column][rows]
        return list(map(self._getter(column), self.trials[rows]))

    def texts(self, name: str) -> list[str]:
        """`values` as text, for a column that is shown or that names categories."""
        return [value if type(value) is str else as_text(value) for value in self.values(name)]

    def text_table(self, column: str) -> Table:
        """One column as a table, for text that has yet to be read as numbers, with errors that name the row."""
        return replace(self.cases, columns={column: self.texts(column)})

    def _header(self) -> Table:
        """A table with all the columns and no rows, for looking up names."""
        return Table(self.cases.source, dict.fromkeys(self.roles, ()), ())

    def _getter(self, column: str) -> Callable[[Trial], Any]:
        """A function that gives a trial's value in `column`, which is not one of the dataset's."""
        key = column_key(column)
        match self.roles[column]:
            case Role.REPEAT:
                return attrgetter("repeat")
            case Role.SETTING if key == "model" and self.record.logs:  # other rows' models say nothing of this one
                return attrgetter("usage.model")
            case Role.SETTING if key == "model":
                return lambda trial: trial.usage.model or self.record.model
            case Role.SETTING if key == "prompt":
                return lambda trial: (trial.output.extras or {}).get(OWN_PROMPT, self.record.prompt)
            case Role.SETTING:
                value = next((value for name, value in self.record.variant.items() if column_key(name) == key), None)
                return lambda trial: (trial.output.extras or {}).get(column, value)
            case Role.ANSWER:
                return attrgetter("output.text")
            case Role.SCORE:
                metric = self._metric_of(column)
                return lambda trial: trial.scores.get(metric, _NO_SCORE).value
            case Role.REASON:
                metric = self._metric_of(column, "_reason")
                return lambda trial: trial.scores.get(metric, _NO_SCORE).reason
            case Role.STATUS:
                return attrgetter("error" if key == "error" else "output.finish_reason")
            case Role.USAGE if _USAGE_FIELDS[key] in self.unreadable:
                raise UsageError(self.unreadable[_USAGE_FIELDS[key]])
            case Role.USAGE if _USAGE_FIELDS[key] == "judge_model":
                judge = self.judge_model
                return lambda trial: trial.usage.judge_model or judge
            case Role.USAGE:
                return attrgetter(f"usage.{_USAGE_FIELDS[key]}")
            case Role.DRAW:
                return attrgetter("draw_order")
            case _:
                return lambda trial: (trial.output.extras or {}).get(column)

    def _metric_of(self, column: str, suffix: str = "") -> str:
        """The metric whose name, followed by `suffix`, is this column."""
        return next(metric for metric in self.metrics if self.find(metric + suffix) == column)
