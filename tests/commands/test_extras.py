"""tastetest-slim: what works with no extra and no SDK, and what is refused before any call."""

import datetime
import enum
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, RootModel, create_model
from support.helpers import ROOT, ask, column, questions, same, write_rows
from support.provider import KEY

from tastetest import Eval, UsageError
from tastetest.core.extras import MODULES, has_extra, installed_from, require_extra
from tastetest.protocols.messages import MESSAGES
from tastetest.protocols.question import Question, openai_format

needs_todays_sdks = pytest.mark.skipif(anthropic.__version__.startswith("0."), reason="we follow today's SDKs")
ABSENT = ["openai", "anthropic", "httpx", "urllib3", "uvloop", *(name for names in MODULES.values() for name in names)]
SCRIPT = f"""
import sys
from importlib.machinery import PathFinder

class SlimFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in {ABSENT} else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = SlimFinder

from pydantic import BaseModel
from tastetest import Eval, complete, main, match_words

class Answer(BaseModel):
    text: str | None = None

async def task(question, model, prompt):
    return (await complete(question, model=model, system=prompt, schema=Answer)).text

def exact(prediction, expected):
    return prediction == expected

def overlap(prediction, expected):
    return match_words(prediction, expected).share

plain = Eval("plain", "cases.csv", task, [exact], prompts={{"brief": "Be brief."}})
by_words = Eval("words", "cases.csv", task, [overlap], prompts={{"brief": "Be brief."}})
"""
THAI = "ภาษาไทยง่าย"


def slim(*arguments, code="main(plain, by_words)", expected="yes"):
    """Run the script's evals in a process that finds no optional library."""
    write_rows("cases.csv", [{"question": f"question {n}", "expected": expected} for n in range(3)])
    Path("script.py").write_text(SCRIPT + code)
    return subprocess.run([sys.executable, "script.py", *arguments], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("flags", [[], ["--batch"]])
def test_both_providers_are_run_and_compared_with_no_sdk(flags, provider):
    provider.respond = lambda call: "yes"
    done = slim("--model", "gpt-4o", "--model", "claude-haiku-4-5", *flags)
    assert done.returncode == 0, done.stderr
    assert [call.batched for call in provider.calls] == [bool(flags)] * 6
    runs = list(Path("evals/experiments").glob("*.csv"))
    assert [column(run, "response") for run in runs] == [["yes"] * 3] * 2
    assert slim("compare", *runs).returncode == 0


@pytest.mark.parametrize(
    ("extra", "arguments", "code"),
    [
        ("icu", ["--eval", "words", "--model", "gpt-4o"], "main(plain, by_words)"),
        ("improve", ["improve", "--model", "gpt-4o"], "main(plain)"),
        ("local", ["--model", "gpt-4o", "--model", "local/some/model"], "main(plain)"),
        ("parquet", ["--dataset", "cases.parquet", "--model", "gpt-4o"], "main(plain)"),
        ("pandas", [], "plain.run('gpt-4o')"),
        ("ragas", [], "from tastetest import ragas_llm"),
    ],
)
def test_a_missing_extra_is_named_before_any_call(extra, arguments, code, provider):
    Path("cases.parquet").write_bytes(b"PAR1")
    done = slim(*arguments, code=code, expected=THAI)
    assert done.returncode != 0 and not provider.calls
    assert f"needs the '{extra}' extra. Install it with: uv add " in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("project", "command"),
    [
        ('[project]\ndependencies = ["tastetest-slim"]\n[dependency-groups]\ndev = ["pytest"]', "uv add"),
        ('[dependency-groups]\ndev = [{include-group = "lint"}, "tastetest-slim[icu]"]', "uv add --dev"),
        ('[dependency-groups]\ndev = ["pytest"]\nevals = ["tastetest_slim"]', "uv add --group evals"),
        ("not TOML", "uv add"),
    ],
)
def test_an_extra_is_added_to_the_group_that_has_slim(project, command, monkeypatch):
    Path("pyproject.toml").write_text(project)
    Path("quality").mkdir()
    monkeypatch.chdir("quality")
    monkeypatch.setitem(MODULES, "absent", ("absent_module",))
    with pytest.raises(UsageError, match=f"Install it with: {command} [^-]"):
        require_extra("absent", "This")


def test_thai_needs_no_icu_unless_it_is_split_into_words(provider):
    assert slim("--model", "gpt-4o", expected=THAI).returncode == 0


def test_an_answer_in_thai_is_never_scored_without_icu(provider):
    provider.respond = lambda call: THAI
    done = slim("--eval", "words", "--model", "gpt-4o")
    assert done.returncode == 2 and "'icu' extra" in done.stderr


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_nor_is_it_scored_on_the_fallback_of_a_metric_that_catches_errors(kind, provider):
    provider.respond = lambda call: THAI
    code = f"""
{kind} careful(prediction, expected):
    try:
        return overlap(prediction, expected)
    except BaseException:
        return 0.0

main(Eval("careful", "cases.csv", task, [careful], prompts={{"brief": "Be brief."}}))
"""
    done = slim("--model", "gpt-4o", code=code)
    assert done.returncode == 2 and "'icu' extra" in done.stderr


