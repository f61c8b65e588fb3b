"""The runs that the page shows together, with all that is known of them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...analysis.align import BlindQueue
from ...analysis.classes import ClassBoard
from ...analysis.compare import Analysis
from ...analysis.gate import Failure
from ...analysis.pairing import PairedRun, case_columns, group_column, groups_of, pair
from ...analysis.scoreboard import Scoreboard
from ...analysis.truth import TruthBoard
from ...core.run import Run
from ...store.calls import StoredCalls
from ...store.labels import Labels


@dataclass
class Selection:
    """One run or several, the base first. The page knows a case by its place in `cases`, and a trial by its row."""

    runs: Sequence[PairedRun]
    project: Path
    analysis: Analysis | None
    failures: Sequence[Failure] | None = None
    """None where no gate was asked for."""
    problem: str = ""
    """Why there is no analysis."""

    @classmethod
    def of(cls, analysis: Analysis, project: Path, failures: Sequence[Failure] | None = None) -> "Selection":
        return cls(analysis.runs, project, analysis, failures)

    @classmethod
    def unscored(cls, run: Run, project: Path, problem: str) -> "Selection":
        """A run whose scores are missing or not understood. Its answers can still be read and labelled."""
        return cls(pair([run]), project, None, problem=problem)

    @property
    def names(self) -> list[str]:
        return [each.run.name for each in self.runs]

    @cached_property
    def cases(self) -> dict[Hashable, int]:
        """Every case that some run has, with its number."""
        keys = dict.fromkeys(key for each in self.runs for key in each.keys)
        return {key: number for number, key in enumerate(keys)}

    @cached_property
    def rows(self) -> list[list[list[int]]]:
        """For each run and each case, the rows of its trials."""
        of_runs = []
        for each in self.runs:
            rows: list[list[int]] = [[] for _ in self.cases]
            for row, key in enumerate(each.keys):
                rows[self.cases[key]].append(row)
            of_runs.append(rows)
        return of_runs

    @cached_property
    def scoreboards(self) -> list[Scoreboard]:
        """Those with a score for each trial. Macro-F1 has none, so accuracy stands for it."""
        if self.analysis is None:
            return []
        boards = [board.judge if isinstance(board, TruthBoard) else board for board in self.analysis.scoreboards]
        own = {board.metric: board for board in boards if not isinstance(board, ClassBoard)}
        return [own.get(name) or self.analysis.scoreboard_of(name, self.runs) for name in self.analysis.score_columns]

    @cached_property
    def by(self) -> str | None:
        """The column of categories."""
        return self.analysis.by if self.analysis else group_column(self.runs[0].run)

    @cached_property
    def group_of(self) -> dict[Hashable, str]:
        base = self.runs[0]
        return self.analysis.group_of if self.analysis else groups_of(base.run, base.keys, self.by)

    @cached_property
    def inputs(self) -> list[str]:
        """The columns that describe a case."""
        return case_columns(self.runs[0].run, [board.metric for board in self.scoreboards])

    @cached_property
    def labels(self) -> list[Labels]:
        return [Labels(each.run) for each in self.runs]

    @cached_property
    def queue(self) -> BlindQueue:
        return BlindQueue(self.runs)

    @cached_property
    def calls(self) -> list[StoredCalls]:
        return [StoredCalls(each.run) for each in self.runs]

    def of_each_case(self, column: str) -> list[str]:
        """A column's cell for each case, from the first run that has the case."""
        cells: dict[Hashable, str] = {}
        for each in self.runs:
            if len(cells) < len(self.cases):
                cells = dict(zip(each.keys, each.run.texts(column), strict=True)) | cells
        return [cells[key] for key in self.cases]

    def place_of(self, run: Run) -> int:
        return next(place for place, each in enumerate(self.runs) if each.run is run)
