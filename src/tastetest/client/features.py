"""The features that a hosted model lacks. Some are known from the tables here, and the rest from its errors."""

import json
import re
from collections.abc import Collection, Container
from urllib.parse import urlsplit

from ..core.errors import log
from ..gateway.providers import OPEN_WEIGHTS, Route, maker_of
from ..protocols.base import ClientProtocol
from ..protocols.chat import CHAT
from ..protocols.messages import MESSAGES
from ..protocols.question import Question, is_open_ended, json_type
from ..protocols.responses import RESPONSES

_OPENAI_ITSELF = ("openai", "azure")
# In Chat, these take tools only with their reasoning turned off.
_TOOLS_NEED_RESPONSES = re.compile(r"(?:ft:)?gpt-(?:5\.[6-9]|[6-9])")
_TAKES_NO_TEMPERATURE = re.compile(r"claude-[a-z]+-[5-9]")
# These hold every reply to the schema, so that the model could never call a tool.
_SCHEMA_SHUTS_OUT_TOOLS = ("ollama",)
_EFFORT_REFUSED = re.compile(
    r"(?:reasoning|output_config).effort|effort (?:level|parameter)|(?:invalid|unknown|unsupported) (?:effort|think)"
    r"|not support\w* .{0,30}(?:effort|thinking|reasoning)|(?:effort|thinking level).{0,40}(?:not supported|invalid)"
)


class Features:
    """What one model at one address supports.

    What we learn from a request applies only to requests with the same options. A model may reject a temperature at
    one effort and take it at another, or take a schema only if there are no tools.
    """

    def __init__(self, route: Route) -> None:
        self._route = route
        self.revision = 0
        """Grows whenever something is learned, so that a queued request can tell that it is out of date."""
        self._always_lacking = _known_to_lack(route)
        self._rejected: dict[object, set[str]] = {}  # by options
        self._protocols: dict[object, ClientProtocol] = {}  # by options
        self._accepted_efforts: set[str] = set()
        self._logged: set[str] = set()

    def protocol(self, question: Question) -> ClientProtocol:
        """The protocol in which to ask. Later steps use the same one as the first."""
        if self._route.provider.name == "anthropic":
            return MESSAGES
        if question.steps:
            return RESPONSES if question.steps[0].path == RESPONSES.endpoint else CHAT
        if self._protocols and (learned := self._protocols.get(_options(question))):
            return learned
        return RESPONSES if self._needs_responses(question) else CHAT

    def _needs_responses(self, question: Question) -> bool:
        provider, model = self._route.provider.name, self._route.model
        if provider not in _OPENAI_ITSELF:
            return False
        if question.effort == "max":  # OpenAI's own models reject it in Chat, but others at OPENAI_BASE_URL may not
            return provider == "azure" or (maker_of(model) == "openai" and not OPEN_WEIGHTS.match(model))
        return bool(question.tools and question.effort != "none" and _TOOLS_NEED_RESPONSES.match(model))

    def other_protocol(self, tried: ClientProtocol, status: int | None, said: str) -> ClientProtocol | None:
        """The protocol to try next, if an error says that Responses is required, or is not there."""
        if tried is CHAT and status in (400, 404) and "v1/responses" in said:
            return RESPONSES
        if tried is RESPONSES and status in (404, 405, 501) and "model" not in said:
            return CHAT
        return None

    def lacking(self, question: Question) -> set[str]:
        """The optional features that a request for this question must do without."""
        lacking = self._always_lacking.copy()
        if self._rejected:
            lacking.update(self._rejected.get(_options(question), ()))
        if question.schema:
            if is_open_ended(question.schema):
                lacking.add("json_schema")
            if json_type(question.schema) != "object":  # JSON mode can only write an object
                lacking.add("json_object")
            if question.tools and self._route.provider.name in _SCHEMA_SHUTS_OUT_TOOLS:
                lacking |= {"json_schema", "json_object"}
        return lacking

    def rejects_effort(self, question: Question, said: str) -> bool:
        """Whether a 400 is about the effort. It is not if the model has accepted that effort before."""
        if question.effort is None or str(question.effort) in self._accepted_efforts:
            return False
        return bool(_EFFORT_REFUSED.search(said))

    def learn(self, question: Question, dropped: Collection[str], protocol: ClientProtocol | None) -> None:
        """Note that a request succeeded after it dropped these features, or switched to this protocol."""
        if question.effort is not None:
            self._accepted_efforts.add(str(question.effort))
        if protocol:
            self._protocols[_options(question)] = protocol
            self.revision += 1
        for feature in dropped:
            self._rejected.setdefault(_options(question), set()).add(feature)
            self.revision += 1
            if feature not in self._logged:
                self._logged.add(feature)
                log.info(f"{self._route.model}: going on without {feature}, which it refused.")


def adjustments(question: Question, without: Container[str]) -> tuple[str, ...]:
    """How a request `without` these features differs from the question. Each completes "MODEL was called ..."."""
    found = []
    if question.temperature is not None and "temperature" in without:
        found.append("without temperature")
    if question.schema and "json_schema" in without:
        found.append(f"with the schema {question.schema.__name__} in the prompt, not enforced")
    if question.max_tokens is None and "high_max_tokens" in without:
        found.append("with a lower cap on output tokens")
    return tuple(found)


def _known_to_lack(route: Route) -> set[str]:
    provider, host = route.provider.name, urlsplit(route.url).hostname or ""
    lacking = set()
    if provider not in _OPENAI_ITSELF:
        lacking.add("max_completion_tokens")
    if provider == "anthropic" and _TAKES_NO_TEMPERATURE.match(route.model):
        lacking.add("temperature")
    if provider == "gemini" or host.endswith(".googleapis.com"):
        lacking.add("file_part")  # it takes a PDF as an image
    return lacking


def _options(question: Question) -> object:
    """How a question is asked, apart from its content."""
    extra = json.dumps(question.extra) if question.extra else ""
    # As text, since a caller may pass a value that cannot be hashed.
    settings = repr((question.temperature, question.max_tokens, question.effort))
    return question.schema, bool(question.tools), settings, extra
