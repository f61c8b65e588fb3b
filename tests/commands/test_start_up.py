"""A small run imports no SDK, and sends what the SDK would have sent."""

import datetime
import json
import subprocess
import sys
from typing import Annotated, Literal

import openai
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model
from support.helpers import ROOT
from support.schemas import example

from tastetest.protocols.question import openai_format


class Cat(BaseModel):
    """It has a docstring."""

    kind: Literal["cat"]
    default: int


class Dog(BaseModel):
    kind: Literal["dog"]
    friends: "list[Dog]"


TYPES = [str, int | None, datetime.date, Literal["a", "b"], Cat, list[Dog], Cat | None, tuple[int, Cat], dict[str, Cat]]
TYPES.append(Annotated[Cat | Dog, Field(discriminator="kind")])
SETTINGS = [..., None, Field(description="said"), Field(default_factory=list)]


@given(st.lists(st.tuples(st.sampled_from(TYPES), st.sampled_from(SETTINGS)), max_size=3))
def test_a_strict_schema_is_the_sdks_to_the_letter(fields):
    schema = create_model("Answer", **{f"field_{place}": field for place, field in enumerate(fields)})
    theirs = openai.pydantic_function_tool(schema)["function"]["parameters"]
    assert json.dumps(openai_format(schema)["schema"]) == json.dumps(theirs)


def test_a_judged_run_imports_neither_an_sdk_nor_ragas(provider, monkeypatch):
    monkeypatch.delenv("OPENAI_AGENTS_DISABLE_TRACING")  # any such variable might hold a header
    provider.respond = lambda call: json.dumps(example(call.schema, call.schema)) if call.schema else "An answer."
    script = ROOT / "src/tastetest/starters/summarize/evals.py"
    command = [sys.executable, "-X", "importtime", script, "--model", "gpt-4o", "--limit", "1", "--out", "."]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "aiohttp" in imported and not imported & {"openai", "anthropic", "ragas"}


def test_an_organisation_still_reaches_openai(cli, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-ours")
    assert cli("--model", "gpt-4o", "--limit", "1").code == 0
    assert provider.calls[0].headers["openai-organization"] == "org-ours"
