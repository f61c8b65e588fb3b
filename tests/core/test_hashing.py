"""A grader's hash follows its code, and is the same on every Python."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

from tastetest.core.hashing import CodeWalk, digest

METRIC = """
from dataclasses import dataclass

@dataclass
class Rule:
    word: str

def metric(prediction):
    import re
    return bool(re.search(Rule("yes").word, prediction))
"""


@pytest.fixture
def hash_of(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)

    def load(name, source):
        Path(f"{name}.py").write_text(source)
        sys.path_importer_cache.pop(str(tmp_path), None)
        return digest(CodeWalk(portable=True).describe(import_module(name).metric))

    return load


def test_a_metric_with_a_dataclass_and_an_import_has_one_hash_on_every_python(hash_of):
    assert hash_of("with_a_dataclass", METRIC) == "19215f3d4363a4848dfdaf5fa5cc4fe9"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_may_name_what_only_a_type_checker_imports(hash_of):
    source = "def metric(prediction: {}): return True"
    assert hash_of("with_decimal", source.format("Decimal")) != hash_of("with_text", source.format("str"))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_a_helper_that_is_imported_lazily_is_part_of_the_hash(hash_of):
    hashes = set()
    for method in ("lower", "upper"):
        sys.modules.pop("lazy_helper", None)
        Path("lazy_helper.py").write_text(f"def tidy(text): return text.{method}() {' ' * len(hashes)}")
        hashes.add(hash_of(f"lazy_{method}", "lazy from lazy_helper import tidy\ndef metric(text): return tidy(text)"))
    assert len(hashes) == 2
