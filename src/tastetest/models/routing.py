"""From a model's name to its provider, address and key."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import find_dotenv, load_dotenv

from ..core.errors import UsageError, log
from ..core.secrets import public_address, remember_secret

TINY_MODEL = "local/HuggingFaceTB/SmolLM2-135M-Instruct"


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
        if _setting(self.other_key_variable) and not _setting(self.key_variable):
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
_BY_NAME = {"openai": r"gpt-|chatgpt-|o\d|ft:", "anthropic": r"claude-", "gemini": r"gemini-"}
_OPEN_WEIGHTS = re.compile(r"gpt-(?:oss|j|neo|2|sw3)")  # named like OpenAI's hosted models, but anyone can serve them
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
        key = _setting(variable)
        if not key and not self.key_optional:
            raise UsageError(
                f"{self.model} needs a key: set {variable} in the environment or in .env (see .env.example)."
            )
        if not re.fullmatch(r"[!-~]*", key):
            raise UsageError(f"{variable} holds a space or a character that no key has. Paste the key again.")
        remember_secret(key, variable)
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


def _setting(variable: str) -> str:
    load_env()
    return os.environ.get(variable, "").strip() if variable else ""


def maker_of(model: str) -> str | None:
    """The provider that a name such as `gpt-4o` plainly belongs to."""
    return next((provider for provider, start in _BY_NAME.items() if re.match(start, model)), None)


def route(name: str) -> Route:
    """Where `complete()` sends a call to the model `name`."""
    prefix, _, rest = name.partition("/")
    by_name = maker_of(name)
    if prefix == "openai" and _OPEN_WEIGHTS.match(rest) and _is_elsewhere(_setting("OPENAI_BASE_URL")):
        provider, model = PROVIDERS["openai"], name  # here the prefix is part of the server's own name for it
    elif prefix in PROVIDERS and rest:
        provider, model, by_name = PROVIDERS[prefix], rest, None
    elif by_name:
        provider, model = PROVIDERS[by_name], name
    elif name and _setting("OPENAI_BASE_URL"):
        provider, model = PROVIDERS["openai"], name
    else:
        prefixes = ", ".join(f"{provider}/" for provider in PROVIDERS)
        raise UsageError(f"Which provider serves '{name}'? Put one of these before the name: {prefixes}.")
    if provider.name == "local":
        return Route(provider, model, key_optional=True)

    own_url = _setting(provider.url_variable)
    url = own_url or provider.url
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise UsageError(f"Set {provider.url_variable} to the server's address, starting with https:// or http://.")
    if provider.name == "azure" and "/openai/" not in url:
        url = url.rstrip("/") + "/openai/v1/"
    if provider.name == "ollama" and "/v1" not in urlsplit(url).path:
        url = url.rstrip("/").removesuffix("/api") + "/v1"
    self_hosted = False
    if own_url and provider.name in ("openai", "anthropic"):
        self_hosted = not by_name or bool(_OPEN_WEIGHTS.match(model))
        biller = _provider_at(url, model, provider.name)
        provider = replace(provider, priced_as=biller.priced_as, replies_tell_price=biller.replies_tell_price)
    return Route(provider, model, url, key_optional=self_hosted or not provider.key_variable)


def _is_elsewhere(openai_url: str) -> bool:
    return bool(openai_url) and not (urlsplit(openai_url).hostname or "").endswith("api.openai.com")


def _provider_at(url: str, model: str, protocol_maker: str) -> Provider:
    """Who bills for a call to `model` at `url`."""
    if _AZURE_ADDRESS.search(url):
        return PROVIDERS["azure"]
    host = urlsplit(url).hostname or ""
    for known in PROVIDERS.values():
        if urlsplit(known.url).hostname == host != "localhost":
            return known
    # A proxy or a server of one's own: only the names of a maker's hosted models have that maker's prices.
    maker = None if _OPEN_WEIGHTS.match(model) else maker_of(model)
    return Provider(protocol_maker, priced_as=PROVIDERS[maker].priced_as if maker else "")


def observed_route(url: str, model: str, protocol_maker: str) -> Route:
    """The route of a request that the user's own client sends to the API at `url`."""
    provider = replace(
        _provider_at(url, model, protocol_maker),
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


def default_model(flag: str = "--model") -> str:
    """A cheap model of the first provider that has a key, or else a tiny local one. Says which."""
    for provider in PROVIDERS.values():
        if provider.cheap_model and _setting(variable := provider.key_variable_in_use):
            log.info(f"No {flag} given: using {provider.cheap_model}, since {variable} is set.")
            return provider.cheap_model
    if _setting("AZURE_OPENAI_API_KEY"):
        raise UsageError(f"Azure has no default model. Name your deployment: {flag} azure/DEPLOYMENT.")
    worth = "its verdicts mean nothing" if flag == "--judge-model" else "its scores say nothing about a larger model"
    log.info(
        f"No {flag} given and no API key found: using {TINY_MODEL} on the CPU. "
        f"This tiny model only shows the workflow; {worth}."
    )
    return TINY_MODEL
