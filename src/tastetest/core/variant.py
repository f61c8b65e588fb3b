"""A variant: one set of settings under test."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .table import as_text


@dataclass(frozen=True)
class Prompt:
    name: str
    text: str


@dataclass(frozen=True)
class Variant:
    """`settings` maps a name, such as `model` or `prompt`, to its value. `name` tells it from its rivals."""

    name: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, model: str | None = None, prompt: Prompt | None = None, others: Mapping[str, Any] | None = None
    ) -> "Variant":
        """The variant with these settings, named after their values."""
        settings = {name: value for name, value in {"model": model, "prompt": prompt}.items() if value is not None}
        parts = [value.name if isinstance(value, Prompt) else value for value in settings.values()]
        parts += [f"{name}={'None' if value is None else as_text(value)}" for name, value in (others or {}).items()]
        return cls("-".join(parts), {**settings, **(others or {})})

    @property
    def others(self) -> dict[str, Any]:
        """The settings other than the model and the prompt, as a record can hold them."""
        return {
            name: value if value is None or type(value) in (bool, int, float) else as_text(value)
            for name, value in self.settings.items()
            if name not in ("model", "prompt")
        }

    @cached_property
    def model(self) -> str | None:
        return self.settings.get("model")

    @property
    def prompt(self) -> Prompt | None:
        return self.settings.get("prompt")

    def argument(self, name: str) -> Any:
        """What a task or metric gets for the setting `name`."""
        value = self.settings.get(name)
        if isinstance(value, Prompt):
            return value.text
        return value if isinstance(value, str) else deepcopy(value)  # so that no trial can change another's
