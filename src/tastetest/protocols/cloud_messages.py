"""Anthropic's Messages protocol on Vertex AI and on Bedrock, where the path names the model."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..core.call import Reply
from .event_stream import MEDIA_TYPE, is_event_stream, read_events, write_frame
from .messages import Messages
from .parts import as_object, as_text, event_data, write_event


class VertexMessages(Messages):
    path = re.compile(r"/models/(?P<model>[^/]+):(?:r|(?P<stream>streamR))awPredict$")
    batch_api = ""

    def recognize(self, found: re.Match[str], body: dict[str, Any], at_provider: bool) -> dict[str, Any] | None:
        """Other makers' models share the path, and so does the counting of tokens."""
        if "anthropic_version" not in body or "messages" not in body or found["model"] == "count-tokens":
            return None
        return body | {"model": found["model"], "stream": bool(found["stream"] or body.get("stream"))}


class BedrockMessages(VertexMessages):
    """Each event of a stream is wrapped in one of Amazon's, as base64."""

    path = re.compile(r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$")
    stream_type = MEDIA_TYPE

    def parse(self, content: bytes) -> Any:
        return super().parse(b"".join(_unwrapped(content)) if is_event_stream(content) else content)

    def events(self, content: bytes) -> Iterator[Any]:
        with suppress(ValueError):
            for event in _unwrapped(content):
                yield from super().events(event)

    def write_reply(self, body: dict[str, Any], reply: Reply) -> bytes:
        content = super().write_reply(body, reply)
        if not body.get("stream"):
            return content
        chunks = [{"bytes": b64encode(data.encode()).decode()} for data in event_data(content.decode())]
        return b"".join(write_frame("chunk", chunk) for chunk in chunks)


PROTOCOLS = [VertexMessages(), BedrockMessages()]


def _unwrapped(content: bytes) -> Iterator[bytes]:
    """Bedrock's events as server-sent ones."""
    for _, chunk in read_events(content):
        yield write_event(json.dumps(json.loads(b64decode(as_text(as_object(chunk).get("bytes"))))))
