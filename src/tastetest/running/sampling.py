"""Running on a part of the dataset: `--limit` takes the first cases, and `--sample` spreads them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..core.errors import log
from ..core.hashing import digest
from ..core.scale import label_key
from ..core.table import Table
from ..store.calls import case_names
from .options import Options

_LABEL_COLUMNS = ("label", "class", "intent", "expected_label", "expected_category")


def chosen_part(
    cases: Table, options: Options, by: str | None, inputs: Sequence[str], repeats: Sequence[int] | None = None
) -> Table:
    """The rows to run, in the dataset's order. A case is known by its id, or else by its `inputs`."""
    by = by or cases.find(*_LABEL_COLUMNS)
    groups = list(map(label_key, cases.columns[by])) if by and (options.sample or options.limit) else None
    if options.sample:
        known_by = ["id"] if cases.find("id") else inputs or list(cases.columns)
        names = case_names(replace(cases, columns={name: cases.get(name) for name in known_by}), repeats)
        chosen = _spread(dict(zip(names, groups or [""] * len(cases), strict=True)), options.sample, options.seed)
        return cases.take([row for row, name in enumerate(names) if name in chosen])
    if groups and (seen := len(set(groups[: options.limit]))) < len(set(groups)):
        log.warning(
            f"--limit {options.limit} covers only {seen} of the {len(set(groups))} categories in '{by}', so its score "
            f"does not stand for the dataset. --sample {options.limit} spreads the cases over them."
        )
    return cases.head(options.limit)


def _spread(group_of: dict[str, str], size: int, seed: int) -> set[str]:
    """Each group in proportion, so that the mean stands for the dataset's. The order of the rows does not matter."""
    members = defaultdict(list)
    for name in sorted(group_of, key=lambda name: digest(seed, name)):
        members[group_of[name]].append(name)
    turns = [
        ((place + int(digest(seed, group)[:8], 16) / 16**8) / len(names), name)
        for group, names in members.items()
        for place, name in enumerate(names[:size])
    ]
    return {name for *_, name in sorted(turns)[:size]}
