"""The settings of `complete()`, and what becomes of a request that a provider does not take as it is."""

import asyncio
from typing import Any

import pytest
from pydantic import BaseModel, RootModel, create_model
from support.helpers import ask, column, number_in, questions, same
from support.provider import Fault, Reply

from tastetest import Eval, complete
from tastetest.client.routing import route
from tastetest.core.errors import RowError, UsageError
from tastetest.gateway.call_store import CallStore
from tastetest.gateway.gateway import Gateway, Limits
from tastetest.gateway.scope import Scope, current_scope
from tastetest.protocols.question import json_type

MODELS = ["gpt-4o", "gpt-6-luna", "claude-sonnet-5-5"]
every_protocol = pytest.mark.parametrize("model", MODELS)


class Answer(BaseModel):
    properties: list[str]


class Verdict(BaseModel):
    good: bool


def look():
    """A tool, with which gpt-6 is asked in Responses."""


def in_scope(*calls, **fields):
    """Make each call in turn, in one scope, and return that. A call that fails is in its `calls`."""

    async def run():
        scope = Scope(Gateway(asyncio.get_running_loop(), Limits(), CallStore()), **fields)
        current_scope.set(scope)
        try:
            for options in calls:
                try:
                    await complete("Hi", **options)
                except RowError:
                    continue
        finally:
            await scope.gateway.close()
        return scope

    return asyncio.run(run())


def test_effort_and_extra_on_every_protocol(provider):
    options = {"effort": "low", "schema": Answer, "tools": [look]}
    extras = {"seed": 1}, {"reasoning": {"summary": "auto"}}, {"top_k": 5}
    in_scope(*(options | {"model": model, "extra": extra} for model, extra in zip(MODELS, extras, strict=True)))
    chat, responses, messages = (call.body for call in provider.calls)
    assert (chat["reasoning_effort"], chat["seed"]) == ("low", 1)
    assert responses["reasoning"] == {"effort": "low", "summary": "auto"}
    assert (messages["output_config"]["effort"], messages["top_k"]) == ("low", 5)
    assert all(call.schema for call in provider.calls)


def test_a_runs_settings_reach_only_the_tasks_calls_to_the_tested_model(provider):
    run = {"model": "gpt-4o", "settings": {"effort": "high", "temperature": 0}}
    in_scope({"effort": "low"}, {"model": "openai/gpt-4o"}, **run)
    in_scope({"model": "gpt-4.1"}, **run)
    in_scope({}, metric="judge", **run)
    sent = [(call.body.get("reasoning_effort"), call.body.get("temperature")) for call in provider.calls]
    assert sent == [("high", 0)] * 2 + [(None, None)] * 2
    with pytest.raises(UsageError, match="would override"):
        in_scope({"extra": {"temperature": 1}}, **run)


@every_protocol
def test_a_rejected_effort_stops_the_run_in_the_providers_words(model, cli, provider):
    async def task(question):
        return (await complete(question, effort="xhigh", schema=Answer, tools=[look])).text

    provider.respond = lambda _: Fault(400, "This model does not support effort level 'xhigh'. Supported levels: low")
    ran = cli("--model", model, on=Eval("e", questions(3), task, [same]))
    assert ran.code == 2
    assert "Supported levels: low" in ran.err


def test_a_404_that_names_responses_is_followed_and_its_replies_are_replayed(cli, provider):
    moved = Fault(404, "This model is only supported in v1/responses and not in v1/chat/completions.")
    provider.respond = lambda call: moved if call.protocol == "chat" else "yes"
    broken = [True]

    async def task(question):
        answer = await ask(question)
        assert not broken
        return answer

    command, on = ("--model", "gpt-5.5-pro", "--concurrency", 1), Eval("e", questions(3), task, [same])
    assert cli(*command, on=on).code != 0
    broken.clear()
    assert cli(*command, "--resume", on=on).code == 0
    assert [call.protocol for call in provider.calls] == ["chat", *["responses"] * 3]


