"""All tuning of Python's garbage collector, whose defaults take a tenth of a fast run and a third of a comparison."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rare_collections() -> Iterator[None]:
    """For imports, runs and tables, which make many objects and little garbage."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def keep_until_exit() -> None:
    """Leave all that exists now out of later collections, the slow one at the exit included."""
    gc.freeze()
