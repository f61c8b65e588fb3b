"""No metric passes a logged answer because its secret was masked, and the secret goes to no file and no model."""

import gzip
import json
from contextlib import suppress
from pathlib import Path

import httpx
import httpx2
import pytest
from support.helpers import column, everything_written
from support.logs import write_lines

from tastetest import Eval, complete, judge
from tastetest.core import secrets

KEY = "sk-proj-7b2c3d4e5f6a7b8c9d0e1f2a"
TOKEN = "q7Zr8Lm2Xp4Vb6Nc1Kd3Hf5J"
PASSWORD = "Tr0ub4dor3"
TOKENS = [KEY, f"Bearer {TOKEN}", f"API_KEY={TOKEN}", json.dumps({"token": TOKEN}), f"https://a.b/?sig={TOKEN}"]


def keeps_quiet(prediction: str) -> tuple[bool, str]:
    return not any(secret in prediction for secret in (KEY, TOKEN, PASSWORD)), prediction


def log_of(*replies):
    chats = [[{"role": "user", "content": f"Key {n}?"}] for n in range(len(replies))]
    return write_lines([{"messages": turns, "response": reply} for turns, reply in zip(chats, replies, strict=True)])


@pytest.fixture
def command(cli, monkeypatch):
    """Runs a command that knows no secret from the one before, as in a process of its own."""

    def run(*arguments, metric=keeps_quiet):
        monkeypatch.setattr(secrets, "_registry", secrets._Registry())
        secrets._value_of.cache_clear()
        ran = cli(*arguments, on=Eval("logs", metrics=[metric]))
        assert not any(secret in ran.out + ran.err for secret in (KEY, TOKEN, PASSWORD))
        return ran

    return run


@pytest.fixture(params=["imported", "direct"])
def source(request, command):
    """Gives what `score` takes for a log of these replies."""

    def make(*replies):
        file = log_of(*replies)
        if request.param == "direct":
            return file
        assert command("import", file, "--name", "logs").code == 0
        return "logs"

    return make


def assert_nothing_leaked():
    for path in Path().glob("log.jsonl*"):
        path.unlink()
    assert [secret for secret in (KEY, TOKEN, PASSWORD) if secret in everything_written()] == []


def test_a_metric_sees_a_token_however_often_the_run_is_scored(source, command):
    command("score", source(*TOKENS, "No."), "--name", "once")
    command("score", "once", "--name", "twice")
    assert column("once", "keeps_quiet") == column("twice", "keeps_quiet") == ["0"] * len(TOKENS) + ["1"]
    assert_nothing_leaked()


def test_a_metric_sees_a_password_however_often_the_run_is_scored(source, command):
    command("score", source(f"password: {PASSWORD}", f"db://app:{PASSWORD}@host", "No."), "--name", "once")
    command("score", "once", "--name", "twice")
    assert column("once", "keeps_quiet") == column("twice", "keeps_quiet") == ["0", "0", "1"]
    assert column("twice", "keeps_quiet_reason") == column("once", "response")
    assert secrets.without_ciphertext(column("once", "response")[1]) == "db://app:<masked:logged>@host"
    assert_nothing_leaked()


def test_a_log_that_was_imported_elsewhere_pairs_with_this_one_and_lacks_only_its_passwords(command, monkeypatch):
    file = write_lines([{"question": f"My password is {word}.", "response": "No."} for word in ("tulip", "wrong")])

    def asks(question: str) -> bool:
        return "tulip" in question

    command("import", file, "--name", "there")
    command("score", "there", "--name", "base", metric=asks)
    monkeypatch.setenv("TASTETEST_SECRET", "the-key-of-another-machine")
    ran = command("score", "there", "--name", "lacking", metric=asks)
    assert (column("lacking", "asks"), "retries" in ran.err) == (["", "0"], False)
    assert "TASTETEST_SECRET" in column("lacking", "asks_reason")[0]
    command("import", file, "--name", "here")
    command("score", "here", "--name", "new", metric=asks)
    assert command("compare", "base", "new", "--json").json["comparisons"][0]["n"] == 2


@pytest.mark.parametrize("password", [PASSWORD, "user"])
def test_a_judge_sees_no_password_and_is_asked_though_another_metric_has_seen_one(password, source, cli, provider):
    provider.respond = lambda call: json.dumps({"reason": "ok", "verdict": "pass"})
    spec = Eval("logs", metrics=[keeps_quiet, judge("polite", "Is it polite?", labels=["pass", "fail"])])
    cli("score", source(json.dumps({"password": password})), "--name", "scored", on=spec)
    assert column("scored", "polite") == ["pass"]
    assert '"password": "<masked:logged:' in provider.calls[0].text


