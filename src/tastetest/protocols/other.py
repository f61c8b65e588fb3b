"""Paid calls that are no conversation: embeddings, reranking, images, audio, and whatever else a provider offers."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..core.call import Message, Reply
from . import stand_ins
from .base import Charge, Protocol, price_context, token_units
from .parts import UNKNOWN_MEDIA, Parts, ProviderError, as_count, as_object, as_text, read_attachment, stated_cost

_INPUTS = (
    *("query", "prompt", "input", "inputs", "text", "texts", "documents", "messages", "image", "images", "mask"),
    *("document", "content", "contents", "requests", "instances", "inputText", "inputImage", "singleEmbeddingParams"),
)
_LABELS = re.compile(r"(?i).*(?:type|mode|model|role|purpose|format|detail)")  # fields that only describe an input
_FILE = re.compile(r"data:[^,]*;base64,|[A-Za-z0-9+/_-]{512}")
_WITHOUT_OUTPUT = ("embeddings", "rerank", "moderation")
_INPUT_COUNTS = ("input_tokens", "prompt_tokens", "inputTokens", "promptTokenCount", "inputTextTokenCount")
_OUTPUT_COUNTS = ("output_tokens", "completion_tokens", "outputTokens", "candidatesTokenCount")
_FREE = re.compile(
    r"(?i)(?:count|input|compute)[-_]?tokens|tokenize|:batchGenerate|/api/(?:show|pull)$|/(?:files|uploads|batch|batches|conversations"
    r"|vector_stores|fine[-_]?tuning|cachedContents|assistants|agents|evals|realtime)(?:/(?!completions)|$)"
)

Units = dict[str, float]


def _token_charges(body: dict[str, Any], reply: dict[str, Any], units: Units) -> list[Charge]:
    if not units:
        return []
    return [Charge(units, as_text(reply.get("model")), None, price_context(reply))]


@dataclass(eq=False)
class Other(Protocol):
    """One kind of call at one kind of path. Its reply is priced and passed on, but not read."""

    kind: str = field()  # with no default
    path: re.Pattern[str]
    stand_in: Callable[[dict[str, Any], Reply], Any] | None = None
    """Makes up the JSON of a reply."""
    read_charges: Callable[[dict[str, Any], dict[str, Any], Units], list[Charge]] = _token_charges
    """Given the request, the reply and its tokens."""
    usage_format: tuple[str, str] = "openai", "chat"
    needs: str = ""
    """Where several kinds share a path, a pattern for a field that the body of this kind has."""

    def recognize(self, found: re.Match[str], body: dict[str, Any], at_provider: bool) -> dict[str, Any] | None:
        """A request that names no model is a call only at a provider, since an app's own paths can look the same."""
        if self.needs and not any(re.fullmatch(self.needs, key) for key in body):
            return None
        named = found.groupdict()
        model = named.get("model") or body.get("model") or body.get("model_id")
        if self.kind == "other" and not (at_provider and model and not _FREE.search(found.string)):
            return None
        if not model and at_provider:
            model = self.kind
        if not isinstance(model, str) or not model:
            return None
        # Speech is sent as it is made, without being asked to. A form's fields are text.
        is_streamed = self.kind == "speech" or bool(named.get("stream")) or body.get("stream") in (True, "true")
        return body | {"model": model, "stream": is_streamed}

    def read_request(self, body: dict[str, Any]) -> tuple[list[Message], dict[str, Any]]:
        """A turn for each input."""
        rest = {key: value for key, value in body.items() if key != "model"}
        turns = []
        for name in _INPUTS:
            for given in stand_ins.listed(rest.pop(name, None)):
                parts = Parts()
                parts.add([given], _read_input)
                turns.append(parts.message("user"))
        return turns, rest

    def output_cap(self, body: dict[str, Any]) -> int | None:
        return 0 if self.kind in _WITHOUT_OUTPUT else as_count(body.get("max_tokens"))

    def choices(self, body: dict[str, Any]) -> int:
        return stand_ins.count(body.get("n"), 1)

    def parse(self, content: bytes) -> Any:
        """A body's JSON, or its events laid over each other. Anything else, such as audio, states nothing."""
        with suppress(ValueError, RecursionError):
            return as_object(json.loads(content))
        whole: dict[str, Any] = {}
        if content.lstrip().startswith((b"data:", b"event:", b":")):
            for event in map(as_object, self.events(content)):
                # Cohere puts the usage in the last event's delta.
                fields = event | as_object(event.get("delta"))
                whole |= {key: value for key, value in fields.items() if value is not None}
        return whole

    def read_reply(self, reply: Any) -> Reply:
        """No text, and the tokens if the reply states them."""
        if as_object(reply).get("error"):
            raise ProviderError(reply)
        usage = _usage(as_object(reply))
        answer = Reply("", cost_usd=stated_cost(usage))
        answer.input_tokens = _first_count(usage, _INPUT_COUNTS)
        answer.output_tokens = _first_count(usage, _OUTPUT_COUNTS)
        if self.kind in _WITHOUT_OUTPUT:
            answer.input_tokens = _first_count(usage, (*_INPUT_COUNTS, "total_tokens", "prompt_eval_count"))
            answer.output_tokens = 0
        details = as_object(usage.get("input_tokens_details") or usage.get("prompt_tokens_details"))
        answer.cache_read_tokens = as_count(details.get("cached_tokens")) or 0
        if self.kind == "moderation" and not answer.input_tokens:  # a provider that charges for it counts tokens
            answer.input_tokens, answer.cost_usd = 0, 0.0
        return answer

    def charges(self, body: dict[str, Any], reply: Any, answer: Reply) -> list[Charge]:
        return self.read_charges(body, as_object(reply), token_units(answer))

    def write_reply(self, body: dict[str, Any], reply: Reply) -> bytes | None:
        if self.stand_in is None or body.get("stream"):
            return None
        return json.dumps(self.stand_in(body, reply)).encode()


