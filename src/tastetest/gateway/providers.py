"""The providers of models: who serves a call, at which address, and what it costs."""

import math
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ..core.env import env_setting
from ..core.errors import UsageError
from ..core.secrets import public_address, remember_secret
from ..protocols.base import Charge

if TYPE_CHECKING:
    from genai_prices import Usage

_MAKER_PREFIXES = {"openai": r"gpt-|chatgpt-|o\d|ft:", "anthropic": r"claude-", "gemini": r"gemini-"}
# Makers of hosted models that only the user's own client can call, by their ids in genai-prices.
_SELLER_PREFIXES = {"cohere": r"(?:embed|rerank)-(?:\w+-)*v\d", "voyageai": r"voyage-"}
OPEN_WEIGHTS = re.compile(r"gpt-(?:oss|j|neo|2|sw3)")  # named like OpenAI's hosted models, but anyone can serve them
# genai-prices knows these, but they also serve storage, logins and people's own apps.
_SHARED_HOST = re.compile(r"(?<!generativelanguage)(?<!aiplatform)\.googleapis\.com$|azure-api\.net$|\.modal\.\w+$")
_AZURE_ADDRESS = re.compile(r"^https?://[^/]*\.azure\.(?:com|us|cn)(?:[:/]|$)|/openai/deployments/")
_USUAL_HOSTS = (
    *("api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com"),
    *("localhost", "127.0.0.1", "::1"),
)

LONG_REPLY_TOKENS = 16_384  # what we allow for a reply, reasoning included, where the request states no cap
_NO_REASONING = re.compile(r"(?:^|[/:])(?:gpt-[34]|chatgpt-4|claude-3)")
_PLAIN_UNITS = {"input_tokens", "output_tokens"}
_TIER_STEP = 1000  # a price can change with the input's length, but only at a multiple of this
_FINE_TUNED = re.compile(r"ft:([^:]+)|(.+?)\.ft-")  # as OpenAI and Azure name one, around its base model
# What a fine-tuned model costs, as a multiple of its base model's price.
_FINE_TUNING_FACTORS = {r"gpt-4(?:o|\.1)(?:-\d|$)": 1.5, r"o4-mini": 4 / 1.1}
_USUAL_FINE_TUNING_FACTOR = 2.0
_BATCH = (("processing", "batch"),)
_Context = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Provider:
    """A service that hosts models, with the environment variables that configure it."""

    name: str
    key_variable: str = ""
    url_variable: str = ""
    url: str = ""
    cheap_model: str = ""
    priced_as: str = ""  # its id in genai-prices
    other_key_variable: str = ""  # read if `key_variable` is not set
    replies_tell_price: bool = False  # by stating the cost, or by naming the model behind a deployment

    @property
    def key_variable_in_use(self) -> str:
        """The variable that holds the key, or else the one to set."""
        if env_setting(self.other_key_variable) and not env_setting(self.key_variable):
            return self.other_key_variable
        return self.key_variable


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1", "gpt-6-luna", "openai"),
        Provider(
            "anthropic",
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_BASE_URL",
            "https://api.anthropic.com",
            "claude-haiku-5-5",
            "anthropic",
        ),
        Provider(
            "gemini",
            "GEMINI_API_KEY",
            "GEMINI_BASE_URL",
            "https://generativelanguage.googleapis.com/v1beta/openai/",
            "gemini-3.5-flash-lite",
            "google",
            other_key_variable="GOOGLE_API_KEY",
        ),
        Provider(
            "openrouter",
            "OPENROUTER_API_KEY",
            "OPENROUTER_BASE_URL",
            "https://openrouter.ai/api/v1",
            "openrouter/openai/gpt-6-luna",
            "openrouter",
            replies_tell_price=True,
        ),
        Provider("azure", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", priced_as="azure", replies_tell_price=True),
        Provider("ollama", url_variable="OLLAMA_BASE_URL", url="http://localhost:11434/v1"),
        Provider("local"),
    )
}
KEY_VARIABLES = {name for each in PROVIDERS.values() for name in (each.key_variable, each.other_key_variable)}


