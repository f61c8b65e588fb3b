"""`--estimate`: a dry run on a sample of cases, in which the gateway sends nothing."""

from collections import defaultdict
from collections.abc import Sequence

from ..analysis.usage import SHORT_REPLY_TOKENS, Caller, Estimate, Spending
from ..core.call import Call, Message, Reply
from ..core.errors import Halted
from ..core.run import Variant
from ..core.trial import Output
from ..gateway.call_store import Replay, Response
from ..gateway.endpoint import Answer
from ..gateway.gateway import Gateway
from ..gateway.providers import LONG_REPLY_TOKENS, may_reason, price
from ..gateway.request import Request
from ..gateway.scope import current_scope
from ..running.plan import Plan
from ..running.runner import run_all
from ..running.session import Session, in_session
from ..running.worker import Job, SharedState, Worker
from ..store.columns import CONTEXTS

_USUAL_REPLY_TOKENS = 1500
_MOST_BYTES_PER_TOKEN, _FEWEST_BYTES_PER_TOKEN = 5.0, 2.5
_SAMPLE, _MOST_CALLS = 50, 20
_DUMMY_REPLY = "word " * 150
_DUMMY_CALLS = [Call("", "", [Message("user", _DUMMY_REPLY)], {}, 0, reply=Reply(_DUMMY_REPLY))]


class _DryRunGateway(Gateway):
    """A gateway that counts each call, and answers it with a dummy reply."""

    weight = 1.0
    """How many of the run's calls each of the sample's stands for."""
    spending: defaultdict[Caller, Spending]
    stopped_at = ""
    """The kind of a task's call for which there is no dummy reply."""

    sends_calls = False

    async def call(self, request: Request, key: str, replay: Replay = Replay.AT_ONCE) -> Answer:
        scope = current_scope.get()
        assert scope
        self._count(request, self.spending[Caller(request.model, scope.metric is not None)])
        # A judge could make nothing of a dummy reply, and a task could ask again for ever.
        reply = Reply("" if request.protocol.kind else _DUMMY_REPLY, model=request.model)
        content = request.protocol.write_reply(request.body, reply)
        is_verdict = scope.metric is not None and not request.protocol.kind
        if content is None and scope.metric is None:
            self.stopped_at = request.protocol.kind
        if content is None or is_verdict or len(scope.calls) >= _MOST_CALLS:
            raise Halted("a rehearsal")
        return Answer(reply, Response(200, content))

    def _count(self, request: Request, spending: Spending) -> None:
        """Add the lowest and the highest likely price of the request to `spending`."""
        route, size = request.route, request.text_bytes()
        is_chat = not request.protocol.kind
        batch = self.limits.batch and is_chat
        cap, choices = request.protocol.output_cap(request.body), request.protocol.choices(request.body)
        if may_reason(route) and is_chat:
            longest = cap or LONG_REPLY_TOKENS
        else:
            longest = min(_USUAL_REPLY_TOKENS, cap or _USUAL_REPLY_TOKENS)
        low = price(route, int(size / _MOST_BYTES_PER_TOKEN) + 1, min(SHORT_REPLY_TOKENS, longest), batch=batch)
        high = price(route, int(size / _FEWEST_BYTES_PER_TOKEN) + 1, longest * choices, batch=batch)
        spending.calls += self.weight
        spending.low_usd += (low or 0) * self.weight
        spending.high_usd += (high or 0) * self.weight
        spending.has_tools |= bool(request.body.get("tools"))
        spending.priced &= high is not None
        spending.has_hidden_input |= request.protocol.adds_input(request.body)
        spending.longest_reply = max(spending.longest_reply, longest)


def estimate(plan: Plan, rows: Sequence[int] | None = None) -> Estimate:
    """The calls and cost of `plan`. The sample is drawn from `rows`, or else from all.

    Code that makes no visible call may spend unseen, so it runs on one case only.
    """
    rows = rows or range(len(plan.cases))
    size = min(len(rows), _SAMPLE)
    sample = [Job(rows[place * len(rows) // size], 1) for place in range(size)]
    result = Estimate({}, plan.size)
    needed = [name for bound in plan.metrics for name in bound.needs]
    silent_metrics: set[str] = set()

    async def outputs(gateway: _DryRunGateway, worker: Worker, variant: Variant) -> list[Output]:
        """An output for each case of the sample: stored, from the task, or else a dummy."""
        if plan.task is None:
            return [plan.stored[variant.name].trials[job.case].output for job in sample]
        answered = []
        if result.unseen_task is None:
            first = await worker.answer(sample[0])
            answered.append(first)
            if first.calls or gateway.stopped_at:
                answered += await run_all(worker.answer(job) for job in sample[1:])
            else:
                result.unseen_task = first.output.error
        result.stopped_at = result.stopped_at or gateway.stopped_at
        for trial in answered:
            if trial.output.error and trial.calls and trial.calls[-1].kind:
                result.stopped_at = trial.calls[-1].kind
        # A task may well trip over the dummy reply.
        dummy = Output(_DUMMY_REPLY, extras=dict.fromkeys([CONTEXTS, *needed], _DUMMY_REPLY))
        given = [dummy if trial.output.error else trial.output for trial in answered]
        return given + [dummy] * (size - len(given))

    async def dry_run(session: Session) -> None:
        gateway = session.gateway
        assert isinstance(gateway, _DryRunGateway)
        gateway.weight, gateway.spending = len(plan.cases) * plan.options.repeats / size, defaultdict(Spending)
        result.spending = gateway.spending

        for variant in plan.variants:
            shared = SharedState(session, plan, on_change=lambda: None)
            worker = Worker(session, plan, variant, shared)
            given = await outputs(gateway, worker, variant)
            answers = [(job, output) for job, output in zip(sample, given, strict=True) if not output.error]
            for bound in plan.metrics:
                calls: list[Call] = []
                for part in (answers[:1], answers[1:]):
                    if bound.metric.name not in silent_metrics:
                        await run_all(worker.score(bound, job, output, _DUMMY_CALLS, calls) for job, output in part)
                    if bound.metric.name not in shared.seen.calling_metrics:
                        silent_metrics.add(bound.metric.name)
            result.hosts.update({host: use.requests for host, use in worker.totals.hosts.items()})

    _, interrupted = in_session(dry_run, plan.options.limits, None, _DryRunGateway)
    if interrupted:
        raise KeyboardInterrupt
    return result
