"""The tags that mark a model's reasoning, which is never its answer."""

import re
from typing import NamedTuple


class _Tags(NamedTuple):
    """Three regular expressions."""

    opening: str
    closing: str
    # What ends reasoning whose opening tag was in the chat template, and so is not in the reply.
    lone_closing: str


_CHANNEL = r"(?:<\|start\|>assistant)?<\|channel\|>"
# A server that drops special tokens leaves only "assistantfinal".
_FINAL_CHANNEL = rf"{_CHANNEL}final\s*(?:<\|constrain\|>\s*\w+\s*)?<\|message\|>|assistantfinal"
_TAGS = (
    _Tags("<think>", "</think>", "</think>"),
    _Tags("<thinking>", "</thinking>", "</thinking>"),
    _Tags(r"\[THINK\]", r"\[/THINK\]", r"\[/THINK\]"),
    # <|end|> may end the answer's channel too, so on its own it closes no reasoning.
    _Tags(f"{_CHANNEL}analysis", rf"<\|end\|>|(?={_FINAL_CHANNEL})", _FINAL_CHANNEL),
)
_PAIRS = [(re.compile(tags.opening), re.compile(tags.closing)) for tags in _TAGS]

OPENING = re.compile("|".join(tags.opening for tags in _TAGS))
LONE_CLOSING = re.compile("|".join(tags.lone_closing for tags in _TAGS))
END_OF_CHANNEL = re.compile(r"<\|(?:end|return)\|>\s*\Z")


def end_of_reasoning(text: str, start: int) -> int | None:
    """Where the reasoning that opens at `start` has ended, or None if it never does."""
    for opening, closing in _PAIRS:
        if opening.match(text, start):
            found = closing.search(text, start)
            if found:
                return found.end()
    return None
