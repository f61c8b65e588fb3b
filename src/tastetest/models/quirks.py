"""The errors whose status alone would mislead, and what each really means."""

import enum
import re
from collections.abc import Collection
from dataclasses import dataclass

from .protocols.errors import REFUSAL_CODES
from .request import PROXY_LOGIN, UNTRUSTED_CERTIFICATE, CallFailure


class Meaning(enum.Enum):
    """What a failure says, whichever provider it came from."""

    REFUSAL = enum.auto()
    CUT_OFF = enum.auto()
    GUARDRAIL = enum.auto()
    TOO_MANY_IN_FLIGHT = enum.auto()
    DAILY_QUOTA = enum.auto()
    SPEND_LIMIT = enum.auto()
    NO_CREDIT = enum.auto()
    BAD_KEY = enum.auto()
    UNTRUSTED_CERTIFICATE = enum.auto()
    PROXY_LOGIN = enum.auto()
    NEEDS_RESPONSES = enum.auto()
    NO_MODEL = enum.auto()
    WRONG_ADDRESS = enum.auto()
    BAD_SETTING = enum.auto()


@dataclass(frozen=True)
class _Sign:
    """A failure shows the sign if it fits every field that is given. The patterns are in lower case."""

    meaning: Meaning
    statuses: Collection[int] = ()
    code: str = ""  # matches the whole of one code
    wording: str = ""  # is searched for in the message

    def fits(self, failure: CallFailure) -> bool:
        if self.statuses and failure.status not in self.statuses:
            return False
        if self.code and not any(re.fullmatch(self.code, code) for code in failure.code.lower().split()):
            return False
        return not self.wording or bool(re.search(self.wording, str(failure)[:2000].lower()))


_CLIENT_ERRORS = range(400, 500)
_REJECTIONS = [status for status in _CLIENT_ERRORS if status not in (408, 409, 429)]

# A message can quote the prompt, so wording is sure only where it is the provider's own opening words.
_SURE_SIGNS = (
    _Sign(Meaning.UNTRUSTED_CERTIFICATE, code=UNTRUSTED_CERTIFICATE),
    _Sign(Meaning.PROXY_LOGIN, code=PROXY_LOGIN),
    _Sign(Meaning.PROXY_LOGIN, [407]),
    # OpenAI and Azure
    _Sign(Meaning.REFUSAL, [400, 403], code="|".join(REFUSAL_CODES)),
    _Sign(Meaning.NO_CREDIT, code="insufficient_quota|billing_not_active|billing_hard_limit_reached"),
    _Sign(Meaning.BAD_KEY, code="invalid_api_key"),
    _Sign(Meaning.CUT_OFF, [400], wording=r"^could not finish the \w+ because|^[^:'\"]{0,80}output limit was reached"),
    # Anthropic
    _Sign(Meaning.SPEND_LIMIT, code=r"\w*spend_limit_reached"),
    _Sign(Meaning.NO_CREDIT, code="billing_error"),
    _Sign(Meaning.NO_CREDIT, [400], wording="^your credit balance is too low"),
    _Sign(Meaning.SPEND_LIMIT, [400, 429], wording=r"^you have reached your [\w ]*usage limits"),
    # Gemini
    _Sign(Meaning.DAILY_QUOTA, [429], code=r"\S*perday\S*"),
    _Sign(Meaning.BAD_KEY, code="api_key_invalid"),
    # OpenRouter
    _Sign(Meaning.TOO_MANY_IN_FLIGHT, code="in_flight_budget_exhausted"),
    _Sign(Meaning.DAILY_QUOTA, [429], wording="^rate limit exceeded: free-models-per-day"),
)

# The first that fits is taken, so codes and statuses come before wording.
_LIKELY_SIGNS = (
    _Sign(Meaning.NO_CREDIT, [402]),
    _Sign(Meaning.NO_MODEL, _REJECTIONS, code="model_not_found|deploymentnotfound"),
    _Sign(Meaning.BAD_KEY, [401]),
    _Sign(Meaning.NEEDS_RESPONSES, [400, 404], wording="v1/responses"),
    _Sign(Meaning.NO_MODEL, [404, 410]),
    _Sign(Meaning.WRONG_ADDRESS, [*range(300, 400), 405]),
    _Sign(Meaning.BAD_SETTING, [400], code="unsupported_parameter|unsupported_value|temperature"),
    _Sign(Meaning.GUARDRAIL, [403], code=r"\S*(?:guardrail|moderation)\S*"),
    _Sign(Meaning.GUARDRAIL, [403], wording="guardrail|moderation"),
    _Sign(Meaning.NO_CREDIT, _CLIENT_ERRORS, wording="insufficient_quota|hard.limit|credit balance|usage limits"),
    _Sign(
        Meaning.NO_MODEL,
        _REJECTIONS,
        wording=r"(?:invalid|unknown|valid) model"
        r"|model\b.{0,80}(?:not found|not exist|deprecated|retired|decommissioned|shut down)",
    ),
    _Sign(Meaning.BAD_KEY, [403]),
    _Sign(Meaning.BAD_KEY, _REJECTIONS, wording=r"api.key.(?:not.valid|invalid)|valid.api.key"),
    _Sign(Meaning.BAD_SETTING, [400], wording="temperature|effort"),
)


def sure_meaning(failure: CallFailure) -> Meaning | None:
    """What the failure means, where the provider leaves no doubt."""
    return next((sign.meaning for sign in _SURE_SIGNS if sign.fits(failure)), None)


def may_be_about_the_prompt(failure: CallFailure) -> bool:
    """Whether its likely meaning rests only on a 403, which guardrails give too, or on words that it may be quoting."""
    sign = next((sign for sign in _LIKELY_SIGNS if sign.fits(failure)), None)
    return failure.status == 403 or (sign is not None and bool(sign.wording) and failure.status != 404)


def likely_meaning(failure: CallFailure) -> Meaning | None:
    """What the failure seems to mean. Unless that is sure, the fate of other calls should confirm it."""
    return sure_meaning(failure) or next((sign.meaning for sign in _LIKELY_SIGNS if sign.fits(failure)), None)
