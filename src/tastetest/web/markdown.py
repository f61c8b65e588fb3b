"""A model's Markdown as a tree for `static/markdown.js` to draw, with nothing dropped that could carry meaning.

Maths, links, images, HTML, backslashes and the markers of lists stay as they were written.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode

from ..core.secrets import mask

Node = str | list[Any]
"""A text; or a tag and its children; or the start and end of a part of the source, so that it is not sent twice."""

_LONGEST_TEXT = 100_000
_LONGEST_FORMULA = 5000
_SHORTEST_PART = 12
_MAY_HAVE_MARKUP = re.compile(r"[*`|]|^\s*(?:[-+#>~]|\d+[.)]\s|\$\$|\\\[|\\begin)", re.MULTILINE)
_MARKUP = re.compile(r"[\s*`#|:~>\\-]+")
_MATHS_BLOCK = re.compile(r"\$\$.*?\$\$|\\\[.*?\\\]|\\begin(\{[\w*]+\}).*?\\end\1", re.DOTALL)
# As in pandoc, a dollar that ends a formula has no space before it and no digit after it, so prices are none.
_AS_WRITTEN = re.compile(r"\$\$.+?\$\$|\$(?=\S)[^$\n`]+(?<=\S)\$(?!\d)|\\\(.+?\\\)|\\[\\*$`]")
_OPERAND_END = re.compile(r"[A-Za-z0-9)\]}/]\Z")


@lru_cache(maxsize=64)  # an answer is also the last reply of its transcript
def markdown_tree(text: str) -> list[Node] | None:
    """The blocks of a text, or None if it is to be shown as it is."""
    # Masking a secret on the way to the page would shift the parts.
    if len(text) > _LONGEST_TEXT or not _MAY_HAVE_MARKUP.search(text) or mask(text) != text:
        return None
    lines = re.split(r"\r\n?|\n", text)
    blocks: list[Node] = []
    try:
        for block in SyntaxTreeNode(_parser().parse(text)).children:
            start, end = block.map or (0, 0)
            source, nodes = "\n".join(lines[start:end]), _nodes(block)
            # Markdown itself drops some text, such as the cells of a row that is longer than its table's header.
            if _MARKUP.sub("", "".join(_texts(nodes))) != _MARKUP.sub("", source):
                nodes = [["pre", source]]
            blocks += nodes
        _refer_to_source(blocks, text, 0)
    except RecursionError:
        return None
    return blocks


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("zero").enable(
        ["backticks", "blockquote", "code", "emphasis", "fence", "heading", "hr", "list", "table"]
    )
    parser.block.ruler.before("table", "maths", _maths_block, {"alt": ["paragraph", "blockquote", "list"]})
    parser.inline.ruler.before("backticks", "as_written", _as_written)
    return parser


def _maths_block(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """The parser's rule for a displayed formula, whose lines may start with signs."""
    start = state.bMarks[line] + state.tShift[line]
    found = _MATHS_BLOCK.match(state.src, start, min(start + _LONGEST_FORMULA, state.eMarks[end_line - 1]))
    if found and not silent:
        state.line = line + found[0].count("\n") + 1
        token = state.push("maths", "pre", 0)
        token.content = state.getLines(line, state.line, state.blkIndent, False)
        token.map = [line, state.line]
    return bool(found)


def _as_written(state: StateInline, silent: bool) -> bool:
    """The parser's rule for a formula within a line, and for an escaped character."""
    found = _AS_WRITTEN.match(state.src, state.pos, min(state.pos + _LONGEST_FORMULA, state.posMax))
    if not found:
        return False
    if not silent:
        state.pending += found[0]
    state.pos = found.end()
    return True


def _nodes(node: SyntaxTreeNode, before: Node = "") -> list[Node]:
    """What one of the parser's nodes becomes. `before` is what precedes it in its line."""
    children: list[Node] = []
    for child in node.children:
        children += _nodes(child, children[-1] if children else "")
    match node.type:
        case "text":
            return [node.content] if node.content else []
        case "inline":
            return children
        case "em" | "strong" if _is_no_emphasis(node.markup, before, children):
            return [node.markup, *children, node.markup]
        case "code_inline":
            return [["code", node.content]]
        case "code_block":  # its indent may be that of code with no fence
            return [["pre", re.sub(r"(?m)^(?=.)", "    ", node.content.rstrip("\n"))]]
        case "fence" if node.info.strip():
            return [["caption", node.info], ["pre", node.content.removesuffix("\n")]]
        case "fence" | "maths":
            return [["pre", node.content.removesuffix("\n")]]
        case "heading":
            return [["heading", *children]]
        case "list_item":  # a dash may be a minus, and a number keeps the value that the model gave it
            return [["li", node.info + node.markup, *children]]
    return [[node.tag, *children]]


def _is_no_emphasis(markup: str, before: Node, children: Sequence[Node]) -> bool:
    """Whether the marks are more likely those of `__init__`, `2*3*4` or `*/`."""
    follows_an_operand = isinstance(before, str) and bool(_OPERAND_END.search(before[-1:]))
    return "_" in markup or follows_an_operand or next(_texts(children), "").startswith(("/", "."))


def _texts(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, str):
            yield node
        else:
            yield from _texts(node[1:])


def _refer_to_source(nodes: list[Any], source: str, start: int) -> int:
    """Replace each long text with its place in the source, from `start` on. Returns where the last one ends."""
    for place, node in enumerate(nodes):
        if isinstance(node, list):
            start = _refer_to_source(node, source, start)
        elif len(node) >= _SHORTEST_PART:  # which no tag is
            found = source.find(node, start)
            if found >= 0:
                start = found + len(node)
                nodes[place] = [found, start]
    return start
