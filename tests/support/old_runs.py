"""Reading the runs that earlier releases stored."""

import hashlib
from pathlib import Path

from format_1.make import HERE


def command_hash(command):
    """The hash that 0.1.0 would have put in the journal's name, with the dataset where it is now."""
    model = command.get("model")
    variant = (model, "plain", f"{model}-plain") if model else (None, None, "")
    how_much = (command.get("repeats", 1), command.get("limit"), False, 0)  # then --until-decided and --seed
    parts = (command["eval"], str(HERE / "questions.csv"), [variant], command.get("name"), how_much)
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()[:10]


def experiments():
    return sorted(Path("experiments").glob("*.csv"))
