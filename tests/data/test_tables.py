"""CSV files of numbers and of labels give the right arrays, or a message that names the cause."""

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from tests.parity.command import baton

X = [[1234.5, -0.25], [2.0, 1e-3], [0.125, 7.0]]


class Probe(nn.Module):
    """Its outputs are the data, so that `baton eval` shows what was loaded."""

    def __init__(self):
        super().__init__()
        self.one = nn.Parameter(torch.ones(()))

    def forward(self, x, target):
        seen, labels = x * self.one, target * self.one
        return seen, labels, seen.mean() + labels.mean()


def evaluate(folder, text, encoding="utf-8", **flags):
    (folder / "table.csv").write_bytes(text.encode(encoding))
    for name in "abc":
        Image.new("RGB", (2, 2)).save(folder / f"{name}.png")
    torch.jit.script(Probe()).save(folder / "probe.pt")
    flags["encoding"] = None if encoding.startswith("utf") else encoding
    return baton("eval", folder / "probe.pt", data=folder / "table.csv", predictions=folder / "seen", **flags)


def loaded(folder, text, encoding="utf-8", **flags):
    evaluate(folder, text, encoding, **flags).succeeded()
    seen = load_file(folder / "seen")
    return seen["output_0"], seen["output_1"].tolist()


TABLES = {
    "plain": ("label,a,b\n2,1234.5,-0.25\n0,2,1e-3\n1,.125,+7", "utf-8"),
    "german": (
        "Messung;;\r\n\r\nGröße;Class;b;\r\n1.234,5;2;-0,25;\r\n2;0;1,00E-03\r\n;;\r\n0,125;1;7\r\n",
        "cp1252",
    ),
    "french": ("a\tb\tTarget\n1\u202f234,5\t\u22120,25\t2\n2\t0,001\t0\n0,125\t7\t1\n", "utf-16"),
    "quoted": ('"a\nlong title", "b",label\r"1,234.5", "-0.25",2.0\r2,0.001,0.0\r0.125,7,1.0\r', "utf-8-sig"),
    "russian": ("рост,вес,label\n1234.5,-0.25,я\n2,0.001,Д\n0.125,7,ж\n", "windows_1251"),
    "latin-1": ("label,ä,b\n2,1234.5,-0.25\n0,2,1e-3\n1,.125,+7", "latin-1"),
    "utf-32": ("label,ä,b\n2,1234.5,-0.25\n0,2,1e-3\n1,.125,+7", "utf-32"),
    "pandas": (",Unnamed: 0,a,b,label\n0,5,1234.5,-0.25,2\n1,3,2,0.001,0\n2,9,0.125,7,1\n", "utf-8"),
    "text-ids": ("a,ID,b,label\n1234.5,p1,-0.25,2\n2,p2,0.001,0\n0.125,p3,7,1\n", "utf-8"),
    "coordinates": ("x,y,label\n1234.5,-0.25,2\n2,0.001,0\n0.125,7,1\n", "utf-8"),
    "words": ("category,a,b\nzèbre,1234.5,-0.25\nAnt,2,0.001\nbee,0.125,7\n", "utf-8"),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_of_numbers_as_spreadsheets_save_it(tmp_path, kind):
    x, target = loaded(tmp_path, *TABLES[kind])
    assert x.equal(torch.tensor(X))
    assert target == [2, 0, 1]


LABELS = {
    "further-columns": ("image_name,patient,age,target\na,p1,40,1\nb,p2,,0\nc,p1,3,1\n", [1, 0, 1]),
    "any-titles": ("id_code,diagnosis\na,4\nb,0\nc,2\n", [4, 0, 2]),
    "one-hot": ("image_id,scab,rust,healthy\na,0,0,1\nb,1,0,0\nc,0,1,0\n", [2, 0, 1]),
    "pandas-index": (",id_code,diagnosis\n0,a,4\n1,b,0\n2,c,2\n", [4, 0, 2]),
    "unicode": (
        "file,label\na,Éclair\nb,e\u0301CLAIR\nc,Δέλτα\na,ΔΈΛΤΑ\nb,Straße\nc,STRASSE\n",
        [1, 1, 2, 2, 0, 0],
    ),
    "widths": ("file,label\na,cat\nb,\uff43\uff41\uff54\nc,dog\n", [0, 0, 1]),
    "unicode-tags": ("file,tags\na,Été mer\nb,e\u0301te\u0301\nc,MER\n", [[1, 1], [0, 1], [1, 0]]),
    "multi-hot": ("id,wet,dark\na,1,1\nb,0,0\nc,0,1\n", [[1, 1], [0, 0], [0, 1]]),
    "tags": ("image_name,tags\na,haze water\nb,road\nc,road haze\n", [[1, 0, 1], [0, 1, 0], [1, 1, 0]]),
    "tags-known-alone": ("image,labels\na,scab rust\nb,rust\nc,scab\n", [[1, 1], [1, 0], [0, 1]]),
    "numbered-tags": ("Id,Target\na,10 2\nb,2\nc,0 10\n", [[0, 1, 1], [0, 1, 0], [1, 0, 1]]),
    "several-words": ("file,label\na,polar bear\nb,bear\nc,polar bear\n", [1, 0, 1]),
    "score": ("file;score\na;0,5\nb;3\nc;2,25\n", [0.5, 3, 2.25]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_as_competitions_give_them(tmp_path, kind):
    text, expected = LABELS[kind]
    assert loaded(tmp_path, text)[1] == expected


def test_label_columns_can_be_named(tmp_path):
    text = "Id,Eyes,Blur,Pawpularity\na,1,0,63\nb,0,0,42\nc,1,1,28\n"
    evaluate(tmp_path, text).refused("line 2", "Pawpularity", "--label-column")
    assert loaded(tmp_path, text, label_column="pawpularity")[1] == [63, 42, 28]
    assert loaded(tmp_path, text, label_column=["Pawpularity", "Eyes"])[1] == [[63, 1], [42, 0], [28, 1]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("label,a,b\n1,2,3\n0,,3\n", ("line 3", "'a'")),
        ("label,a,b\n1,2,3\n0,2,NaN\n", ("line 3", "'NaN'", "'b'")),
        ("label,a,b\n1,2,3\n0,2,5,3\n", ("line 3", "4 cells")),
        ("label;a\n1;1.234\n0;2\n", ("line 2", "1.234 or 1234")),
        ("label;a\n1;0,5\n0;0.5\n", ("line 3", "decimal mark")),
        ("label,a\n1,2\n0,2\nTotal,4\n", ("line 4", "'total'")),
        ("1,2,3\n0,2,3\n", ("header",)),
        ("label,a,target\n1,2,1\n", ("'target'", "--label-column")),
        ("label,a,Label\n1,2,1\n", ("column 3", "may hold labels")),
        ("label,a,label_id\n1,2,1\n", ("'label_id'", "--ignore-column")),
        ("PassengerId,a,label\n1,2,1\n", ("'PassengerId'", "--feature-column")),
        ("a,,label\n1,2,1\n", ("'Unnamed: 1'",)),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, words):
    evaluate(tmp_path, text).refused("table.csv", *words)


def test_flags_say_what_a_column_is(tmp_path):
    text = "id,user_id,name,label,class,price\n7,1,Ann,0,3,0.5\n8,2,Bo,1,2,1.5\n"
    flags = {"label_column": "price", "ignore_column": "name"}
    x, target = loaded(tmp_path, text, feature_column=["class", "User ID"], **flags)
    assert (x.tolist(), target) == ([[1, 3], [2, 2]], [0.5, 1.5])
    evaluate(tmp_path, text, feature_column="clas", **flags).refused("'clas'", "did you mean class")


@pytest.mark.parametrize("name", ["table.csv", "rows.jsonl"])
def test_text_is_utf8_unless_a_mark_or_the_flag_says_otherwise(tmp_path, name):
    """The rows span many of the pieces that are decoded at once."""
    rows, is_table = range(20_000), name == "table.csv"
    lines = [f"{row},{'犬猫'[row % 2]}" if is_table else f'{{"犬": {row}}}' for row in rows]
    text = "\r\n".join(["x,label", *lines] if is_table else lines)

    def sample(saved_as, **flags):
        (tmp_path / name).write_bytes(text.encode(saved_as))
        return baton("sample", data=tmp_path / name, rows=len(rows), output=tmp_path / "seen", **flags)

    for saved_as, flag in (("shift_jis", "shift_jis"), ("utf-16", "cp1252"), ("utf-16-le", "utf-16-le")):
        sample(saved_as, encoding=flag).succeeded()
        seen = load_file(tmp_path / "seen")
        assert seen["x" if is_table else "犬"].flatten().tolist() == list(rows)
        assert not is_table or seen["target"].tolist() == [row % 2 for row in rows]
    sample("shift_jis").refused(f"line {1 + is_table} of", name, "--encoding")
    sample("utf-16-le").refused(name, "--encoding")
    sample("utf-8", encoding="klingon").refused("--encoding 'klingon'")
