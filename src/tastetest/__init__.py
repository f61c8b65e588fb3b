"""Evaluate a prompt or a model. Names load on first use, so that importing this costs nothing."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

# ragas reports usage unless this is exactly "true", so a well-meant "1" is corrected too.
if os.environ.get("RAGAS_DO_NOT_TRACK", "").lower() not in ("false", "0"):
    os.environ["RAGAS_DO_NOT_TRACK"] = "true"
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from .assertion import assert_no_regression as assert_no_regression
    from .cli import main as main
    from .client.complete import complete as complete
    from .core.call import Message as Message
    from .core.call import ToolCall as ToolCall
    from .core.errors import UsageError as UsageError
    from .scoring.classification import classification as classification
    from .scoring.code import PythonTests as PythonTests
    from .scoring.code import run_tests as run_tests
    from .scoring.final_number import final_number as final_number
    from .scoring.judge import judge as judge
    from .scoring.labels import match_label as match_label
    from .scoring.parsing import json_field as json_field
    from .scoring.parsing import json_number as json_number
    from .scoring.ragas_adapter import ragas_llm as ragas_llm
    from .scoring.sandbox import run_python as run_python
    from .scoring.sql import match_sql as match_sql
    from .scoring.text import match_keywords as match_keywords
    from .scoring.text import match_words as match_words
    from .scoring.text import words as words
    from .scoring.tool_calls import match_tool_calls as match_tool_calls
    from .workflows.eval import Eval as Eval

_HOMES = {
    "Eval": "workflows.eval",
    "Message": "core.call",
    "PythonTests": "scoring.code",
    "ToolCall": "core.call",
    "UsageError": "core.errors",
    "assert_no_regression": "assertion",
    "classification": "scoring.classification",
    "complete": "client.complete",
    "final_number": "scoring.final_number",
    "json_field": "scoring.parsing",
    "json_number": "scoring.parsing",
    "judge": "scoring.judge",
    "main": "cli",
    "match_keywords": "scoring.text",
    "match_label": "scoring.labels",
    "match_sql": "scoring.sql",
    "match_tool_calls": "scoring.tool_calls",
    "match_words": "scoring.text",
    "ragas_llm": "scoring.ragas_adapter",
    "run_python": "scoring.sandbox",
    "run_tests": "scoring.code",
    "words": "scoring.text",
}
__all__ = [name for name in _HOMES if name != "ragas_llm" or find_spec("ragas")]  # so that `import *` needs no extra


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tastetest' has no attribute {name!r}")
    if name == "ragas_llm":
        from .core.extras import require_extra

        require_extra("ragas", name)
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


# An app may build or call its client as it is imported, which is before `main` is called.
if sys.argv[1:2] == ["check"]:
    from pathlib import Path

    from .core.env import is_eval_script

    if is_eval_script(Path(sys.argv[0])):
        from .cli.guard import guard_check

        guard_check(Path(sys.argv[0]).parent)
