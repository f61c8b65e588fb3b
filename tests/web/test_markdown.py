"""The tree that the page draws for a model's Markdown."""

import json
import random
import re

import pytest

from tastetest.web.markdown import markdown_tree

TAGS = {"p", "pre", "code", "em", "strong", "heading", "caption", "hr", "blockquote", "ul", "ol", "li"}
TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


def shown(text):
    def words(node):
        if isinstance(node, str):
            return node
        if isinstance(node[0], int):
            return text[node[0] : node[1]]
        assert node[0] in TAGS
        return "".join(map(words, node[1:]))

    tree = markdown_tree(text)
    return text if tree is None else "".join(map(words, tree))


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 and 2**3**4 and (a)*x + x*(b)",
        "__init__ calls _a_ in snake_case_name",
        "$a *b* c$ and \\(a *b* c\\) and $$a *b* c$$",
        "src/*/a/*/b, and /* one */ x /* two */",
        "C:\\dir\\*.txt and \\{x\\} and &lt;b&gt; <b>x</b> ~~y~~",
        '[a]: http://x.test "title"\n[a] ![b](c) <http://x.test>',
        "if x:\n    return 1",
    ],
)
def test_what_only_looks_like_markup_stays_as_written(text):
    assert shown(f"**x**\n\n{text}") == f"x{text}"


def test_prices_are_no_formula():
    assert shown("**$5** or *less*, not **$6**") == "$5 or less, not $6"


def test_a_row_longer_than_its_header_keeps_its_cells():
    assert "|x| = 3" in shown("| a | b |\n|-|-|\n| size | |x| = 3 |")


def test_no_word_number_or_bracket_is_ever_dropped():
    draw = random.Random(0)
    parts = ["a", "long enough words", "7", "1. ", "- ", "+ ", "> ", "# ", "*", "**", "_", "`", "```", "$", "$$", "😀"]
    parts += ["|", "|-|-|", "\\", "\\[", "\\]", "[", "](", ")", "\n", "\n", "\n\n", "\r\n", "    ", " ", "<b>", "==="]
    for _ in range(1000):
        text = "".join(draw.choices(parts, k=draw.randint(1, 25)))
        assert re.findall(r"[\w+$=()[\]😀]", shown(text)) == re.findall(r"[\w+$=()[\]😀]", text), text


def test_the_tree_does_not_repeat_the_text():
    text = "\n\n".join(f"**Step {n}.** " + "Some words of an ordinary paragraph. " * 6 for n in range(10))
    assert len(json.dumps(markdown_tree(text), separators=(",", ":"))) < len(text) / 4


@pytest.mark.parametrize("start", ["> ", "- ", "*", "**a "])
def test_deep_nesting_loses_nothing(start):
    assert "the end" in shown(start * 3000 + "the end" + "*" * 3000)


def test_a_text_with_a_secret_is_not_cut_into_parts_that_masking_would_shift():
    assert markdown_tree("Send **this** header: Bearer tok3n4567890abcdefghij12 and then wait for it.") is None
