"""`--set`, prompts in files, and `{placeholders}`."""

import json
from pathlib import Path
from typing import Literal

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import column, questions, record_of, rows_of, same, write_rows

from tastetest import Eval, UsageError, complete, judge
from tastetest.running.variants import fill


async def ask(question: str, model: str) -> str:
    return (await complete(question, model=model, temperature=1)).text


def search(question: str, top_k: int = 3, mode: Literal["fast", "exact"] = "fast", rerank=False) -> str:
    return json.dumps([top_k, mode, rerank])


def depth(prediction: str, top_k: int) -> float:
    assert json.loads(prediction)[0] == top_k
    return top_k


async def prompted(model: str, prompt: str) -> str:
    return (await complete(prompt, model=model)).text


def test_settings_join_the_matrix_and_reach_names_columns_and_records(cli):
    spec = Eval("s", questions(3), search, [depth])
    ran = cli("--set", "top_k=2", "--set", "rerank=true", "--set", "top_k=5", "--name", "x", on=spec)
    assert ran.code == 0
    first, second = sorted(path.stem for path in Path("experiments").glob("*.csv"))
    assert "top_k" in second
    assert column(first, "response") == ['[2, "fast", true]'] * 3
    assert column(second, "top_k") == column(second, "depth") == ["5"] * 3
    assert record_of(second)["variant"] == {"top_k": 5, "rerank": True}
    assert "top_k=5" in ran.out

    assert cli("score", second, "--name", "again", on=spec).code == 0
    assert rows_of("again") == rows_of(second)
    for path in Path("experiments").glob("*.json"):
        path.unlink()
    assert cli("compare", first, second, "--json").json["comparisons"]
    assert cli("score", second, "--name", "bare", on=spec).code == 0
    assert column("bare", "top_k") == column("bare", "depth") == ["5"] * 3


def test_a_metric_gets_the_tasks_default_for_a_setting_left_alone():
    spec = Eval("s", questions(1), search, [depth])
    assert list(spec.run()["depth"]) == [3]
    assert list(spec.run(settings={"top_k": [1, 4]})["top_k"]) == [1, 4]


