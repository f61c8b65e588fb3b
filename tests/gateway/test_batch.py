"""Batches: too large for the provider's queue, lost on submission, or with results on another server."""

import pytest
from aiohttp import web
from support.helpers import ask, number_in, questions, same
from support.provider import KEY, Fault, Provider
from support.services import GPT, run

from tastetest import Eval


def test_a_batch_over_the_queue_limit_goes_in_smaller_ones(cli, provider):
    provider.most_queued = 3
    assert run(cli, ask, GPT, 8, "--batch").code == 0
    assert sorted(map(number_in, provider.calls)) == list(range(8))
    assert [batch["size"] for batch in provider.batches.values()] == [8, 4, 2, 2, 2, 2]


def test_a_batch_queue_with_no_room_stops_the_run(cli, provider):
    provider.most_queued = 0
    ran = run(cli, ask, GPT, 4, "--batch")
    assert (ran.code, "no room" in ran.err) == (2, True)


def test_cancelling_one_of_the_smaller_batches_keeps_the_rest_from_being_sent(provider, cli):
    provider.most_queued, provider.batch_status, provider.respond = 2, "cancelled", lambda call: None
    ran = cli("--model", "gpt-4o", "--batch", on=Eval("a", questions(4), ask, [same]))
    assert [batch["size"] for batch in provider.batches.values()] == [4, 2]
    assert (ran.code, "was cancelled" in ran.err) == (3, True)


def test_a_failed_smaller_batch_does_not_lose_those_before_it(provider, cli):
    def respond(call):
        if len(provider.calls) == 4:  # the first of the smaller batches is in, and the next is turned away
            provider.before_submit = Fault(500)
        return "0"

    provider.most_queued, provider.respond = 4, respond
    ran = cli("--model", "gpt-4o", "--batch", on=Eval("a", questions(8), ask, [same]))
    assert (ran.code, len(provider.calls), provider.before_submit) == (0, 8, None)


def test_results_on_another_server_are_fetched_without_the_key(cli, provider):
    seen = []

    class Storage(Provider):
        async def _download(self, request):
            seen.append(dict(request.headers))
            return web.Response(body=provider.files[request.match_info["id"]])

    with Storage() as storage:
        describe = provider._describe
        provider._describe = lambda name: describe(name) | {"results_url": f"{storage.url}/v1/files/{name}-out/content"}
        assert cli("--model", "claude-haiku-4-5", "--batch", on=Eval("e", questions(2), ask, [same])).code == 0
    assert len(seen) == 1 and KEY not in str(seen)


@pytest.mark.parametrize(("model", "cursor"), [("gpt-4o", "after"), ("claude-haiku-4-5", "after_id")])
def test_a_lost_submission_is_found_on_a_later_page(model, cursor, cli, monkeypatch):
    class Paged(Provider):
        async def _list(self, request):
            (ours,) = map(self._describe, self.batches)
            if request.query.get(cursor) == "newer":
                return web.json_response({"data": [ours], "has_more": False})
            newer = ours | {"id": "newer", "metadata": None, "request_counts": {"processing": 99}}
            return web.json_response({"data": [newer], "has_more": True})

    with Paged() as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        provider.after_submit = Fault(0)
        assert cli("--model", model, "--batch", on=Eval("e", questions(2), ask, [same])).code == 0
        assert len(provider.batches) == 1
