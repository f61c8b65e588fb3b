"""Drafting new cases for an eval with a model."""

import json
import math
import random
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model

from ..core.errors import Halted, RowError, UsageError, log
from ..core.fingerprint import digest
from ..models.call import Scope, complete, current_scope
from ..models.routing import default_model
from ..models.session import Session
from ..running.dataset import accepted_types, bind, is_list, tidy
from ..running.eval import Eval
from ..running.options import Options
from ..running.plan import bind_metrics, load_dataset, metrics_of, short_path
from ..running.runner import in_session, run_all
from ..scoring.metric import Metric, parameters_of
from ..scoring.parsing import json_field
from ..scoring.text import words
from ..store.journal import Journal, claim
from ..store.names import check_name, file_name
from ..tables import Table, as_text, write_csv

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
    path: Path | None
    written: int
    rejected: Counter[str]
    cost_usd: float


class _Drafter:
    def __init__(self, spec: Eval, options: Options, metrics: list[Metric], table: Table) -> None:
        self._spec, self._metrics, self.by = spec, metrics, tidy(table, spec.by)
        self._task_parameters = [p for p in parameters_of(spec.task) if p.name in table.columns] if spec.task else []
        self.fields = [name for name in table.columns if name not in ("id", self.by, "review_status")]
        self._inputs = [p.name for p in self._task_parameters if p.name != self.by] or self.fields
        self._examples: dict[str, list[Row]] = {}
        for cells in zip(*table.columns.values(), strict=True):
            row = dict(zip(table.columns, cells, strict=True))
            self._examples.setdefault(row.get(self.by or "", ""), []).append(row)
        self.groups = list(self._examples)
        self._seen = {self._gist(row) for rows in self._examples.values() for row in rows}
        self.rejected: Counter[str] = Counter()

        prompt = spec.prompts.get(next(iter(options.prompts or spec.prompts), ""))
        self._system = _INSTRUCTIONS.format(prompt=prompt or "(not known; go by the examples)")
        parameters = [*self._task_parameters, *(p for metric in metrics for p in metric.parameters)]
        kinds = {parameter.name: accepted_types(parameter)[0] for parameter in parameters}
        # Aliases, since a column's name need not be a valid field name.
        shape: dict[str, Any] = {
            f"field_{place}": (_field_type(kinds.get(name), table.columns[name]), Field(alias=name))
            for place, name in enumerate(self.fields)
        }
        self._case = create_model("Case", **shape)

    def _gist(self, row: Row) -> str:
        return " ".join(words(" ".join(row[name] for name in self._inputs)))

    async def draft(self, group: str, wanted: int, turn: int, avoid: list[Row]) -> list[Any]:
        pool = self._examples[group]
        shown = random.Random(turn).sample(pool, min(len(pool), _EXAMPLES)) + avoid[-_EXAMPLES:]
        examples = "\n".join(json.dumps({n: row[n] for n in self.fields}, ensure_ascii=False) for row in shown)
        about = f" whose {self.by} is '{group}'" if group else ""
        cases: Any = list[self._case]  # type: ignore[name-defined]
        schema: type[BaseModel] = create_model("Cases", cases=(cases, Field(min_length=1, max_length=wanted)))
        message = f"Examples{about}:\n{examples}\n\nWrite {wanted} more{about}: {_KINDS[turn % len(_KINDS)]}."
        found = json_field((await complete(message, system=self._system, schema=schema)).text, "cases")
        return found if isinstance(found, list) and found else [None]

    def accept(self, draft: Any, group: str) -> Row | None:
        """The draft as a row, if the eval could run it and has no case like it."""
        row = {name: as_text(draft.get(name)).strip() for name in self.fields} if isinstance(draft, dict) else {}
        row |= {self.by: group} if self.by and row else {}
        try:
            table = Table.from_rows([row], "a draft")
            bind(table, self._task_parameters)
            bind_metrics(self._spec, table, self._metrics, contexts_from_task=True)
            gist = self._gist(row)
        except (UsageError, KeyError):
            gist = ""
        if not gist or gist in self._seen or "[]" in row.values():
            self.rejected["duplicate" if gist in self._seen else "invalid"] += 1
            return None
        self._seen.add(gist)
        return row


