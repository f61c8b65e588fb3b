"""The whole path: a log is imported, labelled and explained, a judge is tuned on it, and that judge gates a new log."""

import json
from pathlib import Path

from support.improving import WRITER
from support.logs import turn, write_lines

from tastetest import Eval, judge
from tastetest.store.labels import Labels
from tastetest.store.runs import load
from tastetest.store.tuning import tuned_rows

JUDGE = ("--judge-model", "gpt-4o-mini")


def respond(call):
    """The judge minds rudeness only once its rubric says so."""
    if call.body["model"] == WRITER:
        return "<new_prompt>Is it polite? Fail rudeness.</new_prompt>"
    if "kinds" in call.schema["properties"]:
        return json.dumps({"kinds": [{"name": "rude", "description": "It sends the customer away."}]})
    if "which kind of failure" in call.system:
        return json.dumps({"reason": "So.", "verdict": "rude"})
    fails = "Fail rudeness" in call.system and "Go away" in call.text
    return json.dumps({"reason": "So.", "verdict": "fail" if fails else "pass"})


def test_from_a_log_to_a_gate_on_a_tuned_judge(cli, provider):
    provider.respond = respond
    old, tuned = (
        Eval("logs", metrics=[judge("polite", rubric, labels=["pass", "fail"])], home=Path.cwd())
        for rubric in ("Is it polite?", "Is it polite? Fail rudeness.")
    )
    for name, rude_every in (("before", 3), ("after", 1)):
        chats = []
        for n in range(70):
            earlier = [turn("user", f"Cancel order {n}."), turn("assistant", "Are you sure?"), turn("user", "Yes")]
            chats.append({"messages": [*earlier, turn("assistant", "Done." if n % rude_every else "Go away.")]})
        assert cli("import", write_lines(chats, f"{name}.jsonl"), "--name", name, on=old).code == 0
    run = load(Path("experiments/before.csv"))
    Labels(run).adopt({row: {"label": "pass" if row % 3 else "fail", "drawn": True} for row in range(70)})

    kinds = cli("explain", "before", *JUDGE, "--json", on=old).json["kinds"]
    assert (kinds[0]["name"], kinds[0]["count"]) == ("rude", 24)
    tuning = ("improve", "--rubric", "polite", "--labels", "before", "--writer-model", WRITER, "--json")
    result = cli(*tuning, *JUDGE, on=old).json
    assert result["verdict"] == "better"

    for name in ("before", "after"):
        assert cli("score", f"experiments/{name}.csv", *JUDGE, "--name", f"{name}-scored", on=tuned).code == 0
    aligned = cli("align", "before-scored", "--judge", "polite", "--json", on=tuned).json
    assert (aligned["n"], aligned["tuned_on"]) == (result["n"], 70 - result["n"])
    assert cli("score", "before.jsonl", *JUDGE, "--name", "not-imported", on=tuned).code == 0
    assert len(tuned_rows(load(Path("experiments/not-imported.csv")))) == aligned["tuned_on"]
    assert cli("compare", "before-scored", "after-scored", "--gate", on=tuned).code == 1