@every_protocol
def test_a_refused_schema_is_given_up_alone_and_that_is_recorded(model, provider):
    refusal = Fault(400, "Invalid schema for response_format 'Answer'")
    provider.respond = lambda call: refusal if call.schema and "properties" in call.schema["required"] else "{}"
    scope = in_scope(*({"schema": schema, "tools": [look]} for schema in (Answer, Verdict, Answer)), model=model)
    assert [bool(call.schema) for call in provider.calls] == [True, False, True, False]
    assert "fits this schema" in provider.calls[1].system
    given_up = ("with the schema Answer in the prompt, not enforced",)
    assert [call.adjustments for call in scope.calls] == [given_up, (), given_up]


@every_protocol
@pytest.mark.parametrize(
    "said", ["could not parse the JSON body", "Invalid schema for function 'f'", "no grammar talk"]
)
def test_a_400_that_the_schema_did_not_cause_leaves_it_in_force(said, model, provider):
    provider.respond = lambda call: Fault(400, said) if call.system.startswith("bad") else "{}"
    options = {"schema": Answer, "tools": [look]}
    scope = in_scope(options | {"system": "bad"}, options, model=model)
    assert said in scope.calls[0].error
    assert provider.calls[-1].schema


@every_protocol
@pytest.mark.parametrize("kind", [dict, dict[str, int], Any, list[Any], create_model("Inner", x=dict | None)])
def test_a_schema_with_an_open_field_goes_into_the_prompt(kind, model, provider):
    scope = in_scope({"schema": create_model("Open", field=kind), "tools": [look]}, model=model)
    [call] = provider.calls
    assert not call.schema
    assert '"field"' in call.system
    assert scope.calls[0].adjustments


@pytest.mark.parametrize("model", ["claude-sonnet-5-5", "claude-opus-4-7"])
def test_claude_runs_without_a_temperature_unless_that_is_the_setting(model, provider):
    refusal = Fault(400, "`temperature` is deprecated for this model.")
    provider.respond = lambda call: refusal if "temperature" in call.body else "yes"
    [call] = in_scope({"temperature": 0}, model=model).calls
    assert (call.reply.text, call.adjustments) == ("yes", ("without temperature",))
    with pytest.raises(UsageError, match="takes no temperature"):
        in_scope({}, model=model, settings={"temperature": 0})


