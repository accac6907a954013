"""What an export assumed of a size holds for each batch: Baton compiles again, or refuses."""

import math

import datasets
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import baton
from tests.parity.command import baton as command
from tests.parity.exporting import save_arrays
from tests.python.live import assert_trains_on


class Sized(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.first, self.second, self.change = nn.Linear(4, 4), nn.Linear(4, 3), change

    def forward(self, x):
        return self.second(self.change(self.first(x))).mean(1)


def in_chunks(x):
    length = x.size(1)
    chunks = F.pad(x, (0, 0, 0, -length % 64)).unflatten(1, (-1, 64))
    result = torch.zeros_like(chunks)
    for index in range((length + 63) // 64):
        result[:, index] = chunks[:, index].tanh()
    return result.flatten(1, 2)[:, :length]


def above_fifty(x):
    return x * 3 if x.size(1) > 50 else x


def batches_of(*shapes):
    return [(torch.randn(rows, length, 4), torch.randint(3, (rows,))) for rows, length in shapes]


@pytest.mark.parametrize(
    ("change", "shapes"),
    [
        (in_chunks, [(4, 40), (4, 60), (4, 200), (4, 150)]),
        (above_fifty, [(4, 60), (4, 70), (4, 50)]),
        (lambda x: x * 3 if x.size(1) % 2 else x, [(4, 10), (4, 12), (4, 13)]),
        (lambda x: x / len(x), [(4, 8), (4, 8), (3, 8)]),
        (lambda x: x * 3 if x.size(0) == 1 else x, [(4, 8), (1, 8)]),
    ],
    ids=["chunks", "threshold", "remainder", "len", "one-row"],
)
def test_a_loader_s_batch_that_breaks_a_guard_gets_its_own_program(change, shapes):
    batches = batches_of(*shapes)
    assert_trains_on(batches, Sized(change), batches, "cross_entropy")


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x[:, :50].tanh(),
        lambda x: x[:, -50:].tanh(),
        lambda x: x[:, : min(x.size(1), 50)] / math.sqrt(x.size(1)),
    ],
    ids=["start", "end", "scaled"],
)
def test_a_clipped_length_needs_no_guard(change):
    batches = batches_of(*[(4, 60), (4, 20)] * 8, (4, 50))
    assert_trains_on(batches, Sized(change), batches, "cross_entropy")


def test_a_guard_that_breaks_at_every_other_step_is_refused_with_its_line():
    with pytest.raises(baton.Error, match=r"x.size\(1\) > 50\n  at test_guards.py:\d+") as refusal:
        baton.train(Sized(above_fifty), batches_of(*[(4, 60), (4, 20)] * 8), "cross_entropy")
    assert "fixed_length" in refusal.value.help


def test_validation_batches_are_checked_before_the_first_step():
    with pytest.raises(baton.Error, match="batch 2 of the loader to evaluate on"):
        baton.train(
            Sized(above_fifty), batches_of((4, 60)), "cross_entropy", val_data=batches_of((4, 60), (4, 9))
        )


def test_a_table_is_refused_or_padded_to_one_length():
    rows = [torch.randn(length, 4) for length in (30, 40, 130, 70)]
    table = datasets.Dataset.from_list([{"x": row.tolist(), "target": 1} for row in rows])
    flags = {"batch_size": 2, "no_shuffle": True}
    with pytest.raises(baton.Error, match=r"test_guards.py:\d+") as refusal:
        baton.train(Sized(in_chunks), table, "cross_entropy", **flags)
    assert "--fixed-length" in refusal.value.help
    padded = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    batches = [(part, torch.ones(2, dtype=torch.long)) for part in padded.split(2)]
    assert_trains_on(batches, Sized(in_chunks), table, "cross_entropy", fixed_length=True, **flags)


def test_a_loader_is_padded_to_one_length():
    batches = batches_of((4, 30), (4, 100))
    padded = [(F.pad(x, (0, 0, 0, 130 - x.size(1))), y) for x, y in batches]
    assert_trains_on(padded, Sized(in_chunks), batches, "cross_entropy", fixed_length=True, max_length=130)


@pytest.mark.parametrize(
    ("change", "axes", "strict", "words"),
    [
        (above_fifty, {0: Dim.AUTO, 1: Dim.AUTO}, False, "x.size(1) > 50"),
        (above_fifty, {0: Dim.AUTO, 1: Dim.AUTO}, True, "x.size(1) > 50"),
        (lambda x: x * 3 if x.size(0) % 2 else x, {0: Dim.AUTO, 1: Dim.AUTO}, False, "(x.size(0) % 2) == 0"),
        (
            lambda x: x * 3 if x.size(1) % 8 else x,
            {0: Dim.AUTO, 1: 8 * Dim("k")},
            False,
            "x.size(1) % 8 == 0",
        ),
    ],
    ids=["threshold", "strict", "short-batch", "declared-multiple"],
)
def test_the_guards_of_a_file_are_checked_before_the_first_step(tmp_path, change, axes, strict, words):
    example = torch.randn(4, 64, 4)
    program = torch.export.export(Sized(change), (example,), dynamic_shapes=(axes,), strict=strict)
    torch.export.save(program, tmp_path / "m.pt2")
    shape = (7, 64, 4) if "size(0)" in words else (8, 20, 4)
    arrays = {"x": torch.randn(shape), "target": torch.zeros(shape[0], dtype=torch.long)}
    data = save_arrays(arrays, tmp_path / "d.safetensors")
    flags = {"data": data, "loss": "cross_entropy", "batch_size": 4, "out": tmp_path / "run"}
    command("train", tmp_path / "m.pt2", **flags).refused(words)
    assert not (tmp_path / "run/metrics.jsonl").exists()


def test_a_guard_on_what_the_example_was_a_view_of_is_passed_over(tmp_path):
    data = {"x": torch.randn(8, 6, 4), "target": torch.ones(8, dtype=torch.long)}
    program = torch.export.export(Sized(torch.tanh), (data["x"][:4],), dynamic_shapes=({0: Dim.AUTO},))
    program._guards_code.append("L['x']._base.size()[0] != 4")
    torch.export.save(program, tmp_path / "model.pt2")
    flags = {
        "data": save_arrays(data, tmp_path / "data.safetensors"),
        "batch_size": 4,
        "out": tmp_path / "run",
    }
    command("train", tmp_path / "model.pt2", loss="cross_entropy", **flags).succeeded()
