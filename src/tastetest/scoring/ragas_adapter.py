"""Turns any of ragas's metrics into a Metric, and refuses those that would fail on every answer.

ragas has two APIs: `ragas.metrics.collections`, and the older `ragas.metrics`. This file uses some of their private
parts, which the tests check against the installed version.
"""

import asyncio
import copy
import inspect
import json
import warnings
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field
from ragas.llms.base import InstructorBaseRagasLLM
from ragas.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from ragas.metrics.base import (
    MetricWithEmbeddings,
    MultiTurnMetric,
    SimpleBaseMetric,
    SimpleLLMMetric,
    SingleTurnMetric,
)

from ..core.call import Message
from ..core.errors import UsageError
from ..core.hashing import fingerprint
from ..core.runtime import start_thread
from ..core.scale import Scale
from .annotations import scale_of_choices
from .judge import ask_for
from .metric import AnyText, Metric, Parameter, from_function, parameters_of
from .text import split_list
from .tool_calls import tool_call_accuracy, tool_call_f1

Reply = TypeVar("Reply", bound=BaseModel)
_TRANSCRIPT = Parameter("transcript", list[Message])
_RagasMessage = HumanMessage | AIMessage | ToolMessage

# What to install for a module, where that is not its name. datacompy 1 dropped the class that ragas imports.
_REQUIREMENTS = {"rouge_score": "rouge-score", "datacompy": '"datacompy<1"'}
_IMPORT_AS_THEY_SCORE = ("BleuScore", "CHRFScore", "RougeScore")
_DOWNLOADED_TOKENIZERS = ("spm", "flores101", "flores200", "spBLEU-1K")
_TEXT_ONLY_ALTERNATIVES = {"MultiModalFaithfulness": "Faithfulness", "MultiModalRelevance": "AnswerRelevancy"}
_OLDER_THAT_ASK_FOR_PLAIN_TEXT = ("AnswerAccuracy", "ContextRelevance", "ResponseGroundedness")


def _from_json(arguments: Any) -> Any:
    """OpenAI's logs hold a call's arguments as JSON text."""
    return json.loads(arguments) if isinstance(arguments, str) else arguments


def _split(topics: Any) -> Any:
    return split_list(topics) if isinstance(topics, str) else topics


class ExpectedCall(BaseModel):
    """One of a case's `reference_tool_calls`. An unknown key is refused, since it may be the arguments misnamed."""

    model_config = ConfigDict(extra="forbid")

    name: str
    args: Annotated[dict[str, Any], BeforeValidator(_from_json)] = Field(
        default_factory=dict, validation_alias=AliasChoices("args", "arguments")
    )


# The fields of ragas's samples that are not plain text. Every row is checked against them before the first call.
_ANNOTATIONS: dict[str, Any] = {
    "retrieved_contexts": list[str],
    "reference_contexts": list[str],
    "retrieved_context_ids": list[str | int],
    "reference_context_ids": list[str | int],
    "rubrics": dict[str, str],
    "reference_tool_calls": list[ExpectedCall],
    "reference_topics": Annotated[list[str], Field(min_length=1), BeforeValidator(_split)],
}


class _Judge(InstructorBaseRagasLLM):
    """The run's judge, as a ragas LLM. Keep the class's name: it is in the hash of every metric that holds one."""

    is_async = True

    def generate(self, prompt: str, response_model: type[Reply]) -> Reply:
        return start_thread(lambda: asyncio.run(ask_for(response_model, prompt))).result()

    async def agenerate(self, prompt: str, response_model: type[Reply]) -> Reply:
        return await ask_for(response_model, prompt)


@cache
def ragas_llm() -> InstructorBaseRagasLLM:
    """The run's judge, for the `llm=` of a ragas metric. `--judge-model` chooses the model, on any provider."""
    return _Judge()


def from_ragas(thing: Any) -> Metric | None:
    """`thing` as a Metric, or None if it is not from ragas. A class is built with the run's judge."""
    if isinstance(thing, type) and issubclass(thing, SimpleBaseMetric | SingleTurnMetric | MultiTurnMetric):
        thing = _build(thing)
    if isinstance(thing, SingleTurnMetric | MultiTurnMetric):
        return _from_older_api(thing)
    if not isinstance(thing, SimpleBaseMetric):
        return None
    scale = _scale(thing.name, thing.allowed_values)
    # A decorated function is called directly: `ascore` hides its exceptions and builds a model per call.
    if function := getattr(thing, "_func", None):
        return from_function(function, thing.name, scale)
    if isinstance(thing, SimpleLLMMetric):
        llm, prompted = ragas_llm(), thing

        async def ask(**values: Any) -> Any:
            return await prompted.ascore(llm=llm, **values)

        parameters = [Parameter(name, AnyText) for name in dict.fromkeys(thing.get_variables())]
        return Metric(thing.name, ask, parameters, _hash(thing), scale, needs_judge=True)
    return _from_collection(thing, scale)


