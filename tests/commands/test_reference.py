"""The reference names every command, flag and exported name, and no flag that is gone."""

import re

import pytest
from support.helpers import ROOT

import tastetest
from tastetest.cli.arguments import _COMMANDS

COMMANDS = (ROOT / "docs/reference/commands.md").read_text(encoding="utf-8")
API = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in COMMANDS.split("\n## ")[1:])


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


def shared_groups():
    """The flags of each group in the table of shared flags."""
    groups = {}
    for name, cell in re.findall(r"^\| (\w*) ?\| (`--.*?) \|", SECTIONS["Shared flags"], re.MULTILINE):
        if name:
            group = groups[name] = set()
        group |= flags_in(cell)
    return groups


@pytest.mark.parametrize("command", _COMMANDS)
def test_a_command_has_a_section_with_all_its_flags(command):
    section = SECTIONS[command]
    taken = flags_in(_COMMANDS[command][3])
    named = flags_in(section) | {"--out", "--json"}
    for name, flags in shared_groups().items():
        if name in section:
            assert flags <= taken, name
            named |= flags
    assert taken - named == set()


def test_every_flag_in_the_reference_exists():
    taken = flags_in(" ".join(command[3] for command in _COMMANDS.values()))
    assert flags_in(COMMANDS) - taken == {"--help"}


def test_every_exported_name_is_in_the_reference():
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", API, re.DOTALL))
    assert set(tastetest.__all__) - set(re.findall(r"\w+", code)) == set()