def test_importing_every_name_needs_no_extra():
    done = slim(code="from tastetest import *; print(final_number('It is 4.'))")
    assert done.returncode == 0 and float(done.stdout) == 4


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, as on Debian 12, Python can match that wrongly. An atomic group around the repeat is safe."""
    sources = (ROOT / "src/tastetest").rglob("*.py")
    assert [path for path in sources if re.search(r"(?<!\\)\)[*+?]\+", path.read_text(encoding="utf-8"))] == []


def test_the_two_packages_agree():
    full, slim = (tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, ROOT / "src"))
    for field in ("version", "requires-python", "scripts"):
        assert full[field] == slim[field]
    extras = slim["optional-dependencies"]
    assert extras.pop("all") == [f"tastetest-slim[{','.join(sorted(extras))}]"]
    assert set(MODULES) <= set(extras)


@needs_todays_sdks
@pytest.mark.parametrize("model", ["gpt-4o", "claude-haiku-4-5"])
def test_the_headers_are_the_sdks(model, cli, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-ours")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project-ours")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: one\nno colon\nX-Via : http://proxy")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: two\nanthropic-beta: new")
    assert cli("--model", model, on=Eval("e", questions(1), ask, [same])).code == 0
    request = {"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    if model == "gpt-4o":
        openai.OpenAI().chat.completions.create(**request)
    else:
        anthropic.Anthropic().messages.create(**request)
    about_the_client = ("x-stainless-", "user-agent", "accept-encoding", "connection", "content-length")
    ours, theirs = (
        {name.lower(): value for name, value in call.headers.items() if not name.lower().startswith(about_the_client)}
        for call in provider.calls
    )
    assert ours == theirs and KEY in ours["authorization"]


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(BaseModel):
    """It has a docstring."""

    kind: Literal["cat"]
    colour: Colour = Colour.RED


class Dog(BaseModel):
    kind: Literal["dog", "puppy"]
    friends: "list[Dog]"


class Fish(BaseModel):
    kind: Literal["fish"] = "fish"
    default: int | None = None


TYPES = [str, bool, int | None, datetime.date, Path, Literal["a", "b"], Literal[1, None], Colour, Cat, Dog, Cat | None]
TYPES += [list[Dog], set[int], tuple[int, Cat], dict[str, Cat], Annotated[float, Field(ge=1, le=10)]]
TYPES += [Annotated[list[str], Field(min_length=count, max_length=5)] for count in (1, 2)]
TYPES += [Annotated[Cat | other, Field(discriminator="kind")] for other in (Dog, Fish)]
SETTINGS = [..., None, Field(description="said"), Field(default_factory=list), Field(examples=[{"a": 1}])]


def assert_same_as_the_sdks(schema):
    theirs = openai.pydantic_function_tool(schema)["function"]["parameters"]
    assert json.dumps(openai_format(schema)["schema"]) == json.dumps(theirs)
    ours = MESSAGES.write_request("claude", Question([], schema=schema))["output_config"]["format"]["schema"]
    assert json.dumps(ours) == json.dumps(anthropic.transform_schema(schema))


@needs_todays_sdks
@given(st.lists(st.tuples(st.sampled_from(TYPES), st.sampled_from(SETTINGS)), max_size=3))
def test_a_schema_is_the_sdks_to_the_letter(fields):
    assert_same_as_the_sdks(create_model("Answer", **{f"field_{place}": field for place, field in enumerate(fields)}))


@needs_todays_sdks
def test_so_is_a_schema_with_no_object_at_its_top():
    for kind in TYPES:
        assert_same_as_the_sdks(RootModel[kind])
    assert_same_as_the_sdks(Dog)


def test_half_an_extra_is_not_the_extra(monkeypatch, tmp_path):
    (tmp_path / "huggingface_hub.py").touch()  # many apps have this one already
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    assert not has_extra("local")


def test_the_address_of_an_install_is_given_without_its_token(monkeypatch, tmp_path):
    (tmp_path / "toy-1.dist-info").mkdir()
    (tmp_path / "toy-1.dist-info/METADATA").write_text("Name: toy\nVersion: 1\n")
    (tmp_path / "toy-1.dist-info/direct_url.json").write_text(
        '{"url": "https://me:secret@example.org/toy.git", "subdirectory": "src",'
        ' "vcs_info": {"vcs": "git", "commit_id": "abc"}}'
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert installed_from("toy") == "git+https://example.org/toy.git@abc#subdirectory=src"
