"""The search: gepa chooses what to try next, and our runner and writer do the work."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median
from typing import Any, TypeVar

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch
from gepa.strategies.proposal_sampling import ProposalTask

from ...analysis.improvement import Running, Step
from ...core.errors import LimitReached, log
from ...core.hashing import digest
from ...core.run import Prompt, Variant
from ...core.runtime import start_thread
from ...core.scale import Scale, label_key
from ...core.table import as_text
from ...core.trial import Trial
from ...running.output import NotReturned, from_calls
from ...running.runner import Runner
from ...running.session import Session
from ...scoring.metric import AnyText, Parameter
from .holdout import Amount, kept_back, rationed, with_margin
from .preparing import MOST_ROUNDS, Job
from .writer import Writer

T = TypeVar("T")
_FIRST_METRICS_WEIGHT = 2 / 3
_LONGEST_FIELD, _LONGEST_TRANSCRIPT = 2000, 6000
_PART = "prompt"  # gepa improves the parts of a system, and ours has one
_FAILURES_SHOWN, _NOTED_SHOWN, _OTHERS_CHECKED = 8, 4, 8
_MOST_UNUSABLE_IN_A_ROW = 6
_ABOUT_AS_GOOD = 0.03
_PERFECT = 1 - 1e-9


@dataclass
class Tried:
    """One prompt on one case."""

    merit: float
    """From 0 for the worst scores, or an error, to 1 for the best."""
    values: dict[str, float]
    """Its scores by column, where a label is 1 if it passes and else 0."""
    report: dict[str, Any]
    """What the writer may read of it."""


class PromptEvaluator:
    """Runs prompts on cases within the limits, and keeps each result so that no pair is run twice."""

    def __init__(self, session: Session, job: Job) -> None:
        self._job, self._gateway, self._runner = job, rationed(session), Runner(session, job.plan)
        self.results: defaultdict[str, dict[int, Tried]] = defaultdict(dict)
        """By prompt, and then by row."""
        self._taken: defaultdict[str, Amount] = defaultdict(Amount)
        self._scales: dict[str, Scale] = {}
        self._usual_sizes: dict[str, float] = {}
        self._labelled: set[str] = set()
        self._graded: set[str] = set()  # the columns that have had a number other than 0 and 1
        self.best = job.original.text
        self.tested_cases = 0
        """How many cases the final test will have, for which the limits must leave room."""

    def per_trial(self, prompt: str) -> Amount:
        """What a trial has taken on average. A new prompt is taken to cost as the best does, or more if longer."""
        if self.results[prompt]:
            return self._taken[prompt] * (1 / len(self.results[prompt]))
        if prompt == self.best:
            return Amount(calls=1)
        usual = self.per_trial(self.best)
        return Amount(usual.calls, usual.cost * min(2, max(1, len(prompt) / max(1, len(self.best)))))

    def ceiling(self, prompt: str) -> Amount:
        """How much may be used while `prompt` is tried, so that the final test can have either it or the best."""
        pair = self.per_trial(self._job.original.text) + self.per_trial(prompt).larger(self.per_trial(self.best))
        return self._job.limit - kept_back(self._job.split, self._job.limit, pair, self.tested_cases)

    def room_for_pairs(self) -> float:
        """On how many cases the limits still let the original meet the best prompt."""
        pair = self.per_trial(self._job.original.text) + self.per_trial(self.best)
        return (self._job.limit - self._gateway.used).holds(with_margin(pair)) + 1e-6

    async def try_on(self, prompt: str, rows: Sequence[int]) -> list[Tried]:
        """The prompt's result on each row. Only the rows that it has not met yet are run.

        Raises LimitReached where the limits have no room for it, and Halted where the run must stop.
        """
        new_rows = sorted(set(rows) - self.results[prompt].keys())
        if new_rows:
            await self._run(prompt, new_rows)
        return [self.results[prompt][row] for row in rows]

    async def _run(self, prompt: str, rows: list[int]) -> None:
        ceiling, used_before = self.ceiling(prompt), self._gateway.used
        if (ceiling - used_before).holds(self.per_trial(prompt)) < len(rows):
            raise LimitReached("the rest is kept for the final test")
        await self._gateway.allow(ceiling)
        run = await self._runner.run(self._variant(prompt), rows)
        if self._runner.halted:
            raise self._runner.halted
        self._gateway.count_calls(sum(not trial.calls for trial in run.trials))  # each counts as one call
        self._taken[prompt] += self._gateway.used - used_before

        for column, record in run.record.metrics.items():
            self._scales[column] = record.scale
        scores = [self._values(trial) for trial in run.trials]
        for column in self._scales.keys() - self._usual_sizes.keys():
            mean_size = sum(abs(values.get(column, 0)) for values in scores) / len(scores)
            if mean_size:
                self._usual_sizes[column] = mean_size
        for row, trial, values in zip(rows, run.trials, scores, strict=True):
            self.results[prompt][row] = Tried(self._merit(values), values, self._report(row, trial))

    def _variant(self, prompt: str) -> Variant:
        return self._job.variant(Prompt(f"draft-{digest(prompt)[:8]}", prompt))

    def means(self, prompt: str, rows: Sequence[int]) -> dict[str, Running]:
        """The prompt's mean in each column, over those of the rows that have a score."""
        means = {}
        for column in self._scales:
            values = {}
            for row in rows:
                scores = self.results[prompt][row].values
                if column in scores:
                    values[row] = scores[column]
            if values:
                mean = fmean(values.values(), self._job.weights(list(values)).values())
                means[column] = Running(mean, self._is_rate(column), unscored=len(rows) - len(values))
        return means

    def _is_rate(self, column: str) -> bool:
        return column in self._labelled or (self._scales[column].pass_fail is not False and column not in self._graded)

    def _values(self, trial: Trial) -> dict[str, float]:
        """The trial's scores as numbers, by column."""
        values = {}
        for column, score in trial.scores.items():
            if score.value is not None:
                values[column] = self._number(column, score.value)
        return values

    def _number(self, column: str, value: float | str) -> float:
        if not isinstance(value, str):
            if value not in (0, 1):
                self._graded.add(column)
            return value
        self._labelled.add(column)
        return self._scales[column].label_values(column, [value])[label_key(value)]

    def _merit(self, values: Mapping[str, float]) -> float:
        """One number from 0 to 1 for a trial. The first metric counts twice as much as all the others together."""
        first, *others = (self._on_metric(bound.metric.name, values) for bound in self._job.plan.metrics)
        if not others:
            return first
        return _FIRST_METRICS_WEIGHT * first + (1 - _FIRST_METRICS_WEIGHT) * fmean(others)

    def _on_metric(self, metric: str, values: Mapping[str, float]) -> float:
        """The mean over a metric's columns, from 0 to 1. A missing score counts as 0."""
        columns = [column for column in self._scales if column.startswith(f"{metric}.")]
        shares = []
        for column in columns or [metric]:
            if column in values:
                shares.append(self._on_column(column, values[column]))
            else:
                shares.append(0.0)
        return fmean(shares)

    def _on_column(self, column: str, value: float) -> float:
        """A score on a scale from 0 for the worst to 1 for the best."""
        scale = self._scales[column]
        if column in self._labelled:
            return value
        if self._is_rate(column):
            share = value
        elif scale.low is None or scale.high is None:  # any score can be beaten, and is better than an error
            share = (1 + value / (abs(value) + self._usual_sizes.get(column, 1.0))) / 2
        else:
            share = (value - scale.low) / (scale.high - scale.low or 1.0)
        return share if scale.direction(column) > 0 else 1 - share

    def _report(self, row: int, trial: Trial) -> dict[str, Any]:
        cases, output = self._job.plan.cases, trial.output
        case = {name: cells[row] for name, cells in cases.columns.items() if name != "id"}
        extras = {}
        for name, value in (output.extras or {}).items():
            extras[f"task_{name}" if name in ("case", "answer", "error", "scores") else name] = value
        report: dict[str, Any] = {
            "case": _cut(case) | _cut({"transcript": case.get("transcript")}, _LONGEST_TRANSCRIPT),
            **_cut({"answer": output.text, "error": trial.error, **extras}),
            "scores": {name: _cut({"score": own.value, "reason": own.reason}) for name, own in trial.scores.items()},
        }
        if output.finish_reason not in ("", "stop"):
            report["finish_reason"] = output.finish_reason
        calls = [call for call in trial.calls if call.reply and call.metric is None and not call.kind]
        if len(calls) > 1:
            with suppress(NotReturned):
                transcript = from_calls(Parameter("transcript", AnyText), calls, output.text)
                report |= _cut({"transcript": transcript}, _LONGEST_TRANSCRIPT)
        return report


