"""JSON Lines, Parquet and Arrow, as people really save them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tests.lengths.models import Shifting
from tests.lengths.ragged import Ragged, sentences, write_lines


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    torch.manual_seed(0)
    return Ragged(tmp_path_factory.mktemp("records"), Shifting(), sentences(), "trace")


def table_of(rows):
    """With the types of `datasets`, and columns that the model does not take."""
    table = pa.Table.from_pylist(
        [row | {"text": "a b", "origin": {"page": 1}, "score": None} for row in rows]
    )
    narrow = {"input_ids": pa.large_list(pa.int32()), "attention_mask": pa.list_(pa.int8())}
    return table.cast(pa.schema([(field.name, narrow.get(field.name, field.type)) for field in table.schema]))


def write_arrow(rows, path, new_writer=pa.ipc.new_stream):
    table = table_of(rows)
    with new_writer(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=5)
    return path


def as_parquet(rows, folder):
    pq.write_table(table_of(rows), folder / "rows.parquet", row_group_size=7)
    return folder / "rows.parquet"


def as_saved_dataset(rows, folder):
    write_arrow(rows[:10], folder / "data-00000-of-00002.arrow")
    write_arrow(rows[10:], folder / "data-00001-of-00002.arrow")
    write_arrow(rows[:3], folder / "cache-1f2e.arrow")
    (folder / "state.json").write_text("{}")
    return folder


def as_arrow_file(rows, folder):
    return write_arrow(rows, folder / "rows.arrow", pa.ipc.new_file)


def as_shards(rows, folder):
    for number, start in ((2, 0), (10, 12)):
        write_lines(rows[start : start + 12], folder / f"part-{number}.jsonl")
    return folder


def from_windows(rows, folder):
    lines = "\r\n\r\n".join(json.dumps(row | {"text": "é"}, ensure_ascii=False) for row in rows)
    (folder / "rows.json").write_bytes(f"\ufeff{lines}\r\n  ".encode())
    return folder / "rows.json"


@pytest.mark.parametrize("write", [as_parquet, as_saved_dataset, as_arrow_file, as_shards, from_windows])
def test_each_kind_gives_the_same_training_and_leaves_no_copy(trial, tmp_path, monkeypatch, write):
    for name in ("data", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    trial.assert_exact(data=write(trial.rows, tmp_path / "data"), stages=2)
    assert not list((tmp_path / "temporary").iterdir())


FAULTS = {
    "no JSON": ('{"input_ids": [1, 2', ["is no JSON"]),
    "a list": ("[1, 2]", ["no object"]),
    "deep": ('{"a":' + "[" * 100_000, ["nested"]),
    "a field missing": ({"labels": None}, ["has no 'labels'"]),
    "empty": ({"input_ids": []}, ["'input_ids'", "is empty"]),
    "unequal": ({"labels": [1]}, ["'labels'", "length of 1", "equally long"]),
    "text": ({"input_ids": "two words"}, ["is text", "tokenize"]),
    "a null": ({"input_ids": [1, None]}, ["without nulls"]),
    "no list": ({"input_ids": 7}, ["levels of lists"]),
    "no token": (
        {"input_ids": [5, 999], "attention_mask": [1, 1], "labels": [1, 1]},
        ["999", "50 embeddings"],
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_record_is_named_with_its_line_before_the_first_step(trial, tmp_path, fault):
    change, words = FAULTS[fault]
    lines = ["", *map(json.dumps, trial.rows)]
    lines[20] = change if isinstance(change, str) else json.dumps(trial.rows[19] | change)
    (tmp_path / "bad.jsonl").write_text("\n".join(lines))
    trial.train(data=tmp_path / "bad.jsonl").refused(f"line 21 of {tmp_path / 'bad.jsonl'}", *words)
    assert not (trial.out / "metrics.jsonl").exists()


def test_a_bad_record_in_a_table(trial, tmp_path):
    rows = [row | {"labels": None} if index == 9 else row for index, row in enumerate(trial.rows)]
    trial.train(data=as_parquet(rows, tmp_path)).refused("record 10 of", "has no 'labels'")


def test_text_alone_says_how_to_tokenize(trial, tmp_path):
    trial.train(data=write_lines([{"text": "a b", "label": 1}], tmp_path / "a.jsonl")).refused(
        "'text'", "tokenizer"
    )


@pytest.mark.parametrize("name", ["rows.parquet", "rows.arrow", "rows.jsonl"])
@pytest.mark.parametrize("contents", [b"", b"PAR1\xff\xff\xff\xff\x10\x00"])
def test_a_damaged_file(trial, tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    trial.train(data=tmp_path / name).refused(name)