def _from_collection(metric: Any, scale: Scale) -> Metric:
    """Adapt a metric of `ragas.metrics.collections`."""
    _check_collection_metric(metric)
    # The annotations are read as they are written, since ragas does not import all the names in them.
    taken = inspect.signature(metric.ascore).parameters
    if "user_input" not in taken or "Message" not in str(taken["user_input"].annotation):
        return Metric(
            metric.name, metric.ascore, parameters_of(metric.ascore), _hash(metric), scale, _is_judged(metric)
        )
    parameters = [
        Parameter(name, _ANNOTATIONS.get(name, str), each.default)
        for name, each in taken.items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return _on_conversation(metric, metric.ascore, parameters, scale)


def _from_older_api(metric: Any) -> Metric:
    """Adapt a metric of `ragas.metrics`, which scores a sample object."""
    from ragas import MultiTurnSample, SingleTurnSample
    from ragas.metrics._answer_similarity import AnswerSimilarity

    metric = copy.copy(metric)
    if getattr(metric, "llm", False) is None:
        metric.llm = ragas_llm()
    _check_older_metric(metric)
    if _is_ragas_class(type(metric), "AnswerCorrectness") and metric.weights[1] and metric.answer_similarity is None:
        metric.answer_similarity = AnswerSimilarity(embeddings=metric.embeddings)  # ragas's evaluate() does this

    async def score_answer(**values: Any) -> Any:
        return await metric.single_turn_ascore(SingleTurnSample(**values))

    async def score_conversation(**values: Any) -> Any:
        return await metric.multi_turn_ascore(MultiTurnSample(**values))

    if "SINGLE_TURN" in metric.required_columns:
        parameters = _required(metric, "SINGLE_TURN")
        rules = {}
        if _is_ragas_class(type(metric), "InstanceRubrics"):  # it counts even the answer as optional
            parameters += _optional(metric, "SINGLE_TURN")
        elif not parameters:  # as with AspectCritic, whose judge would be shown nothing
            parameters = _optional(metric, "SINGLE_TURN")
            rules = {"what a ragas rubric sees": 2}
        is_judged = _is_judged(metric)
        return Metric(metric.name, score_answer, parameters, _hash(metric), Scale(), is_judged, helper_rules=rules)
    if "MULTI_TURN" in metric.required_columns:
        parameters = _required(metric, "MULTI_TURN") + _optional(metric, "MULTI_TURN")
        return _on_conversation(metric, score_conversation, parameters, Scale())
    raise UsageError(f"{type(metric).__name__} does not say what it reads. Set its `required_columns`.")


def _required(metric: Any, turns: str) -> list[Parameter]:
    return [Parameter(name, _ANNOTATIONS.get(name, str)) for name in sorted(metric.required_columns[turns])]


def _optional(metric: Any, turns: str) -> list[Parameter]:
    names = metric.get_required_columns(with_optional=True)[turns] - metric.required_columns[turns]
    return [Parameter(name, _ANNOTATIONS.get(name, str), None) for name in sorted(names)]


def _on_conversation(metric: Any, score: Callable[..., Any], parameters: list[Parameter], scale: Scale) -> Metric:
    """A metric whose `user_input` is the whole conversation."""
    function, rules = _on_transcript(score), {}
    if compare := _tool_call_score(metric):
        function, rules = compare, {"how tool calls are compared": 2}
    parameters = [_TRANSCRIPT, *(parameter for parameter in parameters if parameter.name != "user_input")]
    return Metric(metric.name, function, parameters, _hash(metric), scale, _is_judged(metric), helper_rules=rules)


def _tool_call_score(metric: Any) -> Callable[..., Awaitable[Any]] | None:
    """ToolCallAccuracy or ToolCallF1 on the equality of `match_tool_calls`. None if the user changed how it scores.

    ragas's own compare arguments as Python prints them, and overlook a further argument or a repeated call.
    """
    is_f1 = _is_ragas_class(type(metric), "ToolCallF1")
    if not is_f1 and not _is_ragas_class(type(metric), "ToolCallAccuracy"):
        return None
    for name in ("ascore", "_multi_turn_ascore", "_get_arg_score", "is_sequence_aligned", "_is_sequence_aligned"):
        if hasattr(metric, name) and not getattr(metric, name).__module__.startswith("ragas."):
            return None
    comparison = getattr(metric, "arg_comparison_metric", None)
    if comparison and not _is_ragas_class(type(comparison), "ExactMatch"):
        return None

    async def compare(transcript: Sequence[Message], reference_tool_calls: Sequence[ExpectedCall]) -> Any:
        made = [call for turn in transcript for call in turn.tool_calls]
        if is_f1:
            return tool_call_f1(made, reference_tool_calls)
        return tool_call_accuracy(made, reference_tool_calls, ordered=metric.strict_order)

    return compare


def _on_transcript(score: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """`score`, which takes ragas's messages as `user_input`, as a function that takes a `transcript`."""
    # ragas warns of every trial that made too few or too many calls, which its score already says.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"ragas\.metrics\..*tool_call_accuracy")

    async def score_transcript(transcript: Sequence[Message], **values: Any) -> Any:
        expected = values.get("reference_tool_calls")
        if expected:
            values["reference_tool_calls"] = [ToolCall(name=call.name, args=call.args) for call in expected]
        return await score(user_input=_ragas_messages(transcript), **values)

    return score_transcript


def _ragas_messages(transcript: Sequence[Message]) -> list[_RagasMessage]:
    """The turns as ragas's messages, which have no place for a system prompt, reasoning or files."""
    messages: list[_RagasMessage] = []
    for turn in transcript:
        if turn.role == "user":
            messages.append(HumanMessage(content=turn.text))
        elif turn.role == "tool":
            messages.append(ToolMessage(content=turn.text))
        elif turn.role == "assistant":
            calls = [ToolCall(name=call.name, args=call.arguments) for call in turn.tool_calls]
            messages.append(AIMessage(content=turn.text, tool_calls=calls or None))
    return messages


def _is_judged(metric: Any) -> bool:
    """Whether the metric calls the run's judge."""
    return getattr(metric, "llm", None) is ragas_llm()


def _scale(name: str, allowed: Any) -> Scale:
    """The scale that a ragas metric's `allowed_values` declare."""
    if isinstance(allowed, int):
        raise UsageError(f"'{name}' is a ranking metric, whose lists cannot be averaged. Return a number.")
    if isinstance(allowed, list) or all(isinstance(value, str) for value in allowed):
        return scale_of_choices(allowed)
    return Scale(low=allowed[0], high=allowed[-1], pass_fail=False)


def _hash(metric: Any) -> str:
    """A hash of the metric's class, settings, prompts and model. Stored runs depend on it."""
    plain = (str, int, float, list, tuple, dict)
    settings = {name: value for name, value in vars(metric).items() if isinstance(value, plain)}
    prompts = [getattr(value, "instruction", None) for value in vars(metric).values()]
    return fingerprint((type(metric), settings, prompts, getattr(getattr(metric, "llm", None), "model", None)))


def _is_ragas_class(kind: type, *names: str) -> bool:
    """Whether the class is one of ragas's with one of these names, in either API, or derives from one."""
    return any(base.__name__ in names and base.__module__.startswith("ragas.") for base in kind.__mro__)


def _build(kind: type) -> Any:
    """Make a metric of this class, with its default options and the run's judge."""
    name, parameters = kind.__name__, inspect.signature(kind).parameters
    _refuse_multimodal(kind)
    if _is_ragas_class(kind, "FaithfulnesswithHHEM"):
        raise UsageError(f"{name} downloads a model and runs its code. Use Faithfulness, or build {name}() yourself.")
    arguments = {"llm": ragas_llm()} if "llm" in parameters else {}
    missing = []
    for parameter in parameters.values():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not is_variadic and parameter.name not in arguments:
            missing.append(parameter.name)
    if "embeddings" in missing or (_is_ragas_class(kind, "AnswerCorrectness") and "embeddings" in parameters):
        raise _needs_embeddings(kind)
    if missing:
        how = _example_call(kind, *(f"{argument}=..." for argument in missing))
        raise UsageError(f"{name} needs more than a judge. Pass it as {how}.")
    try:
        return kind(**arguments)
    except ImportError as error:
        if _is_ragas_class(kind, "DataCompyScore") and issubclass(kind, SingleTurnMetric):
            raise UsageError(
                "The older DataCompyScore does not work with a recent datacompy. Import it from "
                f"ragas.metrics.collections, and run: uv add {_REQUIREMENTS['datacompy']}"
            ) from None
        raise _needs_package(kind, error) from None
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} cannot be built with its defaults ({error}). Build it yourself.") from None


def _check_collection_metric(metric: Any) -> None:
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
    if _is_ragas_class(kind, "AnswerRelevancy", "AnswerCorrectness") and _uses_embeddings(metric):
        _check_async_embeddings(metric)
    if _is_ragas_class(kind, *_IMPORT_AS_THEY_SCORE):
        _refuse_downloads(metric)
        _smoke_test(metric)


def _check_older_metric(metric: Any) -> None:
    """Refuse one of `ragas.metrics` that would fail on every answer."""
    kind = type(metric)
    _refuse_multimodal(kind)
    _refuse_downloads(metric)
    newer = f"Import {kind.__name__} from ragas.metrics.collections."
    if _is_ragas_class(kind, *_OLDER_THAT_ASK_FOR_PLAIN_TEXT) and metric.llm is ragas_llm():
        raise UsageError(f"The older {kind.__name__} cannot use the run's judge. {newer}")
    if not isinstance(metric, MetricWithEmbeddings) or not _uses_embeddings(metric):
        return
    if metric.embeddings is None:
        if _is_ragas_class(kind, "ResponseRelevancy", "SemanticSimilarity", "AnswerCorrectness"):
            raise _needs_embeddings(kind)
    elif _is_ragas_class(kind, "SemanticSimilarity", "AnswerCorrectness"):
        _check_async_embeddings(metric)
    elif _is_ragas_class(kind, "ResponseRelevancy") and not hasattr(metric.embeddings, "embed_query"):
        raise UsageError(
            f"The older {kind.__name__} takes only LangChain's embeddings. For these, import AnswerRelevancy from "
            "ragas.metrics.collections."
        )


def _uses_embeddings(metric: Any) -> bool:
    if _is_ragas_class(type(metric), "AnswerCorrectness"):
        return bool(metric.weights[1]) and getattr(metric, "answer_similarity", None) is None
    return True


def _check_async_embeddings(metric: Any) -> None:
    if getattr(metric.embeddings, "is_async", True) is False:
        raise UsageError(
            f"{type(metric).__name__} cannot use a synchronous client. Pass embeddings with an async one, as in "
            "ragas.embeddings.OpenAIEmbeddings(AsyncOpenAI())."
        )


def _refuse_multimodal(kind: type) -> None:
    for name, alternative in _TEXT_ONLY_ALTERNATIVES.items():
        if _is_ragas_class(kind, name):
            raise UsageError(
                f"{kind.__name__} is not supported: ragas would fetch any address that it finds among the contexts. "
                f"For text, use {alternative}. For images, write a metric that calls complete(..., files=[path])."
            )


def _refuse_downloads(metric: Any) -> None:
    if not _is_ragas_class(type(metric), "BleuScore"):
        return
    tokenizer = metric.kwargs.get("tokenize")
    if tokenizer in _DOWNLOADED_TOKENIZERS:
        raise UsageError(
            f"BleuScore would download the tokenizer '{tokenizer}' during the run. "
            'Pass kwargs={"tokenize": "intl"}, or "char" or "zh".'
        )


def _smoke_test(metric: Any) -> None:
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
        f"{kind.__name__} needs embeddings. Pass it as {_example_call(kind, 'embeddings=...')}, with "
        "ragas.embeddings.OpenAIEmbeddings(AsyncOpenAI()) or another of ragas's."
    )
    if _is_ragas_class(kind, "AnswerCorrectness"):
        message += " Or pass weights=[1.0, 0.0] in their place, to score the facts alone."
    return UsageError(message)


def _example_call(kind: type, *arguments: str) -> str:
    """How the user would write the metric with these arguments."""
    judge = ["llm=tastetest.ragas_llm()"] if "llm" in inspect.signature(kind).parameters else []
    return f"{kind.__name__}({', '.join([*judge, *arguments])})"
