"""Reads the user's file of text or chats."""

import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from baton.error import Error
from baton.finetune.tables import read_table
from baton.finetune.text_files import NAME_IT, lines_of, open_text

FORMS = (
    "give each row 'messages', or 'prompt' and 'completion', or 'text'; "
    "or all 'prompt', 'chosen' and 'rejected'"
)
Records = Iterator[tuple[int, Any]]


@contextmanager
def naming_row(file: Path, number: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"{file}, row {number}: {error.message}", error.help) from error
    except RecursionError as error:
        raise Error(f"{file}, row {number}: it is nested hundreds of levels deep", FORMS) from error


def read_json(file: Path, encoding: str | None) -> Records:
    """Record by record. Read by column, "2020-01-01" would become a date, and a null look like no field."""
    with open_text(file, encoding) as text:
        if (start := text.read(4096)).lstrip().startswith("[") and "\0" not in start:
            yield from enumerate(json.loads(start + text.read()), start=1)
            return
    for number, line in enumerate(lines_of(file, encoding), start=1):
        with naming_row(file, number):
            try:
                record = json.loads(line.strip() or "{}")
            except ValueError as error:
                raise Error(
                    f"this is no JSON: {getattr(error, 'msg', error)}", "write one object a line"
                ) from error
        yield number, record


def as_written(value: Any, kind: Any, *, in_arguments: bool = False) -> Any:
    """Parquet gives each record the fields of all, and a template would take those for present."""
    if value is not None and isinstance(kind, pa.JsonType):
        return json.loads(value)
    if isinstance(value, list) and pa.types.is_map(kind):
        return {key: as_written(item, kind.item_type) for key, item in value}
    if isinstance(value, list):
        return [as_written(item, kind.value_type, in_arguments=in_arguments) for item in value]
    if not isinstance(value, dict):
        return value
    if in_arguments and (empty := [key for key, item in value.items() if item is None]):
        raise Error(
            f"Parquet cannot tell whether the tool call's argument '{empty[0]}' is null or not given",
            "store the arguments as JSON text, or save the chats as JSON Lines",
        )
    return {
        key: as_written(item, kind.field(key).type, in_arguments=in_arguments or key == "arguments")
        for key, item in value.items()
        if item is not None
    }


def read_parquet(file: Path, _encoding: str | None) -> Records:
    with file.open("rb") as raw:
        table = pq.ParquetFile(raw, arrow_extensions_enabled=True)
        kind = pa.struct(table.schema_arrow)
        records = (record for batch in table.iter_batches(256) for record in batch.to_pylist())
        for number, record in enumerate(records, start=1):
            with naming_row(file, number):
                written = as_written(record, kind)
            yield number, written


READERS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
    **dict.fromkeys((".csv", ".tsv"), read_table),
    ".parquet": read_parquet,
}


def read_records(file: Path, encoding: str | None = None) -> Generator[tuple[int, dict[str, Any]]]:
    """Each row's number, and its fields that hold something, by their titles in lower case."""
    if not file.is_file():
        raise Error(f"there is no file {file}", "give one file of JSON Lines, CSV or Parquet")
    if (reader := READERS.get(file.suffix.lower())) is None:
        raise Error(f"cannot tell the format of {file}", f"end its name in one of {', '.join(READERS)}")
    try:
        for number, record in reader(file, encoding):
            if not isinstance(record, dict):
                raise Error(f"{file}, row {number}: this is no JSON object", FORMS)
            if fields := {title.strip().lower(): item for title, item in record.items() if item is not None}:
                yield number, fields
    except UnicodeError as error:
        raise Error(
            f"{file} is no {encoding or 'UTF-8'} text: {getattr(error, 'reason', error)}", NAME_IT
        ) from error
    except (OSError, ValueError, RecursionError, pa.ArrowException) as error:
        raise Error(
            f"cannot read {file}: {str(error).strip()}",
            "save it as Parquet, as CSV or with one JSON object a line, under a name that says which",
        ) from error
