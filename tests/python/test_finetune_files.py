"""The files that `baton.finetune` reads, as people and their programs save them."""

import json

import datasets
import pandas as pd
import pytest

from baton import Error
from baton.finetune.records import read_records
from baton.finetune.text_files import LONGEST_LINE
from tests.python.chats import TWO_TURNS, learnt, write_lines

LINES = '{"prompt": "a", "completion": "007"}\n\n{"prompt": "b", "completion": "é,\\nx"}\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows [1].jsonl", LINES),
        ("rows.jsonl", "\ufeff" + LINES.replace("\n", "\r\n")),
        ("rows.json", "[\n" + LINES.replace("\n\n", ",\n") + "]"),
        ("rows.csv", 'prompt, completion\na, 007\nb, "é,\nx"\n'),
        ("rows.csv", 'prompt,completion\na,007\nb,"é,\nx"\n'),
        ("rows.CSV", '\ufeffPrompt;Completion;\r\na;007;\r\n;;\r\nb;"é,\r\nx";\r\n'),
        ("rows.csv", 'sep=|\nprompt|completion\na|007\nb|"é,\nx"\n'),
        ("rows.csv", 'Messages;\n\nprompt;completion\na;007\n\nb;"é,\nx"'),
        ("rows.csv", 'Export, 3 May\n\nprompt;completion\ra;007\rb;"é,\rx"\r\x1a'),
        ("rows.tsv", 'prompt\tcompletion\na\t007\nb\t"é,\nx"\n'),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert learnt(tmp_path / name) == ["007</s>", "é,\nx</s>"]


def test_text_that_looks_like_a_date_or_a_number_stays_text(tmp_path):
    rows = write_lines(tmp_path / "rows.jsonl", [{"prompt": "42", "completion": "2020-01-01"}])
    assert learnt(rows) == ["2020-01-01</s>"]


def test_a_table_holds_chats_as_json(tmp_path):
    pd.DataFrame({"messages": [json.dumps(TWO_TURNS["messages"])]}).to_csv(tmp_path / "rows.csv")
    assert learnt(tmp_path / "rows.csv") == ["yes</s>assistant</s>"]


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
@pytest.mark.parametrize(("saved", "flag"), [("utf-16", None), ("utf-32", "cp1251"), ("cp1251", "cp1251")])
def test_the_encoding_is_the_byte_order_marks_or_the_flags(tmp_path, name, saved, flag):
    (tmp_path / name).write_text("text\nщи\n" if name == "rows.csv" else '{"text": "щи"}', encoding=saved)
    assert learnt(tmp_path / name, encoding=flag) == ["щи</s>"]


@pytest.mark.parametrize("saved", ["cp1251", "utf-16-le"])
def test_no_encoding_is_guessed(tmp_path, saved):
    (tmp_path / "rows.csv").write_text("text\nщи\n", encoding=saved)
    with pytest.raises(Error, match="--encoding"):
        learnt(tmp_path / "rows.csv")


@pytest.mark.parametrize(
    "answers", [['"Open', "plain", 'a disk of 5"'], ['"Yes," he said', "plain"], ['"Yes"', "plain"]]
)
def test_an_unquoted_tsv_keeps_its_rows_and_quotes_and_a_quoted_one_its_cells(tmp_path, answers):
    (tmp_path / "bare.tsv").write_text("prompt\tcompletion\n" + "".join(f"q\t{each}\n" for each in answers))
    pd.DataFrame({"prompt": "q", "completion": answers}).to_csv(tmp_path / "quoted.tsv", sep="\t")
    for name in ("bare.tsv", "quoted.tsv"):
        assert [fields["completion"] for _, fields in read_records(tmp_path / name)] == answers


def test_json_within_parquet_keeps_its_nulls(tmp_path):
    record = {"messages": [{"role": "user", "content": "a", "arguments": {"b": None}}]}
    features = datasets.Features({"messages": datasets.List(datasets.Json())})
    datasets.Dataset.from_list([record], features).to_parquet(tmp_path / "rows.parquet")
    assert list(read_records(tmp_path / "rows.parquet")) == [(1, record)]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", lambda: 'prompt,completion\na,"b\nc,d\n', "record at line 2 of"),
        ("a.csv", lambda: "text,Text\na,b\n", "two columns titled 'text'"),
        ("a.tsv", lambda: 'text\n"a\nb"\n', "cannot tell whether the quotes"),
        ("a.jsonl", lambda: '{"text": ' + "[" * 200_000, "row 1: it is nested"),
        ("a.jsonl", lambda: "x" * (LONGEST_LINE + 1), "line 1 of .* has more than"),
    ],
)
def test_a_file_that_is_ambiguous_or_past_a_limit_is_refused(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text())
    with pytest.raises(Error, match=expected):
        list(read_records(tmp_path / name))
