import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from conftest import ROOT

from tastetest.cli.arguments import STARTERS
from tastetest.workflows.starter import DEFAULT_FILES, SHARED_FILES


def requirement(folder):
    return tomllib.loads((Path(folder) / "pyproject.toml").read_text())["project"]["dependencies"]


@pytest.mark.parametrize("task", [None, *STARTERS])
def test_every_starter_passes_its_own_tests(task, cli):
    assert cli("new", "mine", *(["--task", task] if task else [])).code == 0
    assert requirement("mine") == [f"tastetest @ {ROOT.as_uri()}"]
    assert "--gate" in Path("mine/.github/workflows/evals.yml").read_text()
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd="mine", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_nothing_is_overwritten(cli):
    Path("mine").mkdir()
    Path("mine/evals.py").write_text("my work")
    assert cli("new", "mine").code == 2
    assert [(path.name, path.read_text()) for path in Path("mine").iterdir()] == [("evals.py", "my work")]


def test_a_token_in_the_address_stays_out_of_the_project(cli):
    cli("new", "mine", "--from", "git+https://me:secret@example.org/tastetest.git@main")
    assert requirement("mine") == ["tastetest @ git+https://example.org/tastetest.git@main"]
    assert cli("new", "other", "--from", "tastetest").code == 2


@pytest.mark.skipif(shutil.which("uv") is None, reason="needs uv")
def test_a_wheel_carries_the_starter_and_is_what_the_project_depends_on(tmp_path):
    subprocess.run(["uv", "build", "-q", "--wheel", "-o", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    prefix = "tastetest/starters/default/"
    carried = {name.removeprefix(prefix) for name in zipfile.ZipFile(wheel).namelist() if name.startswith(prefix)}
    assert carried == {*DEFAULT_FILES, *SHARED_FILES}
    subprocess.run(
        ["uv", "pip", "install", "-q", "-p", sys.executable, "--no-deps", "--target", "site", wheel], check=True
    )
    subprocess.run([sys.executable, "-m", "tastetest", "new", tmp_path / "mine"], cwd="site", check=True)
    assert requirement("mine") == [f"tastetest @ {wheel.as_uri()}"]
    assert Path("mine/evals.py").read_bytes() == (ROOT / "evals.py").read_bytes()


@pytest.mark.skipif(shutil.which("uv") is None, reason="needs uv")
@pytest.mark.parametrize("how", [["--editable"], []], ids=["editable", "wheel"])
def test_a_copy_of_the_repository_installs_without_its_samples(how):
    shutil.copytree(ROOT / "src", "copy/src")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "copy")
    command = ["uv", "pip", "install", "-q", "-p", sys.executable, "--no-deps", "--target", "site", *how, "./copy"]
    assert subprocess.run(command).returncode == 0