def _read_input(parts: Parts, given: Any) -> None:
    if isinstance(given, dict):
        for key, value in given.items():
            if isinstance(value, str | list | dict) and not _LABELS.fullmatch(key):
                parts.add(stand_ins.listed(value), _read_input)
    elif isinstance(given, str) and _FILE.match(given):
        parts.files.append(read_attachment(given, UNKNOWN_MEDIA))
    else:
        parts.texts.append(as_text(given))


def _usage(reply: dict[str, Any]) -> dict[str, Any]:
    """The object that holds a reply's counts, which for some providers is the reply itself."""
    if isinstance(reply.get("predictions"), list):  # Vertex counts each input apart
        embeddings = [as_object(as_object(prediction).get("embeddings")) for prediction in reply["predictions"]]
        counts = [as_count(as_object(each.get("statistics")).get("token_count")) for each in embeddings]
        return {"input_tokens": sum(filter(None, counts))} if counts and None not in counts else {}
    usage = as_object(reply.get("usage") or reply.get("usageMetadata") or reply.get("meta"))
    return as_object(usage.get("billed_units")) or usage or reply


def _first_count(usage: dict[str, Any], names: tuple[str, ...]) -> int | None:
    return as_count(next((usage[name] for name in names if name in usage), None))


def _cohere_charges(body: dict[str, Any], reply: dict[str, Any], units: Units) -> list[Charge]:
    """Images are counted apart from the input tokens, in a unit that has no listed price."""
    usage, charges = _usage(reply), _token_charges(body, reply, units)
    if charges and (usage.get("images") or usage.get("image_tokens")):
        charges.append(Charge({}))
    return charges


def _gemini_charges(body: dict[str, Any], reply: dict[str, Any], units: Units) -> list[Charge]:
    usage = _usage(reply)
    details = usage.get("promptTokensDetails") or usage.get("promptTokenDetails")
    if not units or not isinstance(details, list):
        return _token_charges(body, reply, units)
    return [Charge(units, source={"usageMetadata": {"promptTokensDetails": details}})]


def _rerank_charges(body: dict[str, Any], reply: dict[str, Any], units: Units) -> list[Charge]:
    if searches := as_count(_usage(reply).get("search_units")):
        units["rerank_searches"] = searches
    return _token_charges(body, reply, units)


def _image_charges(body: dict[str, Any], reply: dict[str, Any], units: Units) -> list[Charge]:
    if not units:
        return []
    usage = _usage(reply)
    if not usage.get("output_tokens_details"):
        units["output_image_tokens"] = units["output_tokens"]
    has_details = {"text_tokens", "image_tokens"} <= as_object(usage.get("input_tokens_details")).keys()
    return [Charge(units, source={"usage": usage} if has_details else None)]