def test_a_prompt_that_ollama_cut_is_an_error_and_is_asked_again_later(cli, provider, monkeypatch):
    async def task(question):
        return await ask("some longer words " * (1200 if question.endswith("0") else 600) + question)

    def respond(call):
        return Reply("yes", usage={"prompt_tokens": min(len(call.text) // 4, context), "completion_tokens": 1})

    monkeypatch.setenv("OLLAMA_BASE_URL", f"{provider.url}/v1")
    provider.respond, context = respond, 4096
    long = Eval("e", questions(2), task, [same])
    assert cli("--model", "ollama/llama3", "--name", "cut", on=long).code == 3
    assert column("cut", "same") == ["", "1"]
    assert "OLLAMA_CONTEXT_LENGTH" in column("cut", "error")[0]
    context = 32768
    assert cli("--model", "ollama/llama3", "--name", "cut", "--resume", on=long).code == 0
    assert sorted(map(number_in, provider.calls)) == [0, 0, 1]


@pytest.mark.parametrize("tools", [None, [look]])
@pytest.mark.parametrize(
    "said",
    [
        "Unsupported value: 'temperature' does not support 0 with this model. Only the default (1) value is supported.",
        "Unsupported parameter: 'temperature' is not supported with this model.",
        "'temperature' is not supported unless reasoning_effort is 'none'.",
    ],
)
def test_gpt_runs_without_a_temperature_only_where_it_takes_none(said, tools, provider):
    def respond(call):
        reasons = call.body.get("reasoning_effort") != "none"
        return Fault(400, said, "unsupported_value") if reasons and call.body.get("temperature", 1) != 1 else "yes"

    provider.respond = respond
    cold = {"temperature": 0, "effort": "low", "tools": tools}
    scope = in_scope(cold, cold, cold | {"effort": "none"}, cold | {"temperature": 1}, model="gpt-6-luna")
    assert provider.calls[0].protocol == ("responses" if tools else "chat")
    assert [call.body.get("temperature") for call in provider.calls] == [0, None, None, 0, 1]
    assert [call.adjustments for call in scope.calls] == [("without temperature",)] * 2 + [()] * 2
    with pytest.raises(UsageError, match="takes no temperature"):
        in_scope({"tools": tools}, model="gpt-6-luna", settings={"temperature": 0})


@pytest.mark.parametrize(
    "said",
    [
        "input length and `max_tokens` exceed context limit: 190000 + 16000 > 200000",
        "'max_tokens' is too large: 16000. This model's maximum context length is 20000 tokens, and you sent 5000",
    ],
)
def test_a_long_input_fails_alone_and_the_others_keep_their_cap(said, provider):
    provider.respond = lambda call: Fault(400, said) if call.system and call.body["max_tokens"] > 4096 else "yes"
    long, short = in_scope({"system": "long"}, {}, model="claude-sonnet-5-5").calls
    assert said in long.error
    assert (short.reply.text, short.adjustments) == ("yes", ())
    assert [call.body["max_tokens"] for call in provider.calls] == [16_000] * 2


@pytest.mark.parametrize(
    "said",
    [
        "max_tokens: 16000 > 8192, which is the maximum allowed number of output tokens for claude-old",
        "'max_tokens' is too large: 16000. This model's maximum context length is 8192 tokens, and your input has 9",
    ],
)
def test_a_model_that_never_takes_the_default_cap_gets_a_lower_one(said, provider):
    provider.respond = lambda call: Fault(400, said) if call.body["max_tokens"] > 8192 else "yes"
    scope = in_scope({}, {}, model="claude-old")
    assert [call.body["max_tokens"] for call in provider.calls] == [16_000, 4096, 4096]
    assert all(call.adjustments == ("with a lower cap on output tokens",) for call in scope.calls)


def test_the_highest_effort_goes_to_responses_for_openais_own_models(provider):
    asked = [("gpt-6-luna", "max"), ("gpt-6-luna", "high"), ("deepseek-v4", "max")]
    in_scope(*({"model": model, "effort": effort} for model, effort in asked))
    assert [call.protocol for call in provider.calls] == ["responses", "chat", "chat"]
    assert provider.calls[0].body["reasoning"] == {"effort": "max"}


@pytest.mark.parametrize(
    "path",
    [
        "",
        "/openai",
        "/openai/",
        "/openai/v1/",
        "/openai/v1/chat/completions",
        "/openai/responses?api-version=2025-04-01-preview",
        "/openai/deployments/prod/chat/completions?api-version=2025-01-01-preview",
    ],
)
def test_any_form_of_an_azure_endpoint_reaches_its_api(path, provider, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", provider.url + path)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "its-own-key")
    assert route("azure/prod").url == f"{provider.url}/openai/v1/"
    in_scope({}, model="azure/prod")
    assert [call.body["model"] for call in provider.calls] == ["prod"]


@every_protocol
def test_a_refused_schema_for_a_list_falls_back_to_the_prompt_alone(model, provider):
    provider.respond = lambda call: Fault(400, "Invalid schema: the root must be an object") if call.schema else "[]"
    in_scope({"schema": RootModel[list[str]], "tools": [look]}, model=model)
    _, retry = provider.calls
    assert not retry.body.keys() & {"response_format", "text", "output_config"}
    assert "one JSON array" in retry.system


class Tree(BaseModel):
    branches: list["Tree"]


@pytest.mark.parametrize(
    ("root", "expected"),
    [(Tree, "object"), (Answer | Verdict, "object"), (list[Tree], "array"), (int, "integer"), (Tree | None, "value")],
)
def test_the_json_type_of_a_schema(root, expected):
    assert json_type(RootModel[root]) == expected
