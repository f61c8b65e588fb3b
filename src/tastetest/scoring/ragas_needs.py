"""What ragas's metrics need in order to run, checked before the first call. ragas finds out only as it scores."""

import asyncio
import inspect
from typing import Any

from ragas.metrics.base import MetricWithEmbeddings, SingleTurnMetric

from ..core.errors import UsageError
from ..core.runtime import start_thread
from .ragas_llm import ragas_llm

# What to install for a module, where that is not its name. datacompy 1 dropped the class that ragas imports.
_REQUIREMENTS = {"rouge_score": "rouge-score", "datacompy": '"datacompy<1"'}
_IMPORT_AS_THEY_SCORE = ("BleuScore", "CHRFScore", "RougeScore")
_DOWNLOADED_TOKENIZERS = ("spm", "flores101", "flores200", "spBLEU-1K")
_TEXT_ONLY_TWINS = {"MultiModalFaithfulness": "Faithfulness", "MultiModalRelevance": "AnswerRelevancy"}
_OLDER_THAT_ASK_FOR_PLAIN_TEXT = ("AnswerAccuracy", "ContextRelevance", "ResponseGroundedness")


def is_kind(kind: type, *names: str) -> bool:
    """Whether the class is one of ragas's with one of these names, in either API, or derives from one."""
    return any(base.__name__ in names and base.__module__.startswith("ragas.") for base in kind.__mro__)


def build(kind: type) -> Any:
    """The metric of this class, with its default options and the run's judge."""
    name, parameters = kind.__name__, inspect.signature(kind).parameters
    _refuse_multimodal(kind)
    if is_kind(kind, "FaithfulnesswithHHEM"):
        raise UsageError(f"{name} downloads a model and runs its code. Use Faithfulness, or build {name}() yourself.")
    arguments = {"llm": ragas_llm()} if "llm" in parameters else {}
    missing = [
        each.name
        for each in parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.name not in arguments
    ]
    if "embeddings" in missing or (is_kind(kind, "AnswerCorrectness") and "embeddings" in parameters):
        raise _needs_embeddings(kind)
    how = _call(kind, *(f"{argument}=..." for argument in missing))
    if missing:
        raise UsageError(f"{name} needs more than a judge. Pass it as {how}.")
    try:
        return kind(**arguments)
    except ImportError as error:
        if is_kind(kind, "DataCompyScore") and issubclass(kind, SingleTurnMetric):
            raise UsageError(
                "The older DataCompyScore does not work with a recent datacompy. Import it from "
                f"ragas.metrics.collections, and run: uv add {_REQUIREMENTS['datacompy']}"
            ) from None
        raise _needs_package(kind, error) from None
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} cannot be built with its defaults ({error}). Build it yourself.") from None


def check_collection_metric(metric: Any) -> None:
    """Refuse one of `ragas.metrics.collections` that would fail on every answer."""
    kind = type(metric)
    _refuse_multimodal(kind)
    if not metric.ascore.__module__.startswith("ragas.metrics.collections."):
        return  # the user's own way of scoring has its own needs
    if getattr(getattr(metric, "llm", None), "is_async", True) is False:
        raise UsageError(
            f"{kind.__name__} cannot use a synchronous client. Pass llm=tastetest.ragas_llm(), or give its llm an "
            "async client, such as AsyncOpenAI()."
        )
    if is_kind(kind, "AnswerRelevancy", "AnswerCorrectness") and _uses_embeddings(metric):
        _check_async_embeddings(metric)
    if is_kind(kind, *_IMPORT_AS_THEY_SCORE):
        _refuse_downloads(metric)
        _try_out(metric)


