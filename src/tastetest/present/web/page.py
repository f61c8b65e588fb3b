"""The page as one HTML document, with its scripts, its style and any data inside it."""

import base64
import html
import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from string import Template

from ...core.secrets import mask

_STATIC = Path(__file__).parent / "static"


def as_json(value: object) -> str:
    return mask(json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=str))


def data_block(name: str, value: object) -> str:
    """Data for the scripts, in which no text can end the element."""
    text = as_json(value).replace("<", "\\u003c")
    return f'<script type="application/json" data-name="{html.escape(name)}">{text}</script>\n'


def document(settings: Mapping[str, object], blocks: Iterable[str] = (), plain_text: str = "") -> Iterator[str]:
    """The page in parts. `blocks` come last, so that the first screen need not wait for them all.

    `plain_text` is for readers that run no script, such as a mail preview.
    """
    # The modules import each other by bare names, which this map leads to their text.
    modules = {
        path.stem: "data:text/javascript;base64," + base64.b64encode(path.read_bytes()).decode()
        for path in sorted(_STATIC.glob("*.js"))
    }
    yield Template((_STATIC / "page.html").read_text(encoding="utf-8")).substitute(
        nonce=secrets.token_urlsafe(16),
        connect="'self'" if settings["served"] else "'none'",
        style=(_STATIC / "page.css").read_text(encoding="utf-8"),
        modules=as_json({"imports": modules}),
        settings=data_block("settings", settings),
        plain_text=html.escape(plain_text),
    )
    yield from blocks
    yield "</body>\n</html>\n"
