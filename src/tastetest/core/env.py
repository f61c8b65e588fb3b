"""Settings and API keys, from the environment or from `.env`, and the placeholder for a key that `check` lacks."""

import os
import re
from functools import cache
from pathlib import Path

from .encryption import KEY_VARIABLE, MIN_KEY_CHARS
from .errors import UsageError

PLACEHOLDER_KEY = "tastetest-nokey"
"""No request that carries it is ever sent."""
_USES_MAIN = re.compile(rb"tastetest\.main\b|from tastetest import (?:\([^)]*|.*)(?:\bmain\b|\*)")
# The variable that each SDK reads, and any that it takes in its place.
_KEY_VARIABLES = (
    ("OPENAI_API_KEY",),
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ("CO_API_KEY", "COHERE_API_KEY"),
    ("OPENROUTER_API_KEY",),
    ("MISTRAL_API_KEY",),
    ("GROQ_API_KEY",),
    ("VOYAGE_API_KEY",),
)


@cache
def load_env(folder: Path | None = None) -> None:
    """Read `.env` in `folder`, or else in or above the working folder. The environment wins over it."""
    from dotenv import find_dotenv, load_dotenv

    path = folder / ".env" if folder else find_dotenv(usecwd=True)
    try:
        if path:
            load_dotenv(path, encoding="utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if 0 < len(os.environ.get(KEY_VARIABLE, "").strip()) < MIN_KEY_CHARS:
        raise UsageError(f"{KEY_VARIABLE} could be guessed. Give it {MIN_KEY_CHARS} or more random characters.")


def env_setting(variable: str) -> str:
    """The value of a variable in the environment or in `.env`. Empty if it is not set."""
    load_env()
    value = os.environ.get(variable, "").strip() if variable else ""
    return "" if value == PLACEHOLDER_KEY else value


def fill_missing_keys(project: Path) -> None:
    """Set the placeholder for each usual key that is missing, so that `check` can start an app whose SDK needs one."""
    try:
        load_env(project)  # now, since it never replaces a variable that is set
        load_env()
    except UsageError:  # it is raised again when the run reads that file
        return
    for variables in _KEY_VARIABLES:
        if not any(os.environ.get(name, "").strip() for name in variables):
            os.environ[variables[0]] = PLACEHOLDER_KEY


def is_eval_script(script: Path) -> bool:
    """Whether a script's command line is ours. Another program that imports tastetest may have a `check` of its own."""
    if script.suffix != ".py" or not script.is_file():
        return False
    return script.name.endswith("evals.py") or bool(_USES_MAIN.search(script.read_bytes()))