def check_older_metric(metric: Any) -> None:
    """Refuse one of `ragas.metrics` that would fail on every answer."""
    kind = type(metric)
    _refuse_multimodal(kind)
    _refuse_downloads(metric)
    newer = f"Import {kind.__name__} from ragas.metrics.collections."
    if is_kind(kind, *_OLDER_THAT_ASK_FOR_PLAIN_TEXT) and metric.llm is ragas_llm():
        raise UsageError(f"The older {kind.__name__} cannot use the run's judge. {newer}")
    if not isinstance(metric, MetricWithEmbeddings) or not _uses_embeddings(metric):
        return
    if metric.embeddings is None:
        if is_kind(kind, "ResponseRelevancy", "SemanticSimilarity", "AnswerCorrectness"):
            raise _needs_embeddings(kind)
    elif is_kind(kind, "SemanticSimilarity", "AnswerCorrectness"):
        _check_async_embeddings(metric)
    elif is_kind(kind, "ResponseRelevancy") and not hasattr(metric.embeddings, "embed_query"):
        raise UsageError(
            f"The older {kind.__name__} takes only LangChain's embeddings. For these, import AnswerRelevancy from "
            "ragas.metrics.collections."
        )


def _uses_embeddings(metric: Any) -> bool:
    if is_kind(type(metric), "AnswerCorrectness"):
        return bool(metric.weights[1]) and getattr(metric, "answer_similarity", None) is None
    return True


def _check_async_embeddings(metric: Any) -> None:
    if getattr(metric.embeddings, "is_async", True) is False:
        raise UsageError(
            f"{type(metric).__name__} cannot use a synchronous client. Pass embeddings with an async one, as in "
            "ragas.embeddings.OpenAIEmbeddings(AsyncOpenAI())."
        )


def _refuse_multimodal(kind: type) -> None:
    for name, twin in _TEXT_ONLY_TWINS.items():
        if is_kind(kind, name):
            raise UsageError(
                f"{kind.__name__} is not supported: ragas would fetch any address that it finds among the contexts. "
                f"For text, use {twin}. For images, write a metric that calls complete(..., files=[path])."
            )


def _refuse_downloads(metric: Any) -> None:
    if is_kind(type(metric), "BleuScore") and (tokenizer := metric.kwargs.get("tokenize")) in _DOWNLOADED_TOKENIZERS:
        raise UsageError(
            f"BleuScore would download the tokenizer '{tokenizer}' during the run. "
            'Pass kwargs={"tokenize": "intl"}, or "char" or "zh".'
        )


def _try_out(metric: Any) -> None:
    """Score one text with a metric that calls no model, to find a missing package or a wrong option."""
    try:
        start_thread(lambda: asyncio.run(metric.ascore(reference="a short text", response="a short text"))).result()
    except ImportError as error:
        raise _needs_package(type(metric), error) from None
    except Exception as error:
        problem = " ".join(str(error).split())
        raise UsageError(f"{type(metric).__name__} fails with the options it was given: {problem}") from None


def _needs_package(kind: type, error: ImportError) -> UsageError:
    cause = error.__context__ if isinstance(error.__context__, ImportError) else error  # ragas raises its own
    module = (error.name or cause.name or "").partition(".")[0]
    if not module:
        return UsageError(f"{kind.__name__} needs a package that is not installed: {error}")
    return UsageError(f"{kind.__name__} needs another package. Run: uv add {_REQUIREMENTS.get(module, module)}")


def _needs_embeddings(kind: type) -> UsageError:
    message = (
        f"{kind.__name__} needs embeddings. Pass it as {_call(kind, 'embeddings=...')}, with "
        "ragas.embeddings.OpenAIEmbeddings(AsyncOpenAI()) or another of ragas's."
    )
    if is_kind(kind, "AnswerCorrectness"):
        message += " Or pass weights=[1.0, 0.0] in their place, to score the facts alone."
    return UsageError(message)


def _call(kind: type, *arguments: str) -> str:
    """How the user would write the metric with these arguments."""
    judge = ["llm=tastetest.ragas_llm()"] if "llm" in inspect.signature(kind).parameters else []
    return f"{kind.__name__}({', '.join([*judge, *arguments])})"
