"""Refuses the strings that Python can hold, and a command line or a file cannot."""

import os
from collections.abc import Iterable
from pathlib import Path

from baton.error import Error

# Linux's limit for one argument.
LONGEST_WORD = (128 << 10) - 1


def check_words(words: Iterable[str | Path]) -> None:
    """A path may have bytes that are no UTF-8."""
    for word in map(str, words):
        try:
            spelled = os.fsencode(word)
        except UnicodeEncodeError:
            raise Error(f"{word!r:.200} holds a lone surrogate", "spell it with whole characters") from None
        if b"\0" in spelled:
            raise Error(f"{word!r:.200} holds a null character", "leave that out")
        if len(spelled) > LONGEST_WORD:
            raise Error(f"{word!r:.200} is longer than 128 KiB", "pass a shorter value")


def check_names(names: Iterable[object], kind: str) -> None:
    for name in map(str, names):
        if any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in name):
            raise Error(f"the name of the {kind} {name!r:.200} is no text that UTF-8 can spell", "rename it")