def _speech_charges(body: dict[str, Any], reply: dict[str, Any], units: Units) -> list[Charge]:
    """OpenAI's GPT voices are billed by tokens, which bare audio does not state. Others are billed by the text."""
    text = body.get("input") or body.get("text")
    if not units and isinstance(text, str) and "gpt-" not in as_text(body.get("model")):
        units = {"input_characters": len(text)}
    return _token_charges(body, reply, units)


def _transcription_charges(body: dict[str, Any], reply: dict[str, Any], units: Units) -> list[Charge]:
    usage = _usage(reply)
    audio_tokens = as_count(as_object(usage.get("input_token_details")).get("audio_tokens"))
    if units and audio_tokens:
        units["input_audio_tokens"] = audio_tokens
    seconds = usage.get("seconds") or usage.get("prompt_audio_seconds") or reply.get("duration")
    if isinstance(seconds, int | float) and seconds > 0:
        units |= {"audio_seconds": seconds, "input_audio_seconds": seconds}
    return _token_charges(body, reply, units)


def _ocr_charges(body: dict[str, Any], reply: dict[str, Any], units: Units) -> list[Charge]:
    if pages := as_count(as_object(reply.get("usage_info")).get("pages_processed")):
        units["input_document_pages"] = pages
        if body.get("document_annotation_format") or body.get("bbox_annotation_format"):
            units["input_annotated_document_pages"] = pages
    return _token_charges(body, reply, units)


_GOOGLE = r"/models/(?P<model>[^/]+):"
_GOOGLE_EMBEDDER = r"/models/(?P<model>[^/]*embedding[^/]*):"
_BEDROCK = r"/model/(?P<model>arn:.+|[\w-]+\.[^/]+)/invoke(?P<stream>-with-response-stream)?$"
_BEDROCK_EMBEDDING = "texts|input_type|singleEmbeddingParams|inputText|inputImage"
_AWS = "aws", "default"

ANY_CALL = Other("other", re.compile("$"))
# Of those that match as much of a path, the first that recognizes the body is used.
PROTOCOLS = [
    Other("embeddings", re.compile("/embeddings$"), stand_ins.openai_embeddings),
    Other("embeddings", re.compile("/embed$"), stand_ins.cohere_embeddings, _cohere_charges),
    Other(
        "embeddings",
        re.compile(_GOOGLE + "(?:embedContent|batchEmbedContents)$"),
        stand_ins.gemini_embeddings,
        _gemini_charges,
        ("google", "default"),
    ),
    Other("embeddings", re.compile(_GOOGLE_EMBEDDER + "predict$"), stand_ins.vertex_embeddings),
    Other("completions", re.compile(_BEDROCK), needs="textGenerationConfig", usage_format=_AWS),
    Other(
        "embeddings", re.compile(_BEDROCK), stand_ins.bedrock_embeddings, needs=_BEDROCK_EMBEDDING, usage_format=_AWS
    ),
    Other("rerank", re.compile(_BEDROCK), stand_ins.ranking, _rerank_charges, needs="documents", usage_format=_AWS),
    Other("rerank", re.compile("/rerank$"), stand_ins.ranking, _rerank_charges, ("cohere", "default")),
    Other(
        "images",
        re.compile("/images/(?:generations|edits|variations)$"),
        stand_ins.images,
        _image_charges,
        ("openai", "images"),
    ),
    Other("speech", re.compile("/audio/speech$"), None, _speech_charges),
    Other("transcription", re.compile("/audio/trans(?:crip|la)tions$"), None, _transcription_charges),
    Other("moderation", re.compile("/moderations$"), stand_ins.moderation),
    Other("compaction", re.compile("/responses/compact$")),
    Other("completions", re.compile("(?<!/chat)/completions$"), stand_ins.completion, needs="prompt"),
    Other("ocr", re.compile("/ocr$"), None, _ocr_charges),
    Other("other", re.compile(_BEDROCK), usage_format=_AWS),
    Other("other", re.compile(_GOOGLE + r"(?i:(?P<stream>stream)?\w*(?:predict|generate)\w*)$")),
    ANY_CALL,
]
