"""What only .pt2 files hold, and what can be wrong inside one."""

import json
import zipfile

import pytest
import torch
from torch import nn

from tests.parity.models import Mlp, Wired
from tests.parity.trial import TWO, Trial


class Stateful(nn.Module):
    """Has each kind of tensor that torch.export tells apart."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(12, 12), nn.Linear(12, 10)
        self.register_buffer("saved", torch.randn(12))
        self.register_buffer("unsaved", torch.randn(12), persistent=False)
        self.plain = torch.randn(12)

    def forward(self, x):
        hidden = self.a(x) * self.saved + self.unsaved * self.plain
        return self.b(hidden.tanh()) * torch.tensor([1.0, 2.0] * 5)


def test_only_the_state_dict_is_saved(tmp_path):
    Trial(tmp_path, Stateful(), form="pt2").assert_exact(**TWO)


def test_a_program_that_was_decomposed(tmp_path):
    trial = Trial(tmp_path, Stateful(), form="pt2")
    torch.export.save(torch.export.load(trial.model_file).run_decompositions(), trial.model_file)
    trial.assert_exact(**TWO)


def test_arithmetic_on_the_row_count(tmp_path):
    def wiring(m, x):
        halves = m.a(x).reshape(x.size(0) * 2, 6).tanh()
        return m.b(halves.reshape(halves.size(0) // 2, 12))

    Trial(tmp_path, Wired(wiring), form="pt2", rows=19).assert_exact(**TWO)


def test_a_branch_on_data_is_refused_with_its_line(tmp_path):
    def wiring(m, x):
        return m.b(torch.cond(x.sum() > 0, torch.sin, torch.cos, (m.a(x),)))

    Trial(tmp_path, Wired(wiring), form="pt2").assert_refused("data", "models.py:")


def rewrite(path, suffix, change):
    """Passes the JSON record whose name ends in `suffix` through `change`."""
    with zipfile.ZipFile(path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    (name,) = (name for name in records if name.endswith(suffix))
    document = json.loads(records[name])
    change(document)
    records[name] = json.dumps(document)
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in records.items():
            archive.writestr(name, contents)


def nodes_of(program):
    return program["graph_module"]["graph"]["nodes"]


def test_all_unknown_operators_are_listed(tmp_path):
    def rename(program):
        activations = [node for node in nodes_of(program) if "tanh" in node["target"]]
        for node, name in zip(activations, ["one", "two", "one", "one"], strict=True):
            node["target"] = f"torch.ops.custom.{name}.default"

    trial = Trial(tmp_path, Mlp(), form="pt2")
    rewrite(trial.model_file, "models/model.json", rename)
    trial.assert_refused(
        "custom.one.default  3 uses, the first in layers.1", "custom.two.default  1 use, in layers.3"
    )


def first_weight(index):
    return index["config"]["layers.0.weight"]


DAMAGE = {
    "size": (
        "weights_config.json",
        lambda i: first_weight(i)["tensor_meta"]["sizes"][0].update(as_int=2**40),
        "layers.0.weight",
    ),
    "offset": (
        "weights_config.json",
        lambda i: first_weight(i)["tensor_meta"]["storage_offset"].update(as_int=-4),
        "negative",
    ),
    "pickle": ("weights_config.json", lambda i: first_weight(i).update(use_pickle=True), "layers.0.weight"),
    "no-weight": ("weights_config.json", lambda i: i["config"].pop("layers.0.weight"), "layers.0.weight"),
    "no-node": ("models/model.json", lambda p: nodes_of(p).pop(1), "used before"),
    "version": ("models/model.json", lambda p: p["schema_version"].update(major=99), "version 99"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_record_is_refused(tmp_path, kind):
    record, change, words = DAMAGE[kind]
    trial = Trial(tmp_path, Mlp(), form="pt2")
    rewrite(trial.model_file, record, change)
    trial.assert_refused(words, "help:")
