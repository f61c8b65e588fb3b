"""A variant: one set of settings under test."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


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
    def of(cls, **settings: Any) -> "Variant":
        """The variant with these settings, those that are None aside, named after their values."""
        given = {name: value for name, value in settings.items() if value is not None}
        return cls("-".join(value.name if isinstance(value, Prompt) else str(value) for value in given.values()), given)

    @property
    def model(self) -> str | None:
        return self.settings.get("model")

    @property
    def prompt(self) -> Prompt | None:
        return self.settings.get("prompt")

    def argument(self, name: str) -> Any:
        """What a task or metric gets for the setting `name`."""
        value = self.settings.get(name)
        return value.text if isinstance(value, Prompt) else value
