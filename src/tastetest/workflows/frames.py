"""Results as a pandas DataFrame, in which text is still text and numbers are numbers."""

from collections.abc import Sequence

import pandas

from ..core.numbers import is_plain_number
from ..running.results import Result
from ..store.record import CALL_COLUMNS, DRAW, JUDGE_COST


def to_frame(results: Sequence[Result]) -> pandas.DataFrame:
    frame = pandas.concat([pandas.DataFrame(dict(result.table.columns)) for result in results], ignore_index=True)
    for name in ("repeat", *CALL_COLUMNS[2:], JUDGE_COST, DRAW, *results[0].record.metrics):
        if name in frame:
            cells = frame[name].where(frame[name] != "")
            numeric = all(map(is_plain_number, cells.dropna().unique()))
            frame[name] = pandas.to_numeric(cells) if numeric else cells
    frame.attrs["paths"] = [str(result.path) for result in results]
    frame.attrs["record"] = results[0].record  # so that assert_no_regression knows what the scores mean
    return frame
