"""What a hosted model does not take: known beforehand from the tables here, or learned from its refusals."""

import re
from collections.abc import Collection, Container

from ..core.errors import log
from ..gateway.providers import Route
from ..protocols.base import ClientProtocol
from ..protocols.chat import CHAT
from ..protocols.messages import MESSAGES
from ..protocols.question import Question, is_open_ended
from ..protocols.responses import RESPONSES

_OPENAI_ITSELF = ("openai", "azure")
# In Chat, these take tools only with their reasoning turned off.
_TOOLS_NEED_RESPONSES = re.compile(r"(?:ft:)?gpt-(?:5\.[6-9]|[6-9])")
_TAKES_NO_TEMPERATURE = re.compile(r"claude-[a-z]+-[5-9]")
# These hold every reply to the schema, so that the model could never call a tool.
_SCHEMA_SHUTS_OUT_TOOLS = ("ollama",)
_SCHEMA_FEATURES = frozenset({"json_schema", "json_object"})
_EFFORT_REFUSED = re.compile(
    r"(?:reasoning|output_config).effort|effort (?:level|parameter)|(?:invalid|unknown|unsupported) (?:effort|think)"
    r"|not support\w* .{0,30}(?:effort|thinking|reasoning)|(?:effort|thinking level).{0,40}(?:not supported|invalid)"
)


class Features:
    """Those of one model at one address. `revision` grows whenever something is learned."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self.revision = 0
        self._lacking: set[str] = set()
        self._lacking_by_schema: dict[object, set[str]] = {}
        self._protocols: dict[bool, ClientProtocol] = {}  # by whether there are tools
        self._accepted_efforts: set[str] = set()
        if route.provider.name not in _OPENAI_ITSELF:
            self._lacking.add("max_completion_tokens")
        if route.provider.name == "anthropic" and _TAKES_NO_TEMPERATURE.match(route.model):
            self._lacking.add("temperature")

    def protocol(self, question: Question) -> ClientProtocol:
        """The protocol in which to ask. A tool loop stays in the one that it began in."""
        provider = self._route.provider.name
        if provider == "anthropic":
            return MESSAGES
        if question.steps:
            return RESPONSES if question.steps[0].path == RESPONSES.endpoint else CHAT
        if learned := self._protocols.get(bool(question.tools)):
            return learned
        reasons_with_tools = question.tools and question.effort != "none"
        if reasons_with_tools and provider in _OPENAI_ITSELF and _TOOLS_NEED_RESPONSES.match(self._route.model):
            return RESPONSES
        return CHAT

    def other_protocol(self, tried: ClientProtocol, status: int | None, said: str) -> ClientProtocol | None:
        """The protocol to try after this failure: the one that it names, or Chat for a proxy that has no other."""
        if tried is CHAT and status in (400, 404) and "v1/responses" in said:
            return RESPONSES
        if tried is RESPONSES and status in (404, 405, 501) and "model" not in said:
            return CHAT
        return None

    def lacking(self, question: Question) -> set[str]:
        """The optional features that a request for this question must do without."""
        lacking = set(self._lacking)
        if question.schema:
            lacking.update(self._lacking_by_schema.get(_schema_key(question), ()))
            if is_open_ended(question.schema):
                lacking.add("json_schema")
            if question.tools and self._route.provider.name in _SCHEMA_SHUTS_OUT_TOOLS:
                lacking |= _SCHEMA_FEATURES
        return lacking

    def rejects_effort(self, question: Question, said: str) -> bool:
        """Whether a 400 is about the effort. One that has been answered before is not to blame."""
        if question.effort is None or str(question.effort) in self._accepted_efforts:
            return False
        return bool(_EFFORT_REFUSED.search(said))

    def learn(self, question: Question, given_up: Collection[str], protocol: ClientProtocol | None) -> None:
        """Note that a request was answered, after it gave up these features or changed to this protocol."""
        if question.effort is not None:
            self._accepted_efforts.add(str(question.effort))
        if protocol and self._protocols.get(bool(question.tools)) is not protocol:
            self._protocols[bool(question.tools)] = protocol
            self.revision += 1
        for feature in given_up:
            known = self._lacking
            if feature in _SCHEMA_FEATURES:
                known = self._lacking_by_schema.setdefault(_schema_key(question), set())
            if feature not in known:
                known.add(feature)
                self.revision += 1
                log.info(f"{self._route.model}: going on without {feature}, which it refused.")


def _schema_key(question: Question) -> object:
    """Some servers take a schema, or tools, but not both."""
    return question.schema, bool(question.tools)


def adjustments(question: Question, without: Container[str]) -> tuple[str, ...]:
    """How a request `without` these features differs from the question. Each completes "MODEL was called ..."."""
    found = []
    if question.temperature is not None and "temperature" in without:
        found.append("without temperature")
    if question.schema and "json_schema" in without:
        found.append(f"with the schema {question.schema.__name__} in the prompt, not enforced")
    if question.max_tokens is None and "room" in without:
        found.append("with a lower cap on output tokens")
    return tuple(found)