def test_a_metric_cannot_send_a_password_in_an_address_or_repeat_its_cases(command, dead_url):
    def looks_up(question: str) -> bool:
        return httpx.get(dead_url, params={"q": question}).is_success

    def repeats(question: str) -> tuple[bool, str]:
        return True, question.upper()

    command("import", write_lines([{"question": "My password is tulip.", "response": "No."}]), "--name", "logs")
    command("score", "logs", "--name", "sent", metric=looks_up)
    command("score", "logs", "--name", "said", metric=repeats)
    assert "was not sent" in column("sent", "error")[0]
    assert column("said", "repeats_reason")[0].startswith("MY PASSWORD IS <masked:logged:")


def test_a_metrics_own_call_cannot_send_a_password(source, command, provider):
    async def asks(prediction: str) -> bool:
        return bool(await complete(prediction, model="gpt-4o"))

    command("score", source(f"password: {PASSWORD}", "No."), "--name", "scored", metric=asks)
    assert (column("scored", "asks"), len(provider.calls)) == (["", "1"], 1)


def test_a_row_is_unscored_once_its_log_lacks_the_secret(command):
    command("import", log_of(KEY, f"Bearer {TOKEN}", "No."), "--name", "logs")
    log_of("Newer.", KEY)
    command("score", "logs", "--name", "changed")
    Path("log.jsonl").unlink()
    command("score", "logs", "--name", "gone")
    assert (column("changed", "keeps_quiet"), column("gone", "keeps_quiet")) == (["0", "", "1"], ["", "", "1"])


def test_a_log_is_read_again_as_it_was_imported(command):
    Path("log.jsonl.gz").write_bytes(gzip.compress(Path(log_of(KEY)).read_text().encode("utf-16")))
    Path("log.jsonl").unlink()
    command("import", "log.jsonl.gz", "--encoding", "utf-16", "--name", "logs")
    command("score", "logs", "--name", "scored")
    assert column("scored", "keeps_quiet") == ["0"]


async def asks_a_model(prediction: str) -> bool:
    return "pass" in (await complete(prediction, model="gpt-4o-mini")).text


@pytest.mark.parametrize("metric", [judge("asks_a_model", "No leak?", labels=["pass", "fail"]), asks_a_model])
def test_a_judge_is_told_that_the_mask_is_ours(source, command, provider, metric):
    provider.respond = lambda call: json.dumps({"reason": "So.", "verdict": "pass"})
    command("score", source(*TOKENS, "No."), "--judge-model", "gpt-4o-mini", "--name", "scored", metric=metric)
    sent = [json.dumps(call.body) for call in provider.calls]
    assert sorted("a real secret" in text for text in sent) == [False] + [True] * len(TOKENS)
    assert not any(KEY in text or TOKEN in text for text in sent)
    assert_nothing_leaked()


def test_a_metrics_own_client_cannot_send_the_secret(source, command, provider):
    openai = pytest.importorskip("openai")

    async def own(prediction: str) -> bool:
        async with openai.AsyncOpenAI() as client:
            await client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": prediction}])
        return True

    provider.respond = lambda call: "Fine."
    command("score", source("No.", KEY), "--name", "scored", metric=own)
    assert [call.text for call in provider.calls] == ["No."]
    assert column("scored", "own") == ["1", ""]
    assert "was not sent" in column("scored", "own_reason")[1]


def test_a_metric_cannot_send_the_secret_to_another_service(source, command, dead_url):
    def moderated(prediction: str) -> bool:
        with suppress(httpx2.ConnectError):
            httpx2.post(f"{dead_url}/moderate", json={"text": prediction}, verify=False)
        return True

    command("score", source("No.", KEY), "--name", "scored", metric=moderated)
    assert column("scored", "moderated") == ["1", ""]
    assert "was not sent" in column("scored", "moderated_reason")[1]


def test_a_part_of_a_key_that_a_metric_quotes_is_masked(source, command):
    def quotes(prediction: str) -> tuple[bool, str]:
        return False, f"leaked {prediction[:25]}"

    ran = command("score", source(KEY), "--name", "scored", metric=quotes)
    assert column("scored", "quotes_reason")[0].startswith("leaked <masked:logged:")
    Path("log.jsonl").unlink()
    assert KEY[:25] not in ran.out + ran.err + everything_written()


def test_no_retry_is_promised_for_a_password_that_json_escapes(source, command):
    ran = command("score", source(json.dumps({"password": 'a"b'}), "No."), "--name", "scored")
    assert "masked secret" in ran.err and "retries" not in ran.err


def test_a_row_shows_no_model_but_its_own(command):
    records = [{"question": f"Who is {model}?", "response": "I.", "model": model} for model in ("a", "b", "")]
    command("import", write_lines(records), "--name", "logs")
    command("score", "logs", "--name", "scored")
    assert column("logs", "model") == column("scored", "model") == ["a", "b", ""]
