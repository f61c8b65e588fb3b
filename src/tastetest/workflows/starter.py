"""`tastetest new`: a small project, made from this repository's own files."""

import json
import re
from importlib.metadata import distribution
from pathlib import Path

from ..core.errors import UsageError, listed

_PACKAGE = Path(__file__).parents[1]
_STARTERS = _PACKAGE / "starters"
# A wheel carries the repository's files (see pyproject.toml); an editable install is in the repository.
_REPOSITORY = _STARTERS / "default" if (_STARTERS / "default").is_dir() else _PACKAGE.parents[1]
DEFAULT_FILES = (_STARTERS / "default.txt").read_text(encoding="utf-8").split()
SHARED_FILES = (".env.example", "tests/test_evals.py")  # of those, what every starter gets
_OWN_SUFFIXES = (".py", ".csv", ".json", ".jsonl", ".md", ".png")  # so that no cache or bytecode is copied
_TEMPLATES = {
    ".gitignore": "gitignore.in",  # not this repository's, which ignores uv.lock
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    ".github/workflows/evals.yml": "evals.yml",
}


def write_project(folder: Path, task: str | None, source: str | None) -> None:
    """Write the starter for `task`, or else this repository's own evals. No file is overwritten.

    `source` is where the project is to install tastetest from; by default, where this install came from.
    """
    copied = SHARED_FILES if task else DEFAULT_FILES
    if missing := [name for name in copied if not (_REPOSITORY / name).is_file()]:
        raise UsageError(f"This copy of tastetest lacks {listed(missing)}. Restore that, or start from a --task.")
    files = {name: (_REPOSITORY / name).read_bytes() for name in copied}
    if task:
        own = _STARTERS / task
        paths = [path for path in own.rglob("*") if path.suffix in _OWN_SUFFIXES]
        files |= {path.relative_to(own).as_posix(): path.read_bytes() for path in paths}
    blanks = {"@NAME@": _project_name(folder), "@TASTETEST@": json.dumps(f"tastetest @ {_source(source)}")}
    for target, template in _TEMPLATES.items():
        text = (_STARTERS / template).read_text(encoding="utf-8")
        files[target] = re.sub("|".join(blanks), lambda blank: blanks[blank[0]], text).encode()

    if taken := [name for name in files if (folder / name).exists() or (folder / name).is_symlink()]:
        raise UsageError(f"{folder} already has {listed(taken)}, so nothing was written. Choose a new folder.")
    for target, content in files.items():
        (folder / target).parent.mkdir(parents=True, exist_ok=True)
        with (folder / target).open("xb") as file:
            file.write(content)


def _project_name(folder: Path) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")
    if name in ("", "tastetest"):
        return "my-evals"
    return name if "eval" in name else f"{name}-evals"


def _source(given: str | None) -> str:
    """Where tastetest came from, as a URL. Its bare name would fetch whatever a stranger published."""
    if given:
        if Path(given).exists():
            return Path(given).resolve().as_uri()
        if "://" not in given:
            raise UsageError(f"--from {given} is no wheel, folder or URL. A git URL starts with git+https://.")
        url = given
    elif origin := json.loads(distribution("tastetest").read_text("direct_url.json") or "{}"):
        url = origin["url"]
        if vcs := origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        if "subdirectory" in origin:
            url += f"#subdirectory={origin['subdirectory']}"
    else:
        raise UsageError(
            "This install does not record where tastetest came from. Give its wheel, folder or git URL with --from."
        )
    return re.sub(r"(?<=://)(?!git@)[^/@]+@", "", url)  # a token in the URL must not reach the file
