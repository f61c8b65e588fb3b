"""Puts the repository's own files, which `tastetest new` copies, into the builds of both packages.

A fixed list in pyproject.toml would fail every install of a copy whose samples have been deleted.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StarterFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(__file__).parent
        starters = source / "tastetest/starters"
        # An editable install reads them from the repository, and slim's sdist already has them in place.
        if version == "editable" or (starters / "default").is_dir():
            return
        targets = {"LICENSE": "tastetest/LICENSE"}
        for name in (starters / "default.txt").read_text(encoding="utf-8").split():
            targets[name] = f"tastetest/starters/default/{name}"
        for name, target in targets.items():
            if (source.parent / name).is_file():
                build_data["force_include"][str(source.parent / name)] = target
