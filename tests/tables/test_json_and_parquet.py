import datetime
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy
import pyarrow
import pyarrow.parquet
import pytest
from support.helpers import column

from tastetest import UsageError
from tastetest.core import table
from tastetest.core.table import Table
from tastetest.tables import read_table

ROWS = [{"question": "Café?", "expected": 1}, {"question": "N/A", "expected": 2}]
TURNS = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "A or B?"}]
SAMPLES = [
    {"input": "2 + 2?", "metadata": {"topic": "sums", "source": {"year": 2024}, "tags": ["a"]}, "target": "4"},
    {"input": "Why?", "metadata": None, "target": "So"},
]


def read(name, text, expected=("question", "expected")):
    Path(name).write_text(text, encoding="utf-8")
    return read_table(Path(name), expected)


def read_parquet(columns, expected=(), **options):
    pyarrow.parquet.write_table(pyarrow.table(columns), "cases.parquet", **options)
    return read_table(Path("cases.parquet"), expected)


def lines(rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS),
        "\ufeff" + json.dumps(ROWS, indent=2),
        json.dumps({"version": 1, "tags": ["a"], "examples": ROWS}),
        json.dumps({"data": {"rows": ROWS}}),
        lines(ROWS),
    ],
)
def test_json_gives_its_list_of_objects(text):
    assert read("cases.json", text).columns == {"question": ["Café?", "N/A"], "expected": ["1", "2"]}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (json.dumps({"train": ROWS, "test": ROWS}), "lists train, test could each be meant"),
        ('{"question": {"0": "a"}, "expected": {"0": "b"}}', 'orient="records"'),
        ('{"question": ["a"], "expected": ["b"]}', "no list of objects"),
        ('[{"question": "a"}, "b"]', "row 2: this item"),
        ('[\n{"question": "a"}\n{"question": "b"}]', "line 3, character 1"),
        (lines(ROWS) + "\n{", "row 3"),
        ("12", "single value"),
        ("[]", "no rows"),
        ("", "no rows"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_other_json_is_refused_with_the_fix(text, said):
    with pytest.raises(UsageError, match=said):
        read("cases.json", text)


def test_a_json_number_keeps_its_digits():
    numbers = ["1.10", "15.0", "1e3", "0.12345678901234567890", "12345678901234567890123", '[1.50, {"a": 2.0}]']
    assert read("cases.jsonl", "\n".join(f'{{"n": {n}}}' for n in numbers)).columns["n"] == numbers


def test_a_real_number_is_never_ambiguous_but_text_still_is():
    table = read("cases.json", '[{"n": "12,5"}, {"n": 1.125}, {"n": "1.125"}]')
    assert table.take([1, 0]).numbers("n") == [1.125, 12.5]
    with pytest.raises(UsageError, match=r"row 3.*two ways"):
        table.numbers("n")
    rows = [{"n": n} for n in ("12,5", 1.125, Decimal("1.250"), numpy.float32(0.1))]
    assert Table.from_rows(rows, "rows").numbers("n") == [12.5, 1.125, 1.25, 0.1]


@pytest.mark.parametrize("count", [1, 2])
def test_openai_evals_turns_are_not_taken_for_the_rows(count):
    table = read("cases.json", lines([{"input": TURNS, "ideal": ["B"]}] * count), ["input", "ideal"])
    assert [json.loads(cell) for cell in table.columns["input"]] == [TURNS] * count
    assert table.nested == {"input": list, "ideal": list}


def test_inspect_samples_need_no_ids():
    table = read("cases.jsonl", lines({"id": None, "choices": ["x", "y"], **row} for row in SAMPLES))
    assert table.ids() is None
    assert table.nested == {"choices": list, "metadata": dict}


def test_nested_marks_real_lists_only_and_survives_take():
    row = {"a": (1,), "b": numpy.array([1, 2]), "c": {"n": numpy.int64(3)}, "d": "[1]", "e": numpy.int64(1)}
    table = Table.from_rows([row, row], "rows").head(1)
    assert table.nested == {"a": list, "b": list, "c": dict}
    assert table.columns["c"] == ['{"n": 3}']


@pytest.mark.parametrize("kind", ["python", "json", "parquet", "csv"])
def test_a_nested_field_is_a_column_only_on_demand(kind):
    def load(*expected):
        if kind == "python":
            return Table.from_rows(SAMPLES, "rows", expected=expected)
        if kind == "parquet":
            source, text = pyarrow.struct([("year", pyarrow.int64())]), pyarrow.string()
            # Spelled out, since an older pyarrow sorts the fields that it infers.
            metadata = pyarrow.struct([("topic", text), ("source", source), ("tags", pyarrow.list_(text))])
            schema = pyarrow.schema([("input", text), ("metadata", metadata), ("target", text)])
            return read_parquet(pyarrow.Table.from_pylist(SAMPLES, schema), expected)
        if kind == "json":
            return read("cases.json", json.dumps(SAMPLES), expected)
        cell = json.dumps(SAMPLES[0]["metadata"]).replace('"', '""')
        return read("cases.csv", f'input,metadata,target\n2 + 2?,"{cell}",4\nWhy?,,So\n', expected)

    assert list(load("input", "metadata").columns) == ["input", "metadata", "target"]
    table = load("metadata_topic", "metadata.source.year", "metadata.tags")
    added = ["metadata.topic", "metadata.tags", "metadata.source.year"]
    assert list(table.columns) == ["input", "metadata", *added, "target"]
    assert table.get("metadata_topic") == ["sums", ""]
    assert table.numbers("metadata.source.year") == [2024, None]
    assert table.nested["metadata.tags"] is list
    with pytest.raises(UsageError, match=r"mean 'metadata.source.year'.*nested fields are: metadata.topic"):
        load("year").require("year")


def test_a_real_column_wins_over_a_nested_field():
    table = Table.from_rows([{"a": {"b": 1}, "A b": 2}], "rows", expected=["a.b"])
    assert table.get("a.b") == ["2"]


def test_a_run_takes_a_nested_field(cli, provider):
    Path("cases.json").write_text(json.dumps([{"customer_profile": "x", "gold": {"discount": 15}}]))
    mapping = "expected_discount=gold.discount"
    ran = cli("--model", "gpt-4o", "--dataset", "cases.json", "--name", "run", "--column", mapping)
    assert ran.code == 0, ran.err
    assert column("run", "discount_accuracy_reason") == ["expected 15, got 15"]


def test_parquet_values_are_given_as_they_read():
    short = pyarrow.float32()
    cases = [
        (2**63 - 1, None, "9223372036854775807"),
        (Decimal("1.250"), None, "1.250"),
        (Decimal("0E-10"), None, "0.0000000000"),
        (0.1, short, "0.1"),
        ({"p": [0.1]}, pyarrow.struct({"p": pyarrow.list_(short)}), '{"p": [0.1]}'),
        ({"p": 0.1}, pyarrow.map_(pyarrow.string(), short), '{"p": 0.1}'),
        ([Decimal("2.50")], None, "[2.50]"),
        ([datetime.date(2025, 3, 14)], None, '["2025-03-14"]'),
        (datetime.datetime(2025, 3, 14), pyarrow.timestamp("ns"), "2025-03-14"),
        (datetime.datetime(2025, 3, 14, 9, 30), None, "2025-03-14 09:30:00"),
        ("a", pyarrow.dictionary(pyarrow.int8(), pyarrow.string()), "a"),
    ]
    table = read_parquet({f"c{n}": pyarrow.array([value, None], kind) for n, (value, kind, _) in enumerate(cases)})
    assert list(table.columns.values()) == [[text, ""] for _, _, text in cases]


def test_binary_is_refused_only_when_wanted():
    columns = {"question": ["a"], "raw": [b"\xff"], "image": [{"bytes": b"\xff", "path": "a.png"}]}
    table = read_parquet(columns, ["image_path"])
    assert table.columns == {"question": ["a"], "image": ['{"path": "a.png"}'], "image.path": ["a.png"]}
    for name in ("raw", "image", "image.bytes"):
        with pytest.raises(UsageError, match=f"column '{name}': it holds binary"):
            read_parquet(columns, [name])


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_a_small_parquet_file_cannot_unpack_past_the_limit(use_dictionary, monkeypatch):
    monkeypatch.setattr(table, "MAX_FILE_BYTES", 100_000)
    with pytest.raises(UsageError, match="over the limit"):
        read_parquet({"text": ["x" * 500] * 1000}, compression="zstd", use_dictionary=use_dictionary)


def test_an_empty_or_damaged_parquet_file_is_refused():
    with pytest.raises(UsageError, match="no rows"):
        read_parquet({"question": pyarrow.array([], pyarrow.string())})
    with pytest.raises(UsageError, match="not a readable Parquet file"):
        read("cases.parquet", "version https://git-lfs")


def test_the_readers_of_other_formats_are_imported_only_when_needed():
    code = "import sys, tastetest.tables; assert not {'pyarrow', 'openpyxl', 'xlfmt'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_index_that_pandas_saves_is_no_column():
    path = Path("cases.parquet")
    pyarrow.parquet.write_table(pyarrow.table({"question": ["a", "b"], "__index_level_0__": [7, 3]}), path)
    assert list(read_table(path, ["question"]).columns) == ["question"]
