"""Reads CSV and TSV files as spreadsheets and people write them. Cells stay text."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from baton.error import Error
from baton.finetune.text_files import LONGEST_LINE, lines_of

MOST_LINES_ABOVE_HEADER = 200
QUOTE_CELLS = "put a cell in quotes if it holds the separator, a quote or a line break, and double its quotes"


class Header(NamedTuple):
    # How many lines it ends.
    line: int
    text: str
    separator: str
    titles: list[str]


def titles_in(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def names_a_form(titles: list[str]) -> bool:
    return bool({"messages", "text"} & {*titles}) or {"prompt", "completion"} <= {*titles}


def find_header(lines: Iterator[str], separators: str) -> Header | None:
    """The first line with the titles of a form, or else the first of all."""
    headers = []
    for number, line in enumerate(islice(lines, MOST_LINES_ABOVE_HEADER), start=1):
        if declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*\n?', line, re.IGNORECASE):
            separators = declared[1]
            continue
        splits = [
            Header(
                number, line, each, titles_in(next(csv.reader([line], delimiter=each, skipinitialspace=True)))
            )
            for each in separators
        ]
        header = max(splits, key=lambda split: (names_a_form(split.titles), len(split.titles)))
        if any(header.titles):
            headers.append(header)
    for header, following in zip(headers, [*headers[1:], None], strict=False):
        # A sheet's title may be "Messages".
        is_title = sum(map(bool, header.titles)) == 1 and following and names_a_form(following.titles)
        if names_a_form(header.titles) and not is_title:
            return header
    return headers[0] if headers else None


def is_as_quoted_by_a_writer(cell: str) -> bool:
    """A writer quotes the whole of a cell, and only where it must. Excel also does so for a comma."""
    inner = cell[1:-1]
    is_enclosed = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in inner.replace('""', "")
    return is_enclosed and ('"' in inner or "," in inner or not inner)


def has_bare_quotes(body: Callable[[], Iterator[str]], header: Header, file: Path) -> bool:
    """Whether a TSV file has one record a line, with quotes that are a part of the text."""
    if header.separator != "\t" or '"' in header.text:
        return False
    found = False
    for line in filter(str.strip, body()):
        cells = line.removesuffix("\n").split("\t")
        if len(cells) != len(header.titles):
            return False
        found = found or any('"' in cell and not is_as_quoted_by_a_writer(cell) for cell in cells)
    if found and len(header.titles) == 1:
        try:
            spans_lines = [
                "\n" in "".join(cells) for cells in csv.reader(body(), delimiter="\t", strict=True)
            ]
        except csv.Error:
            return True
        if any(spans_lines):
            raise Error(
                f"cannot tell whether the quotes in {file} join lines or are a part of the text",
                "save it as JSON Lines, or as CSV",
            )
    return found


def read_table(file: Path, encoding: str | None) -> Iterator[tuple[int, dict[str, str]]]:
    csv.field_size_limit(LONGEST_LINE)
    header = find_header(lines_of(file, encoding), "\t,;" if file.suffix.lower() == ".tsv" else ",;\t")
    if header is None:
        return
    for title in ("messages", "prompt", "completion", "text", "tools", "system"):
        if header.titles.count(title) > 1:
            raise Error(f"{file} has two columns titled '{title}'", "rename the one not to train on")

    def body() -> Iterator[str]:
        return islice(lines_of(file, encoding), header.line, None)

    reader = csv.reader(
        body(),
        delimiter=header.separator,
        quoting=csv.QUOTE_NONE if has_bare_quotes(body, header, file) else csv.QUOTE_MINIMAL,
        skipinitialspace=f"{header.separator} " in header.text,
        strict=True,
    )
    width = max(place for place, title in enumerate(header.titles, start=1) if title)
    line = header.line + 1
    try:
        for number, cells in enumerate(reader, start=1):
            if "".join(cells[width:]).strip():
                raise Error(
                    f"cannot read {file}: Expected {width} fields in line {line}, saw {len(cells)}",
                    QUOTE_CELLS,
                )
            # Files that were joined repeat their header.
            if "".join(cells).strip() and (width == 1 or titles_in(cells) != header.titles):
                yield number, {title: cell for title, cell in zip(header.titles, cells, strict=False) if cell}
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise Error(f"cannot read the record at line {line} of {file}: {error}", QUOTE_CELLS) from error
