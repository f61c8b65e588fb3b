"""The search: gepa chooses what to try next, and our runner and writer do the work."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any, TypeVar

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch
from gepa.strategies.proposal_sampling import ProposalTask

from ...analysis.improvement import Step
from ...core.errors import LimitReached, log
from ...core.runtime import start_thread
from ...running.session import Session
from .preparing import MOST_ROUNDS, Job
from .ration import rationed
from .trying import Tried, Trier
from .writer import Writer

T = TypeVar("T")
_PART = "prompt"  # gepa improves the parts of a system, and ours has one
_FAILURES_SHOWN, _NOTED_SHOWN, _OTHERS_CHECKED = 8, 4, 8
_MOST_UNUSABLE_IN_A_ROW = 6
_ABOUT_AS_GOOD = 0.03
_PERFECT = 1 - 1e-9


class _Over(BaseException):
    """Unwinds gepa's thread. gepa would take an ordinary exception for one failed draft, and go on."""


class Search:
    """gepa is not async, so it runs in a thread and hands each piece of work to `run`, on the session's loop.

    It is gepa's adapter, strategies, callback and logger in one. `trier.best` is its result at any moment.
    """

    def __init__(
        self,
        session: Session,
        job: Job,
        trier: Trier,
        writer: Writer,
        rows: Sequence[int],
        notes: Mapping[int, list[str]],
        report: Callable[[Step], None],
    ) -> None:
        self._job, self._gateway, self._trier, self._writer = job, rationed(session), trier, writer
        self._rows, self._notes, self._report = list(rows), notes, report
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
        if not self._failures(self._trier.best):  # no draft could beat it, whatever the notes say
            self.ending = "perfect"
        elif self._unusable_in_a_row >= _MOST_UNUSABLE_IN_A_ROW:
            self.ending = "unusable"
        elif self._rounds >= MOST_ROUNDS:
            self.ending = "rounds"
        return self.ending != "limits"

    def _failures(self, prompt: str) -> list[int]:
        """The worse half of the cases that fall short of the best score."""
        merits = {row: self._trier.results[prompt][row].merit for row in self._rows}
        top = max(merits.values()) if len(set(merits.values())) > 1 else _PERFECT
        merits = {row: merit for row, merit in merits.items() if merit < top}
        middle = median(merits.values() or [0])
        return [row for row, merit in merits.items() if merit <= middle]

    def _some(self, rows: Sequence[int], most: int) -> list[int]:
        return self._random.sample(rows, min(most, len(rows)))

    def _step(self, outcome: str, prompt: str | None = None) -> None:
        scores, used = {} if prompt is None else self._trier.means(prompt, self._rows), self._gateway.used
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
        """A draft is first tried on the cases that the writer read and as many others, which is cheap."""
        self._rounds += 1
        parent = candidate_selector.select_candidate_idx(state)
        candidate = state.program_candidates[parent]
        noted = self._some([row for row in self._rows if row in self._notes], _NOTED_SHOWN)
        failures = [row for row in self._failures(candidate[_PART]) if row not in noted]
        self._shown = noted + self._some(failures, _FAILURES_SHOWN - len(noted))
        rows = self._shown + self._some([row for row in self._rows if row not in self._shown], _OTHERS_CHECKED)
        return [ProposalTask(parent, candidate, list(map(self._rows.index, rows)), rows)]

    def evaluate(
        self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[Tried, None]:
        tried = self._on_loop(partial(self._trier.try_on, candidate[_PART], batch))
        return EvaluationBatch([None] * len(tried), [each.merit for each in tried], tried if capture_traces else None)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: EvaluationBatch[Tried, None], components_to_update: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        results = self._trier.results[candidate[_PART]]
        notes = {row: {"notes from the user": own} for row, own in self._notes.items()}
        return {_PART: [results[row].report | notes.get(row, {}) for row in self._shown]}

    def propose_new_texts(
        self,
        candidate: dict[str, str],
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> dict[str, str]:
        cases = dict(zip(self._shown, reflective_dataset[_PART], strict=True))
        draft = self._on_loop(partial(self._draft, candidate[_PART], cases))
        self._unusable_in_a_row = self._unusable_in_a_row + 1 if draft is None else 0
        if draft is None:
            self._step("unusable")
            return {}
        self.drafts.append(draft)
        return {_PART: draft}

    async def _draft(self, prompt: str, cases: Mapping[int, Mapping[str, Any]]) -> str | None:
        ceiling = self._trier.ceiling(prompt)
        for_writer = ceiling - self._trier.per_trial(prompt) * len(self._rows)
        if self._gateway.used.calls + 1 > for_writer.calls:
            raise LimitReached("a draft could not be tried on every case")
        await self._gateway.allow(ceiling)
        return await self._writer.draft(prompt, cases, [self._job.original.text, *self.drafts], for_writer.cost)

    def on_valset_evaluated(self, event: Mapping[str, Any]) -> None:
        prompt = event["candidate"][_PART]
        if event["is_best_program"]:
            self._trier.best = prompt
        self._step("best" if event["is_best_program"] else "behind", prompt)

    def on_candidate_rejected(self, event: Mapping[str, Any]) -> None:
        self._step("dropped")

    def log(self, message: str) -> None:
        log.debug(message)
