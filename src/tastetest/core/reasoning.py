"""Telling a model's reasoning from its answer, where both come as one text. This is the only place that does."""

import re

_TAG = re.compile(r"<(/?)(?:think|thinking|thought)>|\[(/?)THINK\]|◁(/?)think▷", re.IGNORECASE)
_FINAL_CHANNEL = re.compile(r"<\|channel\|>final<\|message\|>")  # gpt-oss, from a server that does not parse it
_CHANNEL_MARK = re.compile(r"<\|(?:start\|>assistant|channel\|>analysis|message\|>|end\|>|return\|>)")
_QUOTES = "`'\"“‘"
_NAMED = re.compile(r" (?:tags?|blocks?|tokens?|and|or)\b")


def split_reasoning(text: str) -> tuple[str, str]:
    """The answer and the reasoning. A text with no reasoning comes back as it is.

    Reasoning stands between tags such as `<think>` and `</think>`. Some models leave out the first tag,
    and a reply that is cut off lacks the second, so that its answer is empty. A tag that is quoted or
    talked about, as in "the <think> tag", is part of the answer.
    """
    if "<|channel|>" in text:
        reasoning, *answer = _FINAL_CHANNEL.split(text, maxsplit=1)
        if answer or "<|channel|>analysis" in text:
            return _CHANNEL_MARK.sub("", "".join(answer)).strip(), _CHANNEL_MARK.sub("", reasoning).strip()
    answer, thoughts, position, is_open = [], [], 0, False
    for tag in _TAG.finditer(text):
        closes = "/" in tag[0]
        if _is_mentioned(text, tag) or (is_open and not closes) or (closes and not is_open and thoughts):
            continue
        (thoughts if closes else answer).append(text[position : tag.start()])
        position, is_open = tag.end(), not closes
    if not position:
        return text, ""
    (thoughts if is_open else answer).append(text[position:])
    return " ".join(filter(None, map(str.strip, answer))), "\n\n".join(filter(None, map(str.strip, thoughts)))


def _is_mentioned(text: str, tag: re.Match[str]) -> bool:
    before, after = text[tag.start() - 1 : tag.start()], text[tag.end() : tag.end() + 1]
    is_quoted = before == "`" == after or (bool(before) and before in _QUOTES and after in "'\"”’" and bool(after))
    return is_quoted or (before == " " and bool(_NAMED.match(text, tag.end())))
