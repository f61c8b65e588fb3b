"""The body of an error, however a provider nests it."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

REFUSAL_CODES = (
    "content_filter",
    "invalid_prompt",
    "bio_policy",
    "cyber_policy",
    "content_policy_violation",
    "image_content_policy_violation",
    "misalignment_policy_violation",
)
"""The codes of errors by which a provider declines to answer a prompt."""

_CODE_FIELDS = ("type", "code", "param", "status", "reason", "error_code", "error_type", "quotaId")
_FIELDS_WITH_MORE_CODES = ("details", "violations", "metadata", "innererror")


class StatedError(NamedTuple):
    """What a provider says of a failure, in words and in codes."""

    message: str
    codes: list[str]


def read_error(body: Any) -> StatedError:
    """The error in a body, which is parsed JSON or text. A router's error gives way to the one that it passes on."""
    if isinstance(body, str):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return StatedError(body, [])
    if isinstance(body, list) and body:
        body = body[0]
    while isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return StatedError(str(body or ""), [])

    codes, metadata = list(_codes(body)), body.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):
        passed_on = read_error(metadata["raw"])
        source = metadata.get("provider_name") or "the provider behind the router"
        return StatedError(f"{passed_on.message} (from {source})", [*passed_on.codes, *codes])
    return StatedError(str(body.get("message") or json.dumps(body, ensure_ascii=False)), codes)


def _codes(holder: Any) -> Iterator[str]:
    for part in holder if isinstance(holder, list) else [holder]:
        if isinstance(part, dict):
            yield from (str(part[name]) for name in _CODE_FIELDS if part.get(name))
            for name in _FIELDS_WITH_MORE_CODES:
                yield from _codes(part.get(name))


def refusal_cause(error: StatedError) -> str | None:
    """The code and words of an error that is a refusal, or None for any other."""
    code = next((code for code in error.codes if code in REFUSAL_CODES), None)
    return code and f"{code}: {error.message[:500]}"
