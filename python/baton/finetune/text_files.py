"""Reads the lines of a text file."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from baton.error import Error

# A million tokens, written with JSON's escapes, are well within it.
LONGEST_LINE = 32_000_000
# UTF-32's first starts as UTF-16's does.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
NAME_IT = "save it as UTF-8, or name its encoding with --encoding, such as cp1252 or shift_jis"


def open_text(file: Path, encoding: str | None = None) -> TextIO:
    """A byte-order mark wins over `encoding`."""
    with file.open("rb") as raw:
        start = raw.read(4)
    marked = (name for mark, name in BYTE_ORDER_MARKS.items() if start.startswith(mark))
    try:
        return file.open(encoding=next(marked, encoding or "utf-8"))
    except LookupError as error:
        raise Error(f"--encoding {encoding} is no encoding of text", "name one such as cp1252") from error


def lines_of(file: Path, encoding: str | None) -> Iterator[str]:
    with open_text(file, encoding) as text:
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), start=1):
            if len(line) > LONGEST_LINE:
                raise Error(
                    f"line {number} of {file} has more than {LONGEST_LINE:,} characters",
                    "write one record a line, and split long documents into several",
                )
            if "\0" in line:
                raise Error(
                    f"line {number} of {file} holds a zero byte, so it is no {text.encoding} text", NAME_IT
                )
            # DOS ends a file with this.
            yield line.removesuffix("\x1a")
