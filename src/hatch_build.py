"""Puts the repository's own files, which `tastetest new` copies, into the wheel.

A fixed list in pyproject.toml would fail every install of a copy whose samples have been deleted.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StarterFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # it reads them from the repository
            return
        root = Path(self.root)
        for name in (root / "src/tastetest/starters/default.txt").read_text(encoding="utf-8").split():
            if (root / name).is_file():
                build_data["force_include"][str(root / name)] = f"tastetest/starters/default/{name}"