@dataclass(frozen=True)
class Route:
    """Where a call goes: a model at a provider's address."""

    provider: Provider
    model: str  # as the provider knows it
    url: str = ""
    key_optional: bool = field(default=False, compare=False)

    @cached_property
    def address(self) -> str:
        """The URL as it may be shown and stored."""
        return public_address(self.url).rstrip("/")

    @property
    def is_local(self) -> bool:
        return self.provider.name == "local"

    def served_by(self, model: str) -> "Route":
        """The route to price a reply by. On Azure it is the `model` that the reply names, not the deployment's name."""
        return replace(self, model=model) if model and self.provider.priced_as == "azure" else self

    def key(self) -> str:
        """The provider's API key. Raises if it is needed and is missing or malformed."""
        variable = self.provider.key_variable_in_use
        key = env_setting(variable)
        if not key and not self.key_optional:
            raise UsageError(
                f"{self.model} needs a key: set {variable} in the environment or in .env (see .env.example)."
            )
        if not re.fullmatch(r"[!-~]*", key):
            raise UsageError(f"{variable} holds a space or a character that no key has. Paste the key again.")
        remember_secret(key, variable, is_key=True)
        return key or "none"  # the SDKs insist on one


@lru_cache(maxsize=256)
def portable_address(address: str) -> str:
    """The address if the code chose it. Empty if the machine did: an SDK's default, loopback, or a variable's value."""
    host = urlsplit(address).hostname or ""
    if host in _USUAL_HOSTS or any(f"//{host}" in value for value in os.environ.values()):
        return ""
    return address


def maker_of(model: str) -> str | None:
    """The provider that a name such as `gpt-4o` plainly belongs to."""
    return _match_prefix(_MAKER_PREFIXES, model)


def provider_at(url: str, model: str, protocol_maker: str) -> Provider:
    """Who bills for a call to `model` at `url`."""
    if _AZURE_ADDRESS.search(url):
        return PROVIDERS["azure"]
    host = urlsplit(url).hostname or ""
    for known in PROVIDERS.values():
        if host != "localhost" and host == urlsplit(known.url).hostname:
            return known
    if listed := _listed_provider(url):
        return Provider(protocol_maker, priced_as=listed)
    # A proxy or a server of one's own: only the names of a maker's hosted models have that maker's prices.
    maker = maker_of(model)
    if maker and not OPEN_WEIGHTS.match(model):
        return Provider(protocol_maker, priced_as=PROVIDERS[maker].priced_as)
    return Provider(protocol_maker, priced_as=_match_prefix(_SELLER_PREFIXES, model) or "")


def _match_prefix(prefixes: dict[str, str], model: str) -> str | None:
    """The first key whose pattern matches the start of a model's name."""
    for name, pattern in prefixes.items():
        if re.match(pattern, model):
            return name
    return None


def _listed_provider(url: str) -> str:
    """The id of the provider that genai-prices knows at this address, or else nothing."""
    if not url.startswith("https://"):
        return ""
    from genai_prices.data import providers

    for provider in providers:
        if re.match(provider.api_pattern, url):
            return provider.id
    return ""


@lru_cache(maxsize=256)
def is_provider(url: str) -> bool:
    """Whether an address surely belongs to the API of a provider of models."""
    return not _SHARED_HOST.search(urlsplit(url).hostname or "") and bool(_listed_provider(url))


def observed_route(url: str, model: str, protocol_maker: str, *, is_widely_served: bool) -> Route:
    """The route of a request that the user's own client sends to the API at `url`.

    An unknown address is priced as a proxy of the protocol's maker, unless the protocol `is_widely_served` by others.
    """
    provider = provider_at(url, model, protocol_maker)
    priced_as = provider.priced_as
    if not priced_as and not is_widely_served:
        priced_as = protocol_maker
    provider = replace(
        provider,
        priced_as=priced_as,
        key_variable="the client's api_key",
        other_key_variable="",
        url_variable="the client's base_url",
    )
    return Route(provider, model, url)


def is_same_model(asked: str, called: str) -> bool:
    """Whether two names differ at most by a provider's prefix, as in `openai/gpt-4o` or `openai:gpt-4o`."""
    if asked == called:
        return True
    shorter, longer = sorted((asked, called), key=len)
    return longer.endswith((f"/{shorter}", f":{shorter}"))


def includes_model(called: Collection[str], asked: str) -> bool:
    """Whether any of the `called` is the same model as `asked`."""
    return asked in called or any(is_same_model(asked, model) for model in called)


def may_reason(route: Route) -> bool:
    """Whether the model may bill for more than the text that it shows."""
    return not _NO_REASONING.search(route.model)


def is_listed(route: Route) -> bool:
    """Whether genai-prices has a price for the model."""
    return _rates(route.provider.priced_as, route.model, _TIER_STEP, ()) is not None


