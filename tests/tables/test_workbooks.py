import csv
import datetime
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlfmt
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.utils.datetime import MAC_EPOCH

from tastetest import UsageError
from tastetest.core.notation import is_plain_number
from tastetest.core.table import Table
from tastetest.store.runs import load
from tastetest.tables import read_table
from tastetest.tables.xlsx import NumberFormat

PATH = Path("cases.xlsx")
HEADER = ["id", "question", "expected"]
ACCOUNTING = r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)'
DAY = datetime.datetime(2024, 7, 9)


def read(rows, *, formats=None, merges=(), **settings):
    book = openpyxl.Workbook()
    for name, value in settings.items():
        setattr(book, name, value)
    for row in rows:
        book.active.append(row)
    for cell, code in (formats or {}).items():
        book.active[cell].number_format = code
    for cells in merges:
        book.active.merge_cells(cells)
    book.save(PATH)
    return read_table(PATH, HEADER)


def rewrite(old, new):
    with zipfile.ZipFile(PATH) as archive:
        parts = {name: archive.read(name).replace(b" />", b"/>") for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(PATH, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))


@pytest.mark.parametrize(
    ("value", "code", "text", "number"),
    [
        (0.15, "0%_)", "15%", 15),
        (-0.075, "0.0%;(0.0%)", "(7.5%)", -7.5),
        (15, r"0\%", "15%", 15),
        (2 / 3, "0.00", "0.67", 0.67),
        (2.5, "0", "3", 3),
        (1250, "#,##0", "1,250", 1250),
        (1.25, "0.000", "1.250", 1.25),
        (-1250, "#,##0_);(#,##0)", "(1,250)", -1250),
        (-4.5, "0.00;[Red]0.00", "4.50", -4.5),
        (-1200.5, ACCOUNTING, "$(1,200.50)", -1200.5),
        (0, ACCOUNTING, "$-", 0),
        (-3, openpyxl.styles.numbers.BUILTIN_FORMATS[44], "$(3.00)", -3),
        (1250, r"#,##0\ [$CHF-807]", "1,250 CHF", 1250),
        (1.5, "# ??/??", "1 1/2", 1.5),
        (12345, "0.00E+00", "1.23E+04", 12300),
        (12345, '0,"K"', "12K", 12345),
        (2.54, '0.0" days"', "2.5 days", 2.5),
        (1e300, "0.00", "1e+300", 1e300),
        (1.1 + 2.2, "General", "3.3", 3.3),
    ],
)
def test_a_number_is_shown_and_still_a_number(value, code, text, number):
    table = read([HEADER, [1, "a", "12,5"], [2, "b", value]], formats={"C3": code})
    assert table.columns["expected"][1] == text
    assert type(table.columns["expected"][1]) is str
    assert table.take([1, 0]).numbers("expected") == [number, 12.5]


@pytest.mark.parametrize("settings", [{}, {"epoch": MAC_EPOCH}, {"iso_dates": True}])
def test_dates_and_times_are_shown(settings):
    cases = [
        (DAY, "dd/mm/yyyy", "09/07/2024"),
        (DAY, "DD.MM.YYYY", "09.07.2024"),
        (DAY, "d. mmmm yyyy", "9. July 2024"),
        (DAY, "ddd, mmm d", "Tue, Jul 9"),
        (DAY, "mm-dd-yy", "2024-07-09"),
        (DAY.replace(hour=18, minute=5), "m/d/yyyy h:mm AM/PM", "7/9/2024 6:05 PM"),
        (datetime.time(7, 10), "hh:mm", "07:10"),
        (datetime.time(0, 1, 2, 500_000), "mm:ss.00", "01:02.50"),
        (datetime.timedelta(hours=36), "[h]:mm", "36:00"),
        (False, "General", "FALSE"),
    ]
    formats = {f"A{number}": code for number, (_, code, _) in enumerate(cases, 2)}
    table = read([["expected"], *([value] for value, _, _ in cases)], formats=formats, **settings)
    assert list(table.columns["expected"]) == [text for _, _, text in cases]


def test_accounting_text_is_a_number_in_any_file():
    cells = ["(1,200.50)", "$(3.00)", "($3.00)", " $-   ", "₹1,250", "(7.5%)"]
    assert Table("cases", {"n": cells}, range(6)).numbers("n") == [-1200.5, -3, -3, 0, 1250, -7.5]
    with pytest.raises(UsageError, match="not a number"):
        Table("cases", {"n": ["(2)"]}, [1]).numbers("n")


def test_a_formula_needs_a_calculated_value():
    with pytest.raises(UsageError, match="cell C3: the formula was never calculated"):
        read([["=TODAY()"], HEADER, [1, "a", "=1-1"]])
    rewrite(b"<f>1-1</f><v/>", b"<f>1-1</f><v>0</v>")
    with pytest.raises(UsageError, match="never calculated"):
        read_table(PATH, HEADER)
    rewrite(b'fullCalcOnLoad="1"', b"")
    assert list(read_table(PATH, HEADER).columns["expected"]) == ["0"]
    rewrite(b'"C3"><f>1-1</f><v>0</v>', b'"C3" t="str"><f>""</f><v></v>')
    assert list(read_table(PATH, HEADER).columns["expected"]) == [""]


def test_merged_cells_give_the_merged_value_and_a_title_stays_a_title():
    rows = [["question"], [], HEADER, [1, "a", 1.125], [2, "b"], [3, "c"], ["Part two"]]
    table = read(rows, merges=["A1:C2", "C4:C5", "B6:C6", "A7:C7"])
    assert list(table.columns["expected"]) == ["1.125", "1.125", "c", ""]
    assert list(table.row_numbers) == [4, 5, 6, 7]


def test_a_header_may_be_two_rows_high():
    table = read([["id", "Case"], [None, "question", "expected"], [1, "a", "b"]], merges=["A1:A2", "B1:C1"])
    assert list(table.columns) == HEADER


def test_an_experiment_saved_as_a_workbook_is_the_same_run(cli, provider):
    assert cli("--model", "gpt-4o", "--name", "run").code == 0
    with Path("experiments/run.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [[float(cell) if is_plain_number(cell) else cell for cell in row] for row in csv.reader(file)]
    cost = openpyxl.utils.get_column_letter(rows[0].index("cost_usd") + 1)
    read(rows, formats={f"{cost}2": '"$"0.00'})
    before, after = load(Path("experiments/run.csv")), load(PATH)
    for name in ("id", "discount_accuracy", "cost_usd", "latency_s", "input_tokens"):
        assert list(after.values(name)) == list(before.values(name))


@given(st.floats(0, 1e12) | st.integers(0, 10**12), st.sampled_from(["0", "0.00", "#,##0", '"$"#,##0.000']))
def test_the_quick_formats_agree_with_the_library(value, code):
    assert NumberFormat(code, from_1904=False).show(value) == xlfmt.format_value(value, code)


def test_a_workbook_with_styles_that_cannot_be_read_is_refused_in_words():
    read([HEADER, [1, "q", "a"]])
    rewrite(b"<fill><patternFill/></fill>", b"<fill/>")  # as some exporters write it
    with pytest.raises(UsageError, match="not a readable workbook"):
        read_table(PATH, HEADER)
