"""The providers of models, and the route of a call: who serves it, where, and who bills for it."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import find_dotenv, load_dotenv

from ..core.errors import UsageError
from ..core.secrets import public_address, remember_secret


@dataclass(frozen=True)
class Provider:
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
_BY_NAME = {"openai": r"gpt-|chatgpt-|o\d|ft:", "anthropic": r"claude-", "gemini": r"gemini-"}
# Makers of hosted models that only the user's own client can call, by their ids in genai-prices.
_PRICED_BY_NAME = {"cohere": r"(?:embed|rerank)-(?:\w+-)*v\d", "voyageai": r"voyage-"}
OPEN_WEIGHTS = re.compile(r"gpt-(?:oss|j|neo|2|sw3)")  # named like OpenAI's hosted models, but anyone can serve them
# genai-prices knows these, but they also serve storage, logins and people's own apps.
_SHARED_HOST = re.compile(r"(?<!generativelanguage)(?<!aiplatform)\.googleapis\.com$|azure-api\.net$|\.modal\.\w+$")
_AZURE_ADDRESS = re.compile(r"^https?://[^/]*\.azure\.(?:com|us|cn)(?:[:/]|$)|/openai/deployments/")


@dataclass(frozen=True)
class Route:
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
        """The route by which to price a reply that names `model`. A deployment's own name can be anything."""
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


@cache
def load_env(folder: Path | None = None) -> None:
    """Read `.env` in `folder`, or else in or above the working folder. The environment wins over it."""
    path = folder / ".env" if folder else find_dotenv(usecwd=True)
    try:
        if path:
            load_dotenv(path, encoding="utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def env_setting(variable: str) -> str:
    load_env()
    return os.environ.get(variable, "").strip() if variable else ""


def maker_of(model: str) -> str | None:
    """The provider that a name such as `gpt-4o` plainly belongs to."""
    return next((provider for provider, start in _BY_NAME.items() if re.match(start, model)), None)


def provider_at(url: str, model: str, protocol_maker: str) -> Provider:
    """Who bills for a call to `model` at `url`."""
    if _AZURE_ADDRESS.search(url):
        return PROVIDERS["azure"]
    host = urlsplit(url).hostname or ""
    for known in PROVIDERS.values():
        if urlsplit(known.url).hostname == host != "localhost":
            return known
    if listed := _listed_provider(url):
        return Provider(protocol_maker, priced_as=listed)
    # A proxy or a server of one's own: only the names of a maker's hosted models have that maker's prices.
    maker = None if OPEN_WEIGHTS.match(model) else maker_of(model)
    if maker:
        return Provider(protocol_maker, priced_as=PROVIDERS[maker].priced_as)
    seller = next((seller for seller, start in _PRICED_BY_NAME.items() if re.match(start, model)), "")
    return Provider(protocol_maker, priced_as=seller)


def _listed_provider(url: str) -> str:
    """The id of the provider that genai-prices knows at this address, or else nothing."""
    if not url.startswith("https://"):
        return ""
    from genai_prices.data import providers

    return next((provider.id for provider in providers if re.match(provider.api_pattern, url)), "")


@lru_cache(maxsize=256)
def is_provider(url: str) -> bool:
    """Whether an address surely belongs to the API of a provider of models."""
    return not _SHARED_HOST.search(urlsplit(url).hostname or "") and bool(_listed_provider(url))


def observed_route(url: str, model: str, protocol_maker: str, *, is_widely_served: bool) -> Route:
    """The route of a request that the user's own client sends to the API at `url`.

    Unless anyone may serve a model in its protocol, an unknown address is taken for a proxy of that protocol's maker.
    """
    provider = provider_at(url, model, protocol_maker)
    provider = replace(
        provider,
        priced_as=provider.priced_as or ("" if is_widely_served else protocol_maker),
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
