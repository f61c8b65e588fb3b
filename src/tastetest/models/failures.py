"""What a failed attempt means: try again, fail the row, or stop the run."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from ..core.errors import UsageError, shorten
from ..core.secrets import redact
from .request import CallFailure, Trouble
from .routing import Route

_NO_CREDIT = re.compile(r"insufficient_quota|billing_not_active|billing_error|hard_limit|credit balance|usage limits")
_BAD_KEY = re.compile(r"api.key.(?:not.valid|invalid)|(?:invalid|valid).api.key")
_NO_MODEL = re.compile(
    r"model_not_found|deploymentnotfound|(?:invalid|unknown|valid) model"
    r"|model\b.{0,80}(?:not found|not exist|deprecated|retired|decommissioned|shut down)"
)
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
    if failure.status == 429:
        return "request too large" not in complaint(failure)
    return failure.status is None or failure.status in (408, 409) or failure.status >= 500


def may_be_billed(failure: CallFailure) -> bool:
    """Whether the model may have written a reply that never arrived whole."""
    return failure.trouble in (Trouble.TIMED_OUT, Trouble.CONNECTION_LOST, Trouble.NO_ANSWER) or failure.status == 504


def is_about_the_account(failure: CallFailure) -> bool:
    """Whether the key or the credit is at fault, which no other row can change."""
    return failure.status in (401, 402) or bool(_NO_CREDIT.search(complaint(failure)))


def fatal_error(failure: CallFailure, route: Route) -> UsageError | None:
    """The error to stop the run with, where every other call would fail the same way."""
    status, said, provider = failure.status or 0, complaint(failure), route.provider
    if not 300 <= status < 500:
        return None
    if status == 402 or _NO_CREDIT.search(said):
        cause = f"The {provider.name} account has no credit. Add some, then run the same command"
    elif status in (404, 410) or (status != 429 and _NO_MODEL.search(said)):
        cause = (
            f"The model '{route.model}' is unknown or retired at {route.address}. Check the name"
            + (f" (a current one is {provider.cheap_model})" if provider.cheap_model else "")
            + f" and {provider.url_variable}"
        )
    elif status == 401 or (status == 403 and "moderation" not in said) or _BAD_KEY.search(said):
        cause = f"The key was rejected for {route.model}. Check {provider.key_variable or provider.url_variable}"
    elif status < 400 or status == 405:
        cause = f"{route.address} is not the API's address. Check {provider.url_variable}"
    elif status == 400 and re.search("unsupported_(?:parameter|value)|temperature", said):
        cause = f"{route.model} does not take a setting that it was sent. Leave that out"
    else:
        return None
    return UsageError(redact(f"{cause}. ({describe(failure)})"))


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
