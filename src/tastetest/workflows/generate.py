"""Drafting new cases for an eval with a model."""

import json
import random
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model

from ..client.complete import complete
from ..client.routing import default_model
from ..core.errors import Halted, RowError, UsageError, log
from ..core.hashing import digest
from ..core.table import Table, as_text
from ..gateway.call_store import TRIAL_KEY_CHARS
from ..gateway.scope import Scope
from ..running.binding import bind_metrics
from ..running.dataset import bind, tidy
from ..running.plan import load_dataset, metrics_of, task_parameters, usual_settings
from ..running.runner import run_all
from ..running.session import Session, in_session
from ..running.spec import EvalSpec, Options
from ..running.user_code import RunOn
from ..running.variants import prompts_of
from ..scoring.annotations import is_list, kinds_of
from ..scoring.metric import Metric
from ..scoring.parsing import json_field
from ..scoring.text import words
from ..store.files import check_name, claim, file_name, short_path
from ..store.journal import Journal
from ..store.migrations import LegacyKeys
from ..tables import write_csv

_ROUNDS, _CASES_PER_CALL, _EXAMPLES = 4, 5, 4
_KINDS = (
    "edge cases, right on a boundary or an exception",
    "typical cases, on subjects that the examples do not cover",
    "hard cases, with a distracting detail or unusual wording",
)
_INSTRUCTIONS = """\
You write test cases for a program. The program is given this prompt, which is not meant for you:

<prompt>
{prompt}
</prompt>

Each case has the same fields as the examples, is written in one of their languages, and differs in \
substance from every one of them. Work out any expected value with care. \
Reply in JSON: {{"cases": [...]}}"""
Row = dict[str, str]


@dataclass
class Drafts:
    """What `generate` wrote, what it set aside and why, and what it cost."""

    path: Path | None
    wanted: int
    written: int
    rejected: Counter[str]
    cost_usd: float
    cost_is_partial: bool
    """Whether the price or the usage of some call is not known."""


def generate(spec: EvalSpec, options: Options, wanted: int) -> Drafts:
    """Write up to `wanted` new cases, spread evenly over the categories, to a new file in `datasets/`."""
    if not 0 < wanted <= 10_000:
        raise UsageError(f"--count must be from 1 to 10,000, not {wanted}.")
    if len(options.models) > 1:
        raise UsageError("One model drafts the cases. Give --model once.")
    if len(options.prompts) > 1:
        raise UsageError("The cases are drafted for one prompt. Give --prompt once.")
    metrics = metrics_of(spec)
    table = load_dataset(spec, options, metrics)
    bind_metrics(metrics, table, spec.task, usual_settings(spec))
    drafter = _Drafter(spec, options, metrics, table)
    model = options.models[0] if options.models else default_model()
    rounds = _Rounds(drafter, model, wanted)
    folder = short_path(options.folder(spec.project))
    if options.name:
        stem = check_name(options.name)
    else:
        stem = f"{file_name(spec.name)}_generated_{time.strftime('%Y%m%d-%H%M%S')}"
    with ExitStack() as stack:
        command = digest("generate", table.source, model, wanted, options.name)[:10]
        journal = Journal(stack, folder / "logs", spec.name, command, resume=options.when_to_resume)
        path, number = folder / "datasets" / f"{stem}.csv", 1
        while path.exists() or not claim(stack, journal.logs, f"dataset-{path.name}"):
            number += 1
            path = path.with_name(f"{stem}-{number}.csv")
        drafted, interrupted = in_session(rounds.fill, options.limits, journal)
        if interrupted:
            raise KeyboardInterrupt
        for row in drafted:
            row["review_status"] = f"model-written by {model}; to be reviewed"
        if drafted:
            _write_drafts(path, drafted, table)
        journal.finish()
    saved = path if drafted else None
    return Drafts(saved, wanted, len(drafted), drafter.rejected, rounds.cost_usd, rounds.cost_is_partial)


def _write_drafts(path: Path, drafts: Sequence[Row], dataset: Table) -> None:
    """Save the drafts, with their columns in the dataset's order."""
    names = [*dataset.columns, "review_status"]
    rows = []
    for draft in drafts:
        rows.append({name: draft[name] for name in names})
    write_csv(path, Table.from_rows(rows, str(path)))


