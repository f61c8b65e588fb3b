"""Made-up replies to calls that are no conversation, with which an app can go on while its cost is estimated."""

import struct
from base64 import b64encode
from typing import Any

from ..core.call import Reply
from .parts import as_object, as_text

# By a part of the model's name. The first that fits is used.
_USUAL_DIMENSIONS = {
    "3-large": 3072,
    "gemini": 3072,
    "nova": 3072,
    "text-embedding-00": 768,
    "multilingual-embedding": 768,
    "nomic": 768,
    "light-v3": 384,
    "text-embedding": 1536,
    "embed-v": 1536,
    "titan-embed-text-v1": 1536,
}
_DIMENSIONS_FIELDS = ("dimensions", "output_dimension", "outputDimensionality", "embeddingDimension")
_ONE_PIXEL_PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
_TOKENS_PER_IMAGE = {"low": 272, "medium": 1056}  # for OpenAI's square images
_TOKENS_PER_BEST_IMAGE = 4160


def listed(inputs: Any) -> list[Any]:
    """The inputs in a field that holds one or several. A list of token ids is one input."""
    if inputs is None:
        return []
    is_several = isinstance(inputs, list) and not (inputs and isinstance(inputs[0], int))
    return inputs if is_several else [inputs]


def count(value: Any, default: int) -> int:
    """A positive number in a request, which in a form is text."""
    return (int(value) if str(value).isdecimal() else 0) or default


def openai_embeddings(body: dict[str, Any], reply: Reply) -> Any:
    vector: Any = _vector(body)
    if body.get("encoding_format") == "base64":
        vector = _packed(vector)
    indexes = range(len(listed(body.get("input"))))
    data = [{"object": "embedding", "index": index, "embedding": vector} for index in indexes]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), reply.input_tokens or 0)
    return {"id": "tastetest", "object": "list", "model": body.get("model"), "data": data, "usage": usage}


def cohere_embeddings(body: dict[str, Any], reply: Reply) -> Any:
    """Cohere's first API and Ollama's give bare vectors. Cohere's second sorts them by type."""
    inputs = listed(body.get("texts") or body.get("inputs") or body.get("images") or body.get("input"))
    whole = {"id": "tastetest", "texts": body.get("texts") or [], "meta": _billed(reply)}
    vector = _vector(body)
    if not body.get("embedding_types"):
        return whole | {"response_type": "embeddings_floats", "embeddings": [vector] * len(inputs)}
    bits = [1] * (len(vector) // 8)
    forms = {"float": vector, "base64": _packed(vector), "binary": bits, "ubinary": bits}
    kinds = map(as_text, listed(body["embedding_types"]))
    by_type = {kind: [forms.get(kind, [1] * len(vector))] * len(inputs) for kind in kinds}
    return whole | {"response_type": "embeddings_by_type", "embeddings": by_type}


def gemini_embeddings(body: dict[str, Any], reply: Reply) -> Any:
    usage = {"usageMetadata": {"promptTokenCount": reply.input_tokens or 0}}
    if "requests" not in body:
        return {"embedding": {"values": _vector(body, body.get("embedContentConfig"))}, **usage}
    return {"embeddings": [{"values": _vector(body, request)} for request in listed(body["requests"])], **usage}


def vertex_embeddings(body: dict[str, Any], reply: Reply) -> Any:
    inputs = listed(body.get("instances"))
    statistics = {"token_count": (reply.input_tokens or 0) // max(len(inputs), 1), "truncated": False}
    embedding = {"values": _vector(body, body.get("parameters")), "statistics": statistics}
    return {"predictions": [{"embeddings": embedding}] * len(inputs)}


def bedrock_embeddings(body: dict[str, Any], reply: Reply) -> Any:
    """In the form of Cohere's models, Nova's or Titan's."""
    if "input_type" in body or "texts" in body:
        return cohere_embeddings(body, reply)
    tokens = {"inputTextTokenCount": reply.input_tokens or 0}
    if "singleEmbeddingParams" in body:
        vector = _vector(body, body["singleEmbeddingParams"])
        return {"embeddings": [{"embeddingType": "TEXT", "embedding": vector}], **tokens}
    return {"embedding": _vector(body), "embeddingsByType": {"float": _vector(body)}, **tokens}


def ranking(body: dict[str, Any], reply: Reply) -> Any:
    """The documents in the order given: under `results` for Cohere and Jina, and under `data` for Voyage."""
    documents = listed(body.get("documents"))
    results: list[dict[str, Any]] = []
    for index, document in enumerate(documents[: count(body.get("top_n") or body.get("top_k"), len(documents))]):
        results.append({"index": index, "relevance_score": 1 - index / (2 * len(documents))})
        if body.get("return_documents"):
            results[-1]["document"] = document if isinstance(document, dict) else {"text": document}
    usage = {"total_tokens": reply.input_tokens or 0} | _billed(reply, search_units=1)
    return {
        "id": "tastetest",
        "results": results,
        "data": results,
        "usage": usage,
        "meta": _billed(reply, search_units=1),
    }


def images(body: dict[str, Any], reply: Reply) -> Any:
    image = {"b64_json": _ONE_PIXEL_PNG, "url": f"data:image/png;base64,{_ONE_PIXEL_PNG}"}
    number, read = count(body.get("n"), 1), reply.input_tokens or 0
    written = number * _TOKENS_PER_IMAGE.get(as_text(body.get("quality")), _TOKENS_PER_BEST_IMAGE)
    usage = {
        "input_tokens": read,
        "input_tokens_details": {"text_tokens": read, "image_tokens": 0},
        "output_tokens": written,
        "total_tokens": read + written,
    }
    return {"created": 0, "data": [image] * number, "usage": usage}


def moderation(body: dict[str, Any], reply: Reply) -> Any:
    result = {"flagged": False, "categories": {}, "category_scores": {}}
    return {"id": "tastetest", "model": body.get("model"), "results": [result] * len(listed(body.get("input")))}


def completion(body: dict[str, Any], reply: Reply) -> Any:
    indexes = range(len(listed(body.get("prompt"))) * count(body.get("n"), 1))
    choices = [{"index": index, "text": reply.text, "finish_reason": "stop", "logprobs": None} for index in indexes]
    read, written = reply.input_tokens or 0, reply.output_tokens or 0
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    heading = {"id": "tastetest", "object": "text_completion", "created": 0, "model": body.get("model")}
    return heading | {"choices": choices, "usage": usage}


def _vector(body: dict[str, Any], options: Any = None) -> list[float]:
    """A vector of length 1, with as many dimensions as were asked for, or else as the model usually gives."""
    settings, model = body | as_object(options), as_text(body.get("model"))
    usual = next((size for name, size in _USUAL_DIMENSIONS.items() if name in model), 1024)
    size = count(next(filter(None, map(settings.get, _DIMENSIONS_FIELDS)), None), usual)
    return [round(size**-0.5, 6)] * size


def _packed(vector: list[float]) -> str:
    return b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


def _billed(reply: Reply, **more: int) -> dict[str, Any]:
    return {"billed_units": {"input_tokens": reply.input_tokens or 0, **more}}