def _field_type(kind: Any, examples: Sequence[str]) -> Any:
    if is_list(kind):
        return Annotated[list[str], Field(min_length=1, max_length=8)]
    room = max(200, 3 * max(map(len, examples)))
    return kind if kind in (int, float, bool) else Annotated[str, Field(max_length=room)]


def generate(spec: Eval, options: Options, wanted: int) -> Drafts:
    """Write up to `wanted` new cases, spread evenly over the categories, to a new file in `datasets/`."""
    if not 0 < wanted <= 10_000:
        raise UsageError(f"--count must be from 1 to 10,000, not {wanted}.")
    if len(options.models) > 1:
        raise UsageError("One model drafts the cases. Give --model once.")
    metrics = metrics_of(spec)
    table = load_dataset(spec, options, metrics)
    bind_metrics(spec, table, metrics, contexts_from_task=True)
    drafter = _Drafter(spec, options, metrics, table)
    model = options.models[0] if options.models else default_model()
    per_call = 1 if model.startswith("local/") else _CASES_PER_CALL
    quotas = Counter(drafter.groups[place % len(drafter.groups)] for place in range(wanted))
    rows: dict[str, list[Row]] = {group: [] for group in quotas}
    scopes: list[Scope] = []

    async def fill(session: Session) -> None:
        session.open(model)
        turns = count()

        async def ask(group: str, size: int, turn: int, into: list[Any]) -> None:
            scopes.append(scope := Scope(session, f"generate-{turn}", model))
            current_scope.set(scope)
            try:
                into += await drafter.draft(group, size, turn, rows[group])
            except RowError as error:
                drafter.rejected["not run" if isinstance(error, Halted) else "failed"] += 1
                log.debug(f"A call failed: {error}")

        for _ in range(_ROUNDS):
            calls: list[tuple[str, int, int, list[Any]]] = [
                (group, min(per_call, missing - place * per_call), next(turns), [])
                for group in quotas
                for missing in [quotas[group] - len(rows[group])]
                for place in range(math.ceil(missing / per_call))
            ]
            await run_all([ask(*call) for call in calls])
            # In a fixed order, so that a resumed run asks the same next questions and replays them.
            for group, _, _, drafts in calls:
                for draft in drafts:
                    if len(rows[group]) < quotas[group] and (row := drafter.accept(draft, group)):
                        rows[group].append(row)

    folder = short_path(options.folder(spec.project))
    stamp = time.strftime("%Y%m%d-%H%M%S")
    with ExitStack() as stack:
        command = digest("generate", table.source, model, wanted, options.name)[:10]
        journal = Journal(stack, folder / "logs", spec.name, command)
        stem = check_name(options.name) if options.name else f"{file_name(spec.name)}_generated_{stamp}"
        paths = (folder / "datasets" / f"{stem}{f'-{n}' * (n > 1)}.csv" for n in count(1))
        path = next(path for path in paths if not path.exists() and claim(stack, journal.logs, f"dataset-{path.name}"))
        in_session(fill, options, journal)
        drafted = [row for group in rows.values() for row in group]
        for row in drafted:
            row |= {"id": f"gen-{digest(row)[:8]}", "review_status": f"model-written by {model}; to be reviewed"}
        if drafted:
            names = dict.fromkeys([*table.columns, "review_status"])
            write_csv(path, Table.from_rows([{name: row[name] for name in names} for row in drafted], str(path)))
        journal.finish()
    cost = sum(reply.cost_usd or 0 for scope in scopes for reply in scope.replies)
    return Drafts(path if drafted else None, len(drafted), drafter.rejected, cost)