class _Drafter:
    """Asks a model for cases like the dataset's, and checks each draft."""

    def __init__(self, spec: EvalSpec, options: Options, metrics: list[Metric], table: Table) -> None:
        self._spec, self._metrics, self.by = spec, metrics, tidy(table, spec.by)
        self._task_parameters = [p for p in task_parameters(spec).values() if p.name in table.columns]
        self.fields = [name for name in table.columns if name not in ("id", self.by, "review_status")]
        self._inputs = [p.name for p in self._task_parameters if p.name in self.fields] or self.fields
        self._examples: dict[str, list[Row]] = {}  # by category
        self._seen: set[str] = set()
        for cells in zip(*table.columns.values(), strict=True):
            row = dict(zip(table.columns, cells, strict=True))
            group = row.get(self.by or "", "")
            self._examples.setdefault(group, []).append(row)
            self._seen.add(self._normalized_input(row))
        self.groups = list(self._examples)
        self.rejected: Counter[str] = Counter()

        prompts = prompts_of(spec, options)
        prompt = prompts[0].text if prompts else "(not known; go by the examples)"
        self._system = _INSTRUCTIONS.format(prompt=prompt)
        self._case = self._case_schema(table)

    def _case_schema(self, table: Table) -> type[BaseModel]:
        """The schema of one case. Each field has the type that the task or a metric gives its column."""
        parameters = list(self._task_parameters)
        for metric in self._metrics:
            parameters += metric.parameters
        kinds = {parameter.name: kinds_of(parameter.annotation)[0] for parameter in parameters}
        fields: dict[str, Any] = {}
        for place, name in enumerate(self.fields):
            # An alias, since a column's name need not be a valid field name.
            fields[f"field_{place}"] = (_field_type(kinds.get(name), table.columns[name]), Field(alias=name))
        return create_model("Case", **fields)

    def _as_json(self, row: Row) -> str:
        return json.dumps({name: row[name] for name in self.fields}, ensure_ascii=False)

    def _normalized_input(self, row: Row) -> str:
        """The words of a row's inputs, by which duplicates are found."""
        return " ".join(words(" ".join(row[name] for name in self._inputs)))

    async def draft(self, group: str, wanted: int, turn: int, avoid: list[Row]) -> list[Any]:
        """Ask for `wanted` cases of one category. A reply with none gives `[None]`, one invalid draft."""
        pool = self._examples[group]
        shown = random.Random(turn).sample(pool, min(len(pool), _EXAMPLES)) + avoid[-_EXAMPLES:]
        examples = "\n".join(map(self._as_json, shown))
        about = f" whose {self.by} is '{group}'" if group else ""
        cases: Any = list[self._case]  # type: ignore[name-defined]
        schema: type[BaseModel] = create_model("Cases", cases=(cases, Field(min_length=1, max_length=wanted)))
        message = f"Examples{about}:\n{examples}\n\nWrite {wanted} more{about}: {_KINDS[turn % len(_KINDS)]}."
        reply = await complete(message, system=self._system, schema=schema)
        found = json_field(reply.text, "cases")
        if isinstance(found, list) and found:
            return found
        return [None]

    def accept(self, draft: Any, group: str) -> Row | None:
        """The draft as a row, if the eval could run it and has no case like it."""
        row: Row = {}
        if isinstance(draft, dict):
            row = {name: as_text(draft.get(name)).strip() for name in self.fields}
        if self.by and row:
            row[self.by] = group
        row["id"] = f"gen-{digest(row)[:8]}"
        try:
            table = Table.from_rows([row], "a draft")
            bind(table, self._task_parameters)
            bind_metrics(self._metrics, table, self._spec.task, usual_settings(self._spec))
            normalized = self._normalized_input(row)
        except (UsageError, KeyError):
            normalized = ""
        if normalized in self._seen:
            self.rejected["duplicate"] += 1
            return None
        if not normalized or "[]" in row.values():
            self.rejected["invalid"] += 1
            return None
        self._seen.add(normalized)
        return row


class _Rounds:
    """Rounds of calls, until each category has its share of the new cases."""

    def __init__(self, drafter: _Drafter, model: str, wanted: int) -> None:
        self._drafter, self._model = drafter, model
        self._quotas = Counter(drafter.groups[place % len(drafter.groups)] for place in range(wanted))
        self._rows: dict[str, list[Row]] = {group: [] for group in self._quotas}
        self._turns = count()
        self.cost_usd, self.cost_is_partial = 0.0, False

    async def fill(self, session: Session) -> list[Row]:
        """Ask for the cases that each category still lacks, for a few rounds, and return those that were accepted."""
        per_call = 1 if self._model.startswith("local/") else _CASES_PER_CALL
        for _ in range(_ROUNDS):
            orders = []  # each call's category, and how many cases it asks for
            for group, rows in self._rows.items():
                for missing in range(self._quotas[group] - len(rows), 0, -per_call):
                    orders.append((group, min(per_call, missing)))
            answers = await run_all([self._ask(session, group, size, next(self._turns)) for group, size in orders])
            # In a fixed order, so that a resumed run asks the same next questions and replays them.
            for (group, _), drafts in zip(orders, answers, strict=True):
                for draft in drafts:
                    if len(self._rows[group]) >= self._quotas[group]:
                        break
                    row = self._drafter.accept(draft, group)
                    if row:
                        self._rows[group].append(row)
        return [row for rows in self._rows.values() for row in rows]

    async def _ask(self, session: Session, group: str, size: int, turn: int) -> list[Any]:
        key = digest(turn)[:TRIAL_KEY_CHARS]
        scope = Scope(session.gateway, key, model=self._model)
        LegacyKeys.apply_to_draft(scope, turn)
        draft = partial(self._drafter.draft, group, size, turn, self._rows[group])
        result = await session.user_code.call(draft, scope, RunOn.LOOP)
        session.gateway.finish_trial(key)
        for call in scope.calls:
            if call.reply:
                self.cost_usd += call.reply.cost_usd or 0
                self.cost_is_partial |= call.reply.cost_usd is None or call.reply.cost_is_partial
        if result.error and not isinstance(result.error, RowError):
            raise result.error
        if result.error:
            self._drafter.rejected["not run" if isinstance(result.error, Halted) else "failed"] += 1
            log.debug(f"A call failed: {result.error}")
        return result.value or []


def _field_type(kind: Any, examples: Sequence[str]) -> Any:
    """The type of a drafted field, with a limit on its length."""
    if is_list(kind):
        return Annotated[list[str], Field(min_length=1, max_length=8)]
    if kind in (int, float, bool):
        return kind
    longest_example = max(map(len, examples))
    return Annotated[str, Field(max_length=max(200, 3 * longest_example))]
