"""Whose calls count, a key in a tool's result, missing repeats, a cancelled batch, and tools on a base model."""

import asyncio
import json
from pathlib import Path

import pytest
from support.helpers import ask, column, number_in, questions, rows_of, same, write_rows
from support.provider import KEY, Fault, Reply

from tastetest import Eval, ToolCall, classification, complete
from tastetest.client.routing import TINY_MODEL
from tastetest.core.errors import UsageError


def look_up() -> str:
    """Read the configuration."""
    return f"key={KEY}"


def calls_the_tool_once(call):
    return Reply(tool_calls=[("look_up", {})]) if call.text.startswith("question") else "yes"


def test_another_models_tool_calls_are_not_credited_to_the_model_under_test(provider, cli):
    async def routed(question: str, model: str) -> str:
        await complete(question, model="gpt-4o-mini", tools=[look_up])
        return (await complete("Answer.", model=model)).text

    def used_a_tool(tool_calls: list[ToolCall]) -> bool:
        return bool(tool_calls)

    provider.respond = calls_the_tool_once
    spec = Eval("a", questions(1), routed, [used_a_tool])
    assert cli("--model", "gpt-4o", "--name", "x", on=spec).code == 0
    assert cli("score", "x", "--name", "y", on=spec).code == 0
    assert column("x", "used_a_tool") == column("y", "used_a_tool") == ["0"]


def test_a_key_in_a_tools_result_is_not_sent_to_the_model(provider, cli):
    async def agent(question: str, model: str) -> str:
        return (await complete(question, model=model, tools=[look_up])).text

    provider.respond = calls_the_tool_once
    assert cli("--model", "gpt-4o", on=Eval("a", questions(1), agent, [same])).code == 0
    assert provider.calls[-1].text.startswith("key=")
    assert KEY.encode() not in provider.calls[-1].raw


def without_repeat(name, question, repeat):
    """A copy of the run that lacks one trial."""
    kept = [row for row in rows_of(name) if (row["question"], row["repeat"]) != (question, str(repeat))]
    return write_rows("short.csv", kept)


def test_a_missing_repeat_is_no_pass_and_is_not_flaky(provider, cli):
    provider.respond = lambda call: "yes"
    cli("--model", "gpt-4o", "--repeats", 2, "--name", "x", on=Eval("a", questions(2), ask, [same]))
    found = cli("compare", "x", without_repeat("x", "question 0", 2), "--json").json["comparisons"][0]["pass_k"]
    assert [(side["rate"], side["flaky"]) for side in found.values()] == [(1, []), (0.5, [])]


def test_a_case_weighs_the_same_in_macro_f1_however_many_repeats_it_has(provider, cli):
    provider.respond = lambda call: "ham" if number_in(call) else "spam"
    cases = [{"question": f"question {n}", "label": label} for n, label in enumerate(["spam", "spam", "ham"])]
    cli("--model", "gpt-4o", "--repeats", 2, "--name", "x", on=Eval("a", cases, ask, [classification("label")]))
    short = without_repeat("x", "question 1", 2)
    (found,) = cli("compare", "x", short, "--metric", "macro_f1", "--json").json["comparisons"]
    assert (found["base_mean"], found["candidate_mean"]) == pytest.approx((2 / 3, 2 / 3))


def test_another_models_time_is_no_part_of_the_latency(provider):
    async def routed(question: str, model: str) -> str:
        await complete(question, model="gpt-4o-mini")
        return str((await complete("Answer.", model=model)).latency_s)

    provider.respond = lambda call: Reply("yes", delay=0.1)
    frame = Eval("a", questions(1), routed, [same]).run("gpt-4o")
    assert frame["latency_s"][0] == pytest.approx(float(frame["response"][0]), abs=1e-3)


def test_cancelling_one_of_the_smaller_batches_keeps_the_rest_from_being_sent(provider, cli):
    provider.most_queued, provider.batch_status, provider.respond = 2, "cancelled", lambda call: None
    ran = cli("--model", "gpt-4o", "--batch", on=Eval("a", questions(4), ask, [same]))
    assert [batch["size"] for batch in provider.batches.values()] == [4, 2]
    assert (ran.code, "was cancelled" in ran.err) == (3, True)


def test_a_local_model_with_no_chat_template_refuses_tools(tmp_path):
    pytest.importorskip("mistralrs")
    from huggingface_hub import try_to_load_from_cache

    weights = try_to_load_from_cache(TINY_MODEL.removeprefix("local/"), "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip("the default local model has not been downloaded")
    base = tmp_path / "base"
    base.mkdir()
    for file in Path(weights).parent.iterdir():
        if file.name == "tokenizer_config.json":
            settings = json.loads(file.read_bytes())
            del settings["chat_template"]
            (base / file.name).write_text(json.dumps(settings))
        else:
            (base / file.name).symlink_to(file)
    with pytest.raises(UsageError, match="has no chat template"):
        asyncio.run(complete("Hello", model="local/base", tools=[look_up]))


def test_a_failed_smaller_batch_does_not_lose_those_before_it(provider, cli):
    def respond(call):
        if len(provider.calls) == 4:  # the first of the smaller batches is in, and the next is turned away
            provider.before_submit = Fault(500)
        return "0"

    provider.most_queued, provider.respond = 4, respond
    ran = cli("--model", "gpt-4o", "--batch", on=Eval("a", questions(8), ask, [same]))
    assert (ran.code, len(provider.calls), provider.before_submit) == (0, 8, None)
