"""A column of plain numbers is read in one pass, and must come out as it would a cell at a time."""

import random

import pytest

from tastetest.core.errors import UsageError
from tastetest.core.table import Table

CELLS = ["", "0", "15", "-2.5", "+.5", "3.", "1.250", "0.125", "2e3", "1e999", "-", "1.2.3", "e", "1_0", "nan"]


def read(cells, separator, **options):
    try:
        return Table("t", {"n": cells}, range(len(cells)), separator).numbers("n", **options)
    except UsageError as error:
        return str(error)


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize("measured", [False, True])
@pytest.mark.parametrize("blank", [(), ("-", "nan"), ("0",)])
def test_a_plain_column_reads_like_any_other(separator, measured, blank):
    draw = random.Random(0)
    for _ in range(200):
        cells = draw.choices(CELLS, k=3)
        plain, spaced = (read([*cells, last], separator, measured=measured, blank=blank) for last in ("", " "))
        assert plain == spaced