def price(route: Route, input_tokens: int, output_tokens: int, *, batch: bool = False) -> float | None:
    """The listed price of so many plain tokens in US dollars, or None where there is none."""
    return _plain_price(route.provider.priced_as, route.model, input_tokens, output_tokens, _BATCH if batch else ())


def total_cost(
    charges: Sequence[Charge], route: Route, usage_format: tuple[str, str], *, batch: bool
) -> tuple[float | None, bool]:
    """What is known of a reply's bill in US dollars, and whether that is only a part of it."""
    total, has_unknown = None, False
    for charge in charges:
        cost = _cost(charge, route, usage_format, batch=batch)
        if cost is None:
            has_unknown = True
        else:
            total = (total or 0) + cost
    return total, has_unknown and total is not None


def _cost(charge: Charge, route: Route, usage_format: tuple[str, str], *, batch: bool) -> float | None:
    """The listed price of one charge in US dollars, or None if it is not known."""
    provider, units = route.provider.priced_as, charge.units
    if not provider or not (units or charge.source):
        return None
    model = _billed_model(charge.model, route)
    context = _BATCH if batch else tuple(charge.context.items())
    if charge.source is None and not any(units.values()):
        return 0.0
    if charge.source is None and units.keys() == _PLAIN_UNITS:
        return _plain_price(provider, model, int(units["input_tokens"]), int(units["output_tokens"]), context)
    for usage in _usage_candidates(charge, usage_format):
        with suppress(ValueError):  # its details contradict each other, so they are left out
            return _listed_price(provider, model, usage, context) or None
    return None


def _billed_model(named: str, route: Route) -> str:
    """The model to price: the one that the reply names, or the one that was asked if that name has no price."""
    if not named or named == route.model:
        return route.model
    if route.provider.priced_as == "azure":  # what was asked is a deployment, which can have any name
        return named
    if _rates(route.provider.priced_as, named, _TIER_STEP, ()) is None:  # a proxy's own name for it
        return route.model
    return named


def _usage_candidates(charge: Charge, usage_format: tuple[str, str]) -> list["Usage"]:
    """The usages to try pricing, best first: the reply's full details with our own counts, then our counts alone."""
    from genai_prices import Usage
    from genai_prices.data import providers

    usages = []
    if charge.source is not None:
        reader = next(provider for provider in providers if provider.id == usage_format[0])
        with suppress(ValueError):
            _, usage = reader.extract_usage(charge.source, api_flavor=usage_format[1])
            for unit, count in charge.units.items():
                setattr(usage, unit, count)
            usages.append(usage)
    if charge.units:
        usages.append(Usage(**charge.units))
    return usages


def _plain_price(provider: str, model: str, read: int, written: int, context: _Context) -> float | None:
    top = max(1, math.ceil(read / _TIER_STEP)) * _TIER_STEP
    rates = _rates(provider, model, top, context)
    if rates is None:
        return None
    per_call, per_input, per_output = rates
    return (per_call + per_input * read + per_output * written) or None


@cache
def _rates(provider: str, model: str, top: int, context: _Context) -> tuple[float, float, float] | None:
    """The price of a call, an input token and an output token, for inputs just under `top`. None if not listed.

    Asking the library about every plain call would take a seventh of a fast run.
    """
    if not provider:
        return None
    from genai_prices import Usage

    def listed(read: int, written: int) -> float | None:
        return _listed_price(provider, model, Usage(input_tokens=read, output_tokens=written), context)

    # Within one tier the price is linear, so three points give its rates.
    whole, less, more = listed(top, 0), listed(top - _TIER_STEP + 1, 0), listed(top, _TIER_STEP)
    if whole is None or less is None or more is None:
        return None
    per_input = (whole - less) / (_TIER_STEP - 1)
    return round(whole - top * per_input, 12), per_input, (more - whole) / _TIER_STEP


def _listed_price(provider: str, model: str, usage: "Usage", context: _Context) -> float | None:
    from genai_prices import calc_price

    factor = 1.0
    if tuned := _FINE_TUNED.match(model):
        model, factor = tuned[1] or tuned[2], _USUAL_FINE_TUNING_FACTOR
        for base, own_factor in _FINE_TUNING_FACTORS.items():
            if re.match(base, model):
                factor = own_factor
    try:
        return factor * float(calc_price(usage, model, provider_id=provider, price_context=dict(context)).total_price)
    except LookupError:
        return None
