"""What a failed attempt means: try again, fail the row, or stop the run."""

import json
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from ..core.call import Reply
from ..core.errors import UsageError, shorten
from ..core.secrets import redact
from .protocols.errors import StatedError, refusal_cause
from .quirks import Meaning, likely_meaning, sure_meaning
from .request import PROXY_LOGIN, UNTRUSTED_CERTIFICATE, CallFailure, Request, Response, Trouble
from .routing import Route

_STOPS_THE_RUN = {
    Meaning.NO_CREDIT: "The {provider} account has no credit. Add some, then run the same command",
    Meaning.SPEND_LIMIT: "The {provider} account has reached its spend limit. Raise it, then run the same command",
    Meaning.DAILY_QUOTA: (
        "The daily quota for {model} is used up. Run the same command once it is renewed, or move to a higher tier"
    ),
    Meaning.BAD_KEY: "The key was rejected for {model}. Check {key}",
    Meaning.UNTRUSTED_CERTIFICATE: (
        "The certificate of {address} is not trusted. If a proxy or your own authority signed it, "
        "set SSL_CERT_FILE to that authority's certificate. Otherwise check {url}"
    ),
    Meaning.PROXY_LOGIN: (
        "The proxy on the way to {address} wants a login. Set HTTPS_PROXY (HTTP_PROXY for an http:// address) "
        "to http://USER:PASSWORD@HOST:PORT, or list the server in NO_PROXY"
    ),
    Meaning.GUARDRAIL: "A guardrail has blocked every call to {model}. Check the prompt against its rules",
    Meaning.NEEDS_RESPONSES: "{model} takes this request only through the Responses API. Use client.responses.create",
    Meaning.NO_MODEL: "The model '{model}' is unknown or retired at {address}. Check the name{example} and {url}",
    Meaning.WRONG_ADDRESS: "{address} is not the API's address. Check {url}",
    Meaning.BAD_SETTING: "{model} does not take a setting that it was sent. Leave that out",
}
_AIOHTTP_NEVER_SENT = {"ClientConnectorError", "ConnectionTimeoutError"}
_HTTPX_NEVER_SENT = {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError"}
_WAIT_IN_TEXT = re.compile(r"(?:retry|try again) in (\d+(?:\.\d+)?)s")


def from_transport(error: Exception) -> CallFailure:
    """What an HTTP client's exception means. It goes by name, since httpx, httpx2 and aiohttp each have their own."""
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__) and cause not in causes:
        causes.append(cause)
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    # On aiohttp, httpx2 calls any lost connection a ConnectTimeout, so there only aiohttp's own word counts.
    never_sent = _AIOHTTP_NEVER_SENT if "ClientError" in kinds else _HTTPX_NEVER_SENT
    said = next(filter(None, map(str, causes)), type(error).__name__)
    if "SSLCertVerificationError" in kinds or "CERTIFICATE_VERIFY_FAILED" in said:
        return CallFailure(said, code=UNTRUSTED_CERTIFICATE, trouble=Trouble.UNREACHABLE, error=error)
    if kinds & {"ProxyError", "ClientHttpProxyError"} and re.match(r"407\b", said):
        # Not in the client's own words, which can hold the proxy's password.
        return CallFailure("407 from the proxy", code=PROXY_LOGIN, trouble=Trouble.UNREACHABLE, error=error)
    if kinds & never_sent:
        return CallFailure(said, trouble=Trouble.UNREACHABLE, error=error)
    if kinds & {"TimeoutError", "ReadTimeout", "WriteTimeout"}:
        return CallFailure("the call timed out", trouble=Trouble.TIMED_OUT, error=error)
    return CallFailure(f"the connection was lost ({said})", trouble=Trouble.CONNECTION_LOST, error=error)


def complaint(failure: CallFailure) -> str:
    """What the server said, ready for searching."""
    return f"{failure.code} {failure}"[:2000].lower()


def describe(failure: CallFailure) -> str:
    """The failure on one line, with no key in it."""
    status = f"HTTP {failure.status}: " if failure.status else ""
    attempts = f" (after {failure.attempts} attempts)" if failure.attempts > 1 else ""
    return status + shorten(redact(str(failure)), 400) + attempts


def can_retry(failure: CallFailure) -> bool:
    """Whether the same request may succeed later."""
    meaning = sure_meaning(failure)
    if meaning is Meaning.TOO_MANY_IN_FLIGHT:
        return True
    if meaning in (Meaning.UNTRUSTED_CERTIFICATE, Meaning.PROXY_LOGIN):
        return False
    if failure.status == 429:
        return "request too large" not in complaint(failure)
    return failure.status is None or failure.status in (408, 409) or failure.status >= 500


def may_be_billed(failure: CallFailure) -> bool:
    """Whether the model may have written a reply that never arrived whole."""
    return failure.trouble in (Trouble.TIMED_OUT, Trouble.CONNECTION_LOST, Trouble.NO_ANSWER) or failure.status == 504


def is_rate_limit(failure: CallFailure) -> bool:
    """Whether the provider is up, and asks for fewer calls."""
    return failure.status == 429 or sure_meaning(failure) is Meaning.TOO_MANY_IN_FLIGHT


def is_queue_limit(said: str) -> bool:
    """Whether a batch's error, given as its code and message, is that too many tokens would be queued."""
    return "token_limit_exceeded" in said or "enqueued token limit" in said.lower()


def forbids_retry(failure: CallFailure) -> bool:
    """Whether the provider says that asking again now is of no use."""
    return failure.headers.get("x-should-retry") == "false"


def fatal_error(failure: CallFailure, route: Route) -> UsageError | None:
    """The error to stop the run with, if every other call should fail the same way."""
    meaning, provider = likely_meaning(failure), route.provider
    if meaning is None or meaning not in _STOPS_THE_RUN:
        return None
    cause = _STOPS_THE_RUN[meaning].format(
        provider=provider.name,
        model=route.model,
        address=route.address,
        key=provider.key_variable_in_use or provider.url_variable,
        url=provider.url_variable,
        example=f" (a current one is {provider.cheap_model})" if provider.cheap_model else "",
    )
    return UsageError(redact(f"{cause}. ({describe(failure)})"))


def error_as_answer(request: Request, response: Response) -> Response:
    """An error that is really a refusal or a cut-off, written as that reply. Any other response is left as it is."""
    if response.status < 400:
        return response
    failure = CallFailure.from_response(response)
    meaning = sure_meaning(failure)
    if meaning is Meaning.REFUSAL:
        cause = refusal_cause(StatedError(str(failure), failure.code.lower().split())) or ""
        content = request.protocol.write_reply(request.body, Reply("", "refusal", cause=cause))
    elif meaning is Meaning.CUT_OFF:
        written = json.loads(request.protocol.write_reply(request.body, Reply("", "length")))
        content = json.dumps(written | {"usage": None}).encode()  # tokens were spent, but it does not say how many
    else:
        return response
    return Response(200, content, response.headers, response.latency_s, stands_for_error=True)


def retry_after(failure: CallFailure) -> float | None:
    """How many seconds the provider asks us to wait, if it says."""
    headers = failure.headers
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    said = _WAIT_IN_TEXT.search(complaint(failure))
    return float(said[1]) if said else None
