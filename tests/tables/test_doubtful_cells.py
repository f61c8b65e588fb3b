from datetime import date
from pathlib import Path

import openpyxl
import pytest

from tastetest import UsageError
from tastetest.running.dataset import bind
from tastetest.scoring.metric import REQUIRED, Parameter
from tastetest.tables import read_table


def read(header, rows):
    Path("a.csv").write_text("\n".join([header, *rows.split("|")]))
    return read_table(Path("a.csv"), ["question", "expected"])


def expected(table, kind):
    return bind(table, [Parameter("expected", kind, REQUIRED)])["expected"]


def workbook(value, code):
    book = openpyxl.Workbook()
    book.active.append(["question", "expected"])
    book.active.append(["a", value])
    book.active["B2"].number_format = code
    book.save("a.xlsx")
    return read_table(Path("a.xlsx"), ["question", "expected"])


@pytest.mark.parametrize(
    ("value", "code", "shown", "held"),
    [(12.345, "0.00", "12.35", "12.345"), (2.5, "#,##0", "3", "2.5"), (0.125, "0%", "13%", "12.5%")],
)
def test_a_number_that_its_format_rounds_is_refused(value, code, shown, held):
    table = workbook(value, code)
    with pytest.raises(UsageError, match=f"row 2.* shows {shown} but holds {held},"):
        expected(table, float)
    assert expected(table, str) == [shown]


@pytest.mark.parametrize(
    ("value", "code", "number"), [(1.1 + 2.2, "0.00", 3.3), (0.07, "0%", 7), (12345, '0,"K"', 12345)]
)
def test_a_number_that_is_shown_in_full_is_read(value, code, number):
    assert expected(workbook(value, code), float) == [number]


@pytest.mark.parametrize(
    "rows",
    ["a,10|b,20|Subtotal,30|c,4|d,5|Subtotal,9", "Total,30|a,10|b,20", "a,10|b,20|All,30", "a,1|b,2|Leeds Total,3|c,4"],
)
def test_a_total_that_could_be_a_case_is_refused_anywhere(rows):
    with pytest.raises(UsageError, match="could be a case or a row of totals"):
        read("question,expected", rows)


def test_subtotals_that_cannot_be_cases_are_left_out():
    table = read("id,question,expected", "1,a,10|2,b,20|Subtotal,,30|3,c,4|4,d,5|Subtotal,,9|Total,,39")
    assert list(table.columns["question"]) == list("abcd")
    assert table.row_numbers == [2, 3, 5, 6]


@pytest.mark.parametrize("rows", ["Total,7|a,10|b,20", "a,1|b,2|all,3|a,2|b,2|all,1|a,5", "a,x|b,y|all,z"])
def test_a_row_that_does_not_add_up_is_a_case(rows):
    assert len(read("question,expected", rows)) == rows.count("|") + 1


def test_a_column_settles_the_order_of_day_and_month():
    def dates(rows):
        return expected(read("question,expected", rows), date)

    assert dates("a,03/04/2025|b,14/03/2025") == [date(2025, 4, 3), date(2025, 3, 14)]
    assert dates("a,03/04/2025|b,3/14/2025") == [date(2025, 3, 4), date(2025, 3, 14)]
    for rows in "a,03/04/2025|b,14/03/2025|c,3/14/2025", "a,03/04/2025|b,14.03.2025":
        with pytest.raises(UsageError, match="two ways"):
            dates(rows)


@pytest.mark.parametrize(
    ("rows", "cases"),
    [
        ("a,10|b,20|Subtotal,30|c,4|Subtotal,4|d,1|e,7|Subtotal,8", "abcde"),
        ("a,10|b,20|Total,30|c,4|d,5|Total,9|Total,39", "abcd"),
    ],
)
def test_a_group_of_one_or_a_grand_total_does_not_make_cases_of_subtotals(rows, cases):
    with pytest.raises(UsageError, match=r"row 4.*could be a case or a row of totals"):
        read("question,expected", rows)
    with_ids = [row.replace(",", ",,") if row[0].isupper() else f"{row[0]}1,{row}" for row in rows.split("|")]
    assert list(read("id,question,expected", "|".join(with_ids)).columns["question"]) == list(cases)


def test_a_row_with_no_figures_is_no_subtotal():
    assert len(read("question,expected", "a,1|b,2|Invoice total,|c,4")) == 4


def test_a_tiny_number_is_no_residue_in_a_column_of_its_like():
    with pytest.raises(UsageError, match=r"shows 0\.00 but holds 1e-13,"):
        expected(workbook(1e-13, "0.00"), float)