def _cut(values: Mapping[str, Any], most: int = _LONGEST_FIELD) -> dict[str, str]:
    """The values that are not empty, as text, with the middle of a long one left out."""
    half = most // 2
    texts = {}
    for name, value in values.items():
        text = as_text(value)
        if len(text) > most:
            text = f"{text[:half]} [...] {text[-half:]}"
        if text:
            texts[name] = text
    return texts


class _Over(BaseException):
    """Unwinds gepa's thread. gepa would take an ordinary exception for one failed draft, and go on."""


class Search:
    """Searches for a better prompt with gepa. `evaluator.best` is its result at any moment.

    gepa is not async, so it runs in a thread and hands each piece of work to `run`, on the session's loop.
    This class is gepa's adapter, strategies, callback and logger in one.
    """

    def __init__(
        self,
        session: Session,
        job: Job,
        evaluator: PromptEvaluator,
        writer: Writer,
        rows: Sequence[int],
        notes: Mapping[int, list[str]],
        report: Callable[[Step], None],
    ) -> None:
        self._job, self._gateway = job, rationed(session)
        self._evaluator, self._writer = evaluator, writer
        self._rows, self._notes, self._report = list(rows), notes, report
        self._weights = job.weights(rows)
        self._random = random.Random(job.plan.options.seed)
        self._loop = asyncio.get_running_loop()
        self._requests: asyncio.Queue[tuple[Callable[[], Awaitable[Any]], Future[Any]] | None] = asyncio.Queue()
        self._shown: list[int] = []
        self._rounds = self._unusable_in_a_row = 0
        self.drafts: list[str] = []
        self.ending = "limits"
        """Why it ended: `limits`, `unusable` drafts, the most `rounds`, or a `perfect` score."""

    async def run(self) -> None:
        """Search until the limits, the rounds or the failures run out."""
        thread = start_thread(self._optimize)
        thread.add_done_callback(lambda _: self._end())
        with suppress(LimitReached):
            while request := await self._requests.get():
                work, answer = request
                try:
                    answer.set_result(await work())
                except BaseException:
                    answer.set_exception(_Over())
                    raise
            thread.result()

    def _end(self) -> None:
        with suppress(RuntimeError):  # the session is over
            self._loop.call_soon_threadsafe(self._requests.put_nowait, None)

    def _on_loop(self, work: Callable[[], Awaitable[T]]) -> T:
        answer: Future[T] = Future()
        self._loop.call_soon_threadsafe(self._requests.put_nowait, (work, answer))
        return answer.result()

    def _optimize(self) -> None:
        ours: Any = self  # gepa's protocols list optional methods too
        optimize(
            seed_candidate={_PART: self._job.original.text},
            trainset=self._rows,
            adapter=ours,
            sampling_strategy=self,
            callbacks=[ours],
            logger=self,
            candidate_selection_strategy=ours,
            skip_perfect_score=False,
            track_best_outputs=False,
            stop_callbacks=self._is_done,
            seed=self._job.plan.options.seed,
        )

    def _is_done(self, gepa_state: Any) -> bool:
        if not self._failures(self._evaluator.best):  # no draft could beat it, whatever the notes say
            self.ending = "perfect"
        elif self._unusable_in_a_row >= _MOST_UNUSABLE_IN_A_ROW:
            self.ending = "unusable"
        elif self._rounds >= MOST_ROUNDS:
            self.ending = "rounds"
        return self.ending != "limits"

    def _failures(self, prompt: str) -> list[int]:
        """The worse half of the cases that fall short of the best score."""
        merits = {row: self._evaluator.results[prompt][row].merit for row in self._rows}
        if len(set(merits.values())) > 1:
            top = max(merits.values())
        else:
            top = _PERFECT
        below_top = [merit for merit in merits.values() if merit < top]
        if not below_top:
            return []
        middle = median(below_top)
        return [row for row, merit in merits.items() if merit <= middle]

    def _sample(self, rows: Sequence[int], most: int) -> list[int]:
        return self._random.sample(rows, min(most, len(rows)))

    def _step(self, outcome: str, prompt: str | None = None) -> None:
        """Report how a round ended."""
        scores = {}
        if prompt is not None:
            scores = self._evaluator.means(prompt, self._rows)
        used = self._gateway.used
        cost = 0.0 if self._gateway.has_unpriced_calls else used.cost  # a part is not shown as the whole
        self._report(Step(self._rounds, outcome, scores, int(used.calls), cost))

    # What gepa calls, from its thread.

    def select_candidate_idx(self, state: Any) -> int:
        """The newest prompt that is about as good as the best, whose lead may be luck.

        With a thousand trials to spend, that pays better than gepa's wide front of prompts.
        """
        scores = state.program_full_scores_val_set
        return max(place for place, score in enumerate(scores) if score >= max(scores) - _ABOUT_AS_GOOD)

    def sample_tasks(self, state: Any, candidate_selector: Any, batch_sampler: Any, trainset: Any) -> list[Any]:
        """Choose the prompt to rewrite, and the few cases for a draft's first try: those shown, and some others."""
        self._rounds += 1
        parent = candidate_selector.select_candidate_idx(state)
        candidate = state.program_candidates[parent]
        noted = self._sample([row for row in self._rows if row in self._notes], _NOTED_SHOWN)
        failures = [row for row in self._failures(candidate[_PART]) if row not in noted]
        self._shown = noted + self._sample(failures, _FAILURES_SHOWN - len(noted))
        others = [row for row in self._rows if row not in self._shown]
        rows = self._shown + self._sample(others, _OTHERS_CHECKED)
        return [ProposalTask(parent, candidate, list(map(self._rows.index, rows)), rows)]

    def evaluate(
        self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[Tried, None]:
        tried = self._on_loop(partial(self._evaluator.try_on, candidate[_PART], batch))
        merits = [each.merit * self._weights[row] for row, each in zip(batch, tried, strict=True)]
        traces = tried if capture_traces else None
        return EvaluationBatch([None] * len(tried), merits, traces)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: EvaluationBatch[Tried, None], components_to_update: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        results = self._evaluator.results[candidate[_PART]]
        reports = []
        for row in self._shown:
            report = dict(results[row].report)
            if row in self._notes:
                report["notes from the user"] = self._notes[row]
            reports.append(report)
        return {_PART: reports}

    def propose_new_texts(
        self,
        candidate: dict[str, str],
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> dict[str, str]:
        cases = dict(zip(self._shown, reflective_dataset[_PART], strict=True))
        draft = self._on_loop(partial(self._draft, candidate[_PART], cases))
        if draft is None:
            self._unusable_in_a_row += 1
            self._step("unusable")
            return {}
        self._unusable_in_a_row = 0
        self.drafts.append(draft)
        return {_PART: draft}

    async def _draft(self, prompt: str, cases: Mapping[int, Mapping[str, Any]]) -> str | None:
        ceiling = self._evaluator.ceiling(prompt)
        for_writer = ceiling - self._evaluator.per_trial(prompt) * len(self._rows)
        if self._gateway.used.calls + 1 > for_writer.calls:
            raise LimitReached("a draft could not be tried on every case")
        await self._gateway.allow(ceiling)
        return await self._writer.draft(prompt, cases, [self._job.original.text, *self.drafts], for_writer.cost)

    def on_valset_evaluated(self, event: Mapping[str, Any]) -> None:
        prompt = event["candidate"][_PART]
        if event["is_best_program"]:
            self._evaluator.best = prompt
            self._step("best", prompt)
        else:
            self._step("behind", prompt)

    def on_candidate_rejected(self, event: Mapping[str, Any]) -> None:
        self._step("dropped")

    def log(self, message: str) -> None:
        log.debug(message)
