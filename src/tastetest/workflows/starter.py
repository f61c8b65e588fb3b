"""`tastetest new`: writes a small project, or adds an eval to an existing one."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from ..core.errors import UsageError, listed
from ..core.extras import FULL, SLIM, find_pyproject, installed_from, slim_requirement, without_login

_PACKAGE = Path(__file__).parents[1]
_STARTERS = _PACKAGE / "starters"
# A wheel carries the repository's files (see hatch_build.py); an editable install is in the repository.
_REPOSITORY = _STARTERS / "default" if (_STARTERS / "default").is_dir() else _PACKAGE.parents[1]
DEFAULT_FILES = (_STARTERS / "default.txt").read_text(encoding="utf-8").split()
SHARED_FILES = (".env.example", "tests/test_evals.py")  # of those, what every new project gets
_STARTER_SUFFIXES = (".py", ".csv", ".json", ".jsonl", ".md", ".png", ".sql")  # so that no cache is copied
_TEMPLATES = {
    ".gitignore": "gitignore.in",  # not this repository's, which ignores uv.lock
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    ".github/workflows/evals.yml": "evals.yml",
}
_EXTRAS = {None: ("ragas",), "rag": ("ragas",), "code": ("sandbox",)}  # by task; the other starters need none


def write_project(folder: Path, task: str | None, source: str | None) -> str | None:
    """Write the starter for `task`, or else this repository's own evals. No file is overwritten.

    `source` is where the project is to install tastetest from; by default, where this install came from.
    Inside an existing project only the eval is written, and the command that adds tastetest to it is returned.
    """
    url = _source_url(source)
    extras = _EXTRAS.get(task, ())
    files = _eval_files(task)
    if find_pyproject(folder):
        files["evals/.gitignore"] = b"experiments/\nlogs/\n"
        _write_new(folder, files)
        return f'uv add --dev "{_requirement(url, extras)}"'
    files |= _repository_files(SHARED_FILES)
    requirement = _requirement(url, [*extras, "local"])  # so that it runs with no key
    files |= _filled_templates(folder, requirement, python="3.12" if "sandbox" in extras else "3.11")
    _write_new(folder, files)
    return None


def _eval_files(task: str | None) -> dict[str, bytes]:
    """prompt.py, evals.py and their data, by their paths in the project."""
    if task is None:
        return _repository_files([name for name in DEFAULT_FILES if name not in SHARED_FILES])
    starter = _STARTERS / task
    files = {}
    for path in starter.rglob("*"):
        if path.suffix in _STARTER_SUFFIXES:
            files[path.relative_to(starter).as_posix()] = path.read_bytes()
    return files


def _repository_files(names: Sequence[str]) -> dict[str, bytes]:
    missing = [name for name in names if not (_REPOSITORY / name).is_file()]
    if missing:
        raise UsageError(f"This copy of tastetest lacks {listed(missing)}. Restore that, or start from a --task.")
    return {name: (_REPOSITORY / name).read_bytes() for name in names}


def _filled_templates(folder: Path, requirement: str, python: str) -> dict[str, bytes]:
    files = {}
    for target, template in _TEMPLATES.items():
        text = (_STARTERS / template).read_text(encoding="utf-8")
        text = text.replace("@NAME@", _project_name(folder)).replace("@TASTETEST@", json.dumps(requirement))
        files[target] = text.replace("@PYTHON@", python).encode()
    return files


def _project_name(folder: Path) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")
    if name in ("", "tastetest"):
        return "my-evals"
    return name if "eval" in name else f"{name}-evals"


def _write_new(folder: Path, files: dict[str, bytes]) -> None:
    """Write all the files, or none if one of them exists."""
    taken = [name for name in files if (folder / name).exists() or (folder / name).is_symlink()]
    if taken:
        raise UsageError(f"{folder} already has {listed(taken)}, so nothing was written. Choose a new folder.")
    for target, content in files.items():
        (folder / target).parent.mkdir(parents=True, exist_ok=True)
        with (folder / target).open("xb") as file:
            file.write(content)


def _source_url(given: str | None) -> str:
    """The URL of `--from`, or else of this install."""
    if not given:
        url = installed_from(SLIM) or installed_from(FULL)
        if url is None:
            raise UsageError(
                "This install does not record where tastetest came from. Give its wheel, folder or git URL with --from."
            )
        return url
    if Path(given).exists():
        return Path(given).resolve().as_uri()
    if "://" not in given:
        raise UsageError(f"--from {given} is no wheel, folder or URL. A git URL starts with git+https://.")
    return without_login(given)


def _requirement(url: str, extras: Sequence[str]) -> str:
    """tastetest-slim with these extras, unless the URL is a build of the full package, which holds no other."""
    address = url.partition("#")[0].rstrip("/")
    file_name = urlsplit(address).path.rpartition("/")[2]
    if file_name.endswith((".whl", ".tar.gz", ".zip")):
        return slim_requirement(extras, url) if file_name.startswith("tastetest_slim-") else f"{FULL} @ {url}"
    return slim_requirement(extras, _src_folder(url))


def _src_folder(url: str) -> str:
    """The URL of the repository's src/, given that of the repository or of src/ itself."""
    url = url.rstrip("/")
    if url.endswith(("/src", "#subdirectory=src")):
        return url
    if url.startswith("file:") or "#subdirectory=" in url:
        return f"{url}/src"
    return f"{url}#subdirectory=src"
