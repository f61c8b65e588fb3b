"""What `improve` takes for a draft, and for a better one."""

import json
from pathlib import Path

import pytest
from support.helpers import record_of
from support.helpers import rows_of as rows_of_file
from support.improving import FLAGS, STRONG, answer, serve, spec, writer_calls
from support.provider import Reply


def test_the_search_lowers_a_metric_for_which_lower_is_better(cli, provider):
    def mistaken(prediction: str, expected: str) -> bool:
        return prediction != expected

    serve(provider, gain=0.5)
    chosen = spec(60, metrics=[mistaken])
    chosen.better = {"mistaken": "lower"}
    result = cli(*FLAGS, "--json", on=chosen).json
    assert result["verdict"] == "better"
    assert result["difference"] < 0


async def strict(question: str, model: str, prompt: str) -> str:
    if (reply := await answer(question, model, prompt)) != "yes":
        raise ValueError(f"cannot read {reply}")
    return reply


def test_a_draft_whose_replies_no_longer_crash_the_task_is_better(cli, provider):
    serve(provider, gain=0.4)
    ran = cli(*FLAGS, "--json", on=spec(task=strict))
    assert (ran.code, ran.json["verdict"]) == (0, "better")
    crashed = [row for row in rows_of_file(ran.json["files"][0]) if "cannot read" in row["error"]]
    assert crashed
    assert {float(row["same"]) for row in crashed} == {0}
    assert cli("compare", *ran.json["files"], "--json").json["comparisons"][0]["interval"] == ran.json["interval"]


def test_a_score_with_no_range_can_always_be_beaten(cli, provider):
    def points(prompt: str) -> float:
        return 9.0 if "Think twice" in prompt else 4.0

    serve(provider)
    ran = cli(*FLAGS, on=spec(60, metrics=[points]))
    assert "on the open cases: points 4 (" in ran.err
    assert "is better on the sealed cases" in ran.out


def test_a_prompt_that_passes_every_case_is_left_alone(cli, provider):
    provider.respond = lambda call: "yes"
    ran = cli(*FLAGS, on=spec(60, metrics=[lambda prediction: prediction == "yes"]))
    assert "The search ended because no open case failed." in ran.out
    assert not writer_calls(provider)


@pytest.mark.parametrize(
    "reply",
    [
        "Here you go:\n<new_prompt>\n{}\n</new_prompt>\nWhat changed:\n```\nthe format\n```",
        "<think>It goes in <new_prompt> tags.</think><new_prompt>{}</new_prompt>",
        "```\nAnswer.\n```\nWhat changed:\n```\nthe verb\n```",
        "Sure! Here is a better prompt: Answer. Let me know if you want changes.",
        "<new_prompt>Answer, and",
        "<new_prompt>{}</new_prompt> I used the <new_prompt>your prompt</new_prompt> format.",
        "<think>Draft: <new_prompt>Answer in haste.</new_prompt> No.</think>I cannot improve it.",
        "**New prompt:** <new_prompt>{}</new_prompt>\nI used the format: <new_prompt>...</new_prompt>",
        f"<new_prompt>{'Answer well. ' * 50}</new_prompt> Final: <new_prompt>{{}}</new_prompt>",
        "<think>Try <new_prompt>Answer.</new_prompt> No.</think>Be brief.",
        "<new_prompt>{}</new_prompt> I put it between <new_prompt> and </new_prompt>.",
        "<new_prompt><prompt>\n{}\n</prompt></new_prompt>",
    ],
)
def test_a_draft_keeps_its_own_fences_and_nothing_around_it(cli, provider, reply):
    draft = f"{STRONG} Use <thinking>x</thinking>, and \\boxed{{y}}.\n```json\n[1]\n```"
    serve(provider, [Reply(reply.replace("{}", draft)), Reply(f"<new_prompt>{draft}</new_prompt>")])
    cli(*FLAGS, "--name", "tuned.v2", on=spec(60))
    assert Path("prompts/tuned.v2.md").read_text() == draft
    cli("--model", "gpt-4o-mini", "--prompt", "tuned.v2", "--limit", 1, "--name", "again", on=spec(60))
    assert record_of("again")["prompt"] == "tuned.v2"


@pytest.mark.parametrize("before", ["Here it is:\n", "<think>It needs a format.</think>\n"])
def test_a_draft_keeps_its_own_reasoning_tags_after_the_writers_remarks(cli, provider, before):
    draft = f"{STRONG} Reply like this:\n<thinking>\nyour steps\n</thinking>\nyour answer"
    serve(provider, [Reply(f"{before}<new_prompt>\n{draft}\n</new_prompt>")])
    cli(*FLAGS, "--name", "tuned", on=spec(60))
    assert Path("prompts/tuned.md").read_text() == draft


def test_the_help_offers_only_what_improve_takes(cli, capsys):
    with pytest.raises(SystemExit):
        cli("improve", "--help", on=spec(60))
    text = " ".join(capsys.readouterr().out.split())
    assert "the prompt to improve" in text
    assert not any(flag in text for flag in ("--sample", "--race", "default: the first (repeatable)"))


def test_a_prompt_that_is_a_list_is_improved_as_json(cli, provider):
    async def task(question: str, model: str, prompt: list) -> str:
        return await answer(question, model, prompt[0]["content"])

    better = [{"role": "system", "content": "Think twice."}]
    serve(provider, ["Think twice.", '{"content": "Think twice."}', json.dumps(better)], gain=0.5)
    chosen = spec(60, task=task)
    chosen.prompts = {"weak": [{"role": "system", "content": "Answer."}]}
    result = cli(*FLAGS, "--name", "tuned", "--json", on=chosen).json
    assert result["verdict"] == "better"
    assert result["refused"]["it is not a JSON list, as the prompt was"] >= 2
    assert json.loads(Path("prompts/tuned.json").read_text()) == better
    assert cli("--model", "gpt-4o-mini", "--prompt", "tuned", "--limit", 1, on=chosen).code == 0
    assert provider.calls[-1].system == "Think twice."