def test_call_settings_reach_the_tested_model_and_not_the_judge(provider):
    provider.respond = lambda call: '{"reason": "r", "score": 5}' if call.system else "yes"
    spec = Eval("s", questions(2), ask, [judge("good", "Is it good?")])
    spec.run("gpt-4o", settings={"temperature": ["0", 0.5], "max_tokens": "50"}, judge_model="gpt-4o")
    judged = [call.body for call in provider.calls if call.system]
    tested = [call.body for call in provider.calls if not call.system]
    assert sorted(body["temperature"] for body in tested) == [0, 0, 0.5, 0.5]
    assert {body["max_completion_tokens"] for body in tested} == {50}
    assert len(judged) == 4
    assert not any("temperature" in body for body in judged)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"topk": 2}, "would change nothing.*top_k"),
        ({"top_k": "many"}, "does not fit"),
        ({"top_k": ["2", 2]}, "twice"),
        ({"top_k": []}, "no value"),
        ({"top_k": None}, "does not allow None"),
        ({"mode": "slow"}, "'fast' or 'exact'"),
        ({"model": "m"}, "Use --model"),
        ({"question": "q"}, "replace a column"),
        ({"max_tokens": 0}, "out of range"),
        ({"temperature": -1}, "out of range"),
        ({"rerank": object()}, "cannot be saved"),
        ({"top_k": range(201)}, "limit of 200"),
        ({"effort": "low"}, "made no visible model call"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(settings, words):
    with pytest.raises(UsageError, match=words):
        Eval("s", questions(2), search, [same]).run(settings=settings)


def test_a_key_is_never_a_setting(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-proj-" + "a1B2" * 12)
    with pytest.raises(UsageError, match="holds a key"):
        Eval("s", questions(2), search, [same]).run(settings={"rerank": key})


def test_a_call_setting_that_misses_an_own_client_is_refused_before_any_call(provider):
    def own(question: str, model: str) -> str:
        reply = openai.OpenAI().chat.completions.create(model=model, messages=[{"role": "user", "content": question}])
        return reply.choices[0].message.content

    with pytest.raises(UsageError, match="a client of its own"):
        Eval("s", questions(5), own, [same]).run("gpt-4o", settings={"effort": ["low", "high"]})
    assert not provider.calls


def test_a_prompt_file_is_filled_from_the_case_and_the_settings(cli, provider):
    write_rows("cases.csv", [{"Customer Name": "{tone} Ltd", "expected": "1"}])
    Path("short.md").write_text('Be {tone} to {customer_name}. {{tone}} {other} {"a": 1}', encoding="utf-8-sig")
    spec = Eval("s", Path("cases.csv").absolute(), prompted, [same])
    assert cli("--model", "gpt-4o", "--prompt", "short.md", "--set", "tone=kind", "--name", "x", on=spec).code == 0
    assert [call.text for call in provider.calls] == ['Be kind to {tone} Ltd. {{tone}} {other} {"a": 1}']
    assert column("x", "prompt") == ["short"]


def test_a_column_that_the_task_takes_is_left_to_it(provider, caplog):
    async def formats(question: str, model: str, prompt: str) -> str:
        return (await complete(prompt.format(question=question.upper()), model=model)).text

    async def forgets(question: str, model: str, prompt: str) -> str:
        return (await complete(question, system=prompt, model=model)).text

    rows, prompts = [{"question": "{a}", "expected": "1"}], {"p": "Q: {question}"}
    Eval("s", rows, formats, [same], prompts=prompts).run("gpt-4o")
    assert provider.calls[0].text == "Q: {A}"
    assert "unfilled" not in caplog.text
    Eval("s", rows, forgets, [same], prompts=prompts).run("gpt-4o")
    assert "{question} unfilled" in caplog.text


def test_a_prompt_may_not_give_the_answer_away(provider):
    with pytest.raises(UsageError, match="column that same grades by"):
        Eval("s", questions(2), prompted, [same], prompts={"p": "{question} Reply as {expected}"}).run("gpt-4o")
    assert not provider.calls


def test_the_judge_sees_the_columns_of_the_prompt(provider):
    provider.respond = lambda call: '{"reason": "r", "score": 5}'
    spec = Eval("s", [{"topic_name": "otters"}], prompted, [judge("good", "Good?")], prompts={"p": "On {topic_name}"})
    spec.run("gpt-4o", judge_model="gpt-4o")
    assert "otters" in provider.calls[1].text


def test_prompt_files_of_one_name_stay_apart(provider):
    for folder in ("a", "b"):
        Path(folder).mkdir()
        Path(folder, "p.txt").write_text(folder)
    frame = Eval("s", questions(1), prompted, [same]).run("gpt-4o", [Path("a/p.txt"), "b/p.txt"])
    assert list(frame["prompt"]) == ["a/p.txt", "b/p.txt"]
    with pytest.raises(UsageError, match="path of a text file"):
        Eval("s", questions(1), prompted, [same]).run("gpt-4o", "missing.txt")


@given(st.text(alphabet="{}ab \n"), st.text())
def test_a_value_is_put_in_as_it_is_and_other_braces_stay(text, value):
    assert fill(text, {"c": value}) == text
    assert fill("{c} " + text, {"c": value}) == f"{value} {text}"


def test_settings_that_make_one_file_name_get_a_file_each():
    def shift(question: str, by: int, note: str) -> int:
        return by

    frame = Eval("s", questions(1), shift, [same]).run(settings={"by": [-1, 1], "note": "../" + "x" * 300})
    assert [column(path, "response") for path in frame.attrs["paths"]] == [["-1"], ["1"]]


@pytest.mark.parametrize(
    "own_fill",
    [
        lambda prompt: prompt.format(context="found"),
        lambda prompt: (" " + prompt + "!").strip().lstrip().rstrip().replace("!", "").format(context="found"),
        lambda prompt: prompt.format_map({"context": "found"}),
        lambda prompt: prompt.replace("{context}", "found"),
    ],
)
def test_a_task_that_fills_a_placeholder_wins_over_the_column(own_fill):
    rows = [{"context": "gold", "form": '{"a": 1}', "expected": 'found {"a": 1}'}]
    frame = Eval("s", rows, lambda prompt: own_fill(prompt), [same], prompts={"p": "{context} {form}"}).run()
    assert list(frame["same"]) == [1]


def test_a_temperature_that_the_task_passes_on_is_refused_where_the_model_takes_none(provider):
    async def warm(question: str, model: str, temperature: float = 0) -> str:
        return (await complete(question, model=model, temperature=temperature)).text

    with pytest.raises(UsageError, match="temperature"):
        Eval("s", questions(2), warm, [same]).run("claude-sonnet-5-5", settings={"temperature": [0, 1]})
    assert not provider.calls


def test_a_call_setting_may_not_miss_a_later_call_of_an_own_client(provider):
    async def both(question: str, model: str) -> str:
        await complete(question, model=model)
        return (await openai.AsyncOpenAI().responses.create(model=model, input=question)).output_text

    with pytest.raises(UsageError, match="a client of its own"):
        Eval("s", questions(1), both, [same]).run("gpt-4o", settings={"temperature": 0})


def test_each_trial_gets_a_list_of_its_own():
    def grow(question: str, history: list[str]) -> int:
        history.append(question)
        return len(history)

    frame = Eval("s", questions(3), grow, [same]).run(settings={"history": [["hi"]]})
    assert set(zip(frame["response"], frame["history"], strict=True)) == {("2", '["hi"]')}


def test_two_settings_in_one_file_never_pass_for_repeats(cli):
    def say(question: str, mode: str) -> str:
        return "0"

    frame = Eval("s", questions(9), say, [same]).run(settings={"mode": ["a", "A"]}, name="x")
    frame.to_csv("both.csv", index=False)
    ran = cli("compare", "both.csv", "--floor", "0.1")
    assert ran.code == 2
    assert "mode" in ran.err
