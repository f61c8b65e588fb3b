"""Telling a model's reasoning from its answer, where both come as one text. This is the only place that does."""

import re

_TAG = re.compile(r"<(/?)(?:think|thinking|thought)>|\[(/?)THINK\]|◁(/?)think▷", re.IGNORECASE)
_FINAL_CHANNEL = re.compile(r"<\|channel\|>final<\|message\|>")  # gpt-oss, from a server that does not parse it
_CHANNEL_MARK = re.compile(r"<\|(?:start\|>assistant|channel\|>analysis|message\|>|end\|>|return\|>)")
_OPENING_QUOTE = re.compile(r"""(?:^|[\s(\[{:,])[`'"“‘]\Z""")
_NAMED = re.compile(r" (?:tags?|blocks?|tokens?|and|or)\b")
_MORE_ON_LINE = re.compile(r" ++[^\r\n]")


def split_reasoning(text: str) -> tuple[str, str]:
    """The answer and the reasoning. A text with no reasoning comes back as it is.

    Reasoning stands between tags such as `<think>` and `</think>`. Some models leave out the first tag,
    and a reply that is cut off lacks the second, so that its answer is empty. A tag that is quoted or
    talked about, as in "the <think> tag", is part of the answer. So is one with no partner that stands
    between spaces in the middle of a line.
    """
    if not ("<" in text or "[" in text or "◁" in text):  # true of most texts, and far quicker to find out
        return text, ""
    if "<|channel|>" in text:
        reasoning, *answer = _FINAL_CHANNEL.split(text, maxsplit=1)
        if answer or "<|channel|>analysis" in text:
            return _CHANNEL_MARK.sub("", "".join(answer)).strip(), _CHANNEL_MARK.sub("", reasoning).strip()
    thoughts: list[str] = []
    answer, position, is_open, in_quotation = [], 0, False, False
    tags = list(_TAG.finditer(text))
    last_closing = max((tag.start() for tag in tags if "/" in tag[0]), default=-1)
    for tag in tags:
        closes = "/" in tag[0]
        if _is_mentioned(text, tag):
            in_quotation = not closes and not is_open
            continue
        if closes and in_quotation and text[tag.start() - 1] != "\n":  # the end of a quoted pair
            in_quotation = False
            continue
        has_partner = is_open if closes else tag.start() < last_closing
        if not has_partner and _is_mid_line(text, tag):
            continue
        if (is_open and not closes) or (closes and not is_open and thoughts):
            continue
        (thoughts if closes else answer).append(text[position : tag.start()])
        position, is_open, in_quotation = tag.end(), not closes, False
    if not position:
        return text, ""
    (thoughts if is_open else answer).append(text[position:])
    return " ".join(filter(None, map(str.strip, answer))), "\n\n".join(filter(None, map(str.strip, thoughts)))


def _is_mid_line(text: str, tag: re.Match[str]) -> bool:
    before = text[max(0, tag.start() - 80) : tag.start()].rpartition("\n")[2]
    return before.endswith(" ") and not before.isspace() and bool(_MORE_ON_LINE.match(text, tag.end()))


def _is_mentioned(text: str, tag: re.Match[str]) -> bool:
    before = text[max(0, tag.start() - 2) : tag.start()]
    return bool(_OPENING_QUOTE.search(before)) or (before.endswith(" ") and bool(_NAMED.match(text, tag.end())))
