"""The limits that a provider states in its headers, turned into calls a second."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ...core.call import Reply

_HEADERS = {
    "x-ratelimit-{}-requests": "requests",
    "x-ratelimit-{}-tokens": "tokens",
    "anthropic-ratelimit-requests-{}": "requests",
    "anthropic-ratelimit-tokens-{}": "tokens",
    "anthropic-ratelimit-input-tokens-{}": "input tokens",
    "anthropic-ratelimit-output-tokens-{}": "output tokens",
}


@dataclass(frozen=True, slots=True)
class StatedLimit:
    """The tightest of the stated limits, and whether the calls in flight may use up any of them."""

    per_second: float
    nearly_spent: bool


class Usage:
    """What the calls so far have used, which says how many calls a limit on tokens is worth."""

    def __init__(self) -> None:
        self._used: Counter[str] = Counter()

    def add(self, reply: Reply) -> None:
        """Count one answered call. Tokens that it does not report count as none."""
        read, written = reply.input_tokens or 0, reply.output_tokens or 0
        self._used["requests"] += 1
        self._used["tokens"] += read + written
        self._used["input tokens"] += read - reply.cache_read_tokens
        self._used["output tokens"] += written

    def stated_limit(self, headers: Mapping[str, str], in_flight: int) -> StatedLimit | None:
        """None if the headers state no usable limit. One on tokens is of no use before the first reply."""
        rates, nearly_spent = [], False
        for template, unit in _HEADERS.items():
            try:
                per_minute = float(headers[template.format("limit")])
                left = float(headers[template.format("remaining")])
            except (KeyError, ValueError):
                continue
            per_call = 1 if unit == "requests" else self._used[unit] / max(1, self._used["requests"])
            if 0 < per_minute < math.inf and per_call > 0:
                rates.append(per_minute / 60 / per_call)
                nearly_spent |= 0 <= left < min(per_call * in_flight, per_minute / 2)
        return StatedLimit(min(rates), nearly_spent) if rates else None
