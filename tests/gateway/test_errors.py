"""Errors from real services: which of them stop a run, and what is said of them."""

import json
import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.helpers import ask, column, everything_written, number_in
from support.provider import Fault
from support.services import GPT, both_ways, error, in_turn, run


@both_ways
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (error(429, details=[{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]), "daily quota"),
        (
            error(429, headers={"x-should-retry": "false"}, details={"error_code": "contract_spend_limit_reached"}),
            "spend limit",
        ),
        (error(400, "Your credit balance is too low."), "no credit"),
        (error(429, metadata={"raw": json.dumps({"error": {"code": "insufficient_quota"}})}), "no credit"),
        (Fault(407), "HTTPS_PROXY"),
    ],
)
def test_what_waiting_cannot_cure_stops_at_once(task, fault, said, cli, provider):
    in_turn(provider, fault)
    ran = run(cli, task)
    assert (ran.code, len(provider.calls)) == (2, 1)
    assert said in ran.err


@both_ways
@pytest.mark.parametrize(
    "fault",
    [
        error(403, "Blocked."),
        error(400, "Cannot read 'the temperature must be 20'"),
        error(400, "Cannot read 'what is my credit balance?'"),
    ],
)
def test_one_row_never_stops_a_run_or_its_resumption(task, fault, cli, provider):
    provider.respond = lambda call: "yes" if number_in(call) else fault
    for _ in range(2):
        assert run(cli, task, GPT, 6, "--concurrency", 1).code == 3
        assert [bool(problem) for problem in column("run", "error")] == [True] + [False] * 5


def test_a_key_revoked_during_a_run_stops_it(cli, provider):
    provider.respond = lambda call: Fault(401) if number_in(call) else "yes"
    assert run(cli, ask, GPT, 9, "--concurrency", 1).code == 2


def test_a_spent_budget_for_calls_in_flight_means_fewer_at_once(cli, provider):
    busy = error(402, headers={"retry-after": "1"}, metadata={"reason": "in_flight_budget_exhausted"})
    provider.delay = 0.2
    provider.respond = lambda call: busy if provider.in_flight >= 4 else "yes"
    assert run(cli, ask, GPT, 30).code == 0


def test_a_routers_error_shows_the_cause_behind_it(cli, provider):
    raw = json.dumps({"error": {"message": "The image is too large."}})
    in_turn(provider, error(400, "Provider returned error", metadata={"raw": raw, "provider_name": "Azure"}))
    run(cli)
    assert column("run", "error") == ["HTTP 400: The image is too large. (from Azure)"]


class WantsLogin(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)

    def log_message(self, *_):
        pass


@contextmanager
def serving(certificates=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), WantsLogin) as server:
        if certificates:
            server.socket = certificates.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@both_ways
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_an_untrusted_certificate_names_the_fix(task, cli, provider, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), check=True, capture_output=True)
    certificates = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificates.load_cert_chain("cert.pem", "key.pem")
    with serving(certificates) as address:
        monkeypatch.setenv("OPENAI_BASE_URL", f"https://{address}/v1")
        ran = run(cli, task)
    assert (ran.code, "SSL_CERT_FILE" in ran.err) == (2, True)


@both_ways
def test_a_proxy_that_wants_a_login_names_the_fix(task, cli, provider, monkeypatch):
    with serving() as address:
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("https_proxy", f"http://me:wrong-password@{address}")
        monkeypatch.setenv("OPENAI_BASE_URL", f"https://{address}/v1")
        ran = run(cli, task)
    assert (ran.code, "wants a login" in ran.err) == (2, True)
    assert "wrong-password" not in ran.err + everything_written()
