"""A table's features go by their titles, wherever the model or its weights have been trained on some."""

import json
import shutil

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from tests.data.store import STORED
from tests.parity.command import baton, read_metrics, read_run
from tests.parity.models import Mlp
from tests.parity.trial import Trial

TRAINED = {"label": "target", "t": 0, "T": 1, "Größe": 2}
# As pandas on a Mac saves it.
REORDERED = {"": "row", " GRO\u0308SSE ": 2, "T": 1, "Label": "target", "t": 0, "id": "row"}


@pytest.fixture
def trial(tmp_path):
    arrays = {"x": torch.randn(24, 3), "target": torch.arange(24) % 4}
    trial = Trial(tmp_path, Mlp((3, 8, 4)), lambda _: arrays)
    trial.compile_flags["data"] = trial.run_flags["data"] = table(trial, "trained", TRAINED)
    return trial


def table(trial, name, columns):
    cells = dict(enumerate(trial.arrays["x"].t().tolist()))
    cells |= {"target": trial.arrays["target"].tolist(), "row": range(24)}
    rows = zip(*(cells[column] for column in columns.values()), strict=True)
    file = trial.folder / f"{name}.csv"
    file.write_text("\n".join(",".join(map(str, row)) for row in [columns, *rows]))
    return file


def test_validation_evaluation_and_further_training(trial):
    other = table(trial, "other", REORDERED)
    trial.assert_exact(val_data=other)
    weights = trial.out / "weights.safetensors"
    trial.model.load_state_dict(load_file(weights))
    loss = F.cross_entropy(trial.model(trial.arrays["x"]), trial.arrays["target"]).item()
    assert read_metrics(trial.out)[3]["val_loss"] == pytest.approx(loss, rel=1e-4)
    assert f"loss {loss:.4f}" in trial.call("eval", data=other, weights=weights).succeeded().output
    trial.assert_exact(data=other, init_from=weights)
    # The weights know better than an artifact that was compiled for another order.
    reply = baton("run", trial.compile(data=other), **trial.run_flags, init_from=weights, out=trial.new_out())
    trial.assert_result(reply, trial.eager())


def test_an_artifact_and_a_checkpoint(trial):
    other = table(trial, "other", REORDERED)
    flags = trial.run_flags | {"data": other, "steps": 2, "save_every": 2, "out": trial.new_out()}
    baton("run", trial.compile(), **flags).succeeded()
    trial.assert_result(trial.train(trial.out, data=other, resume=True), trial.eager())


def test_missing_and_extra_features_are_named(trial):
    renamed = table(trial, "renamed", {"label": "target", "t": 0, "T": 1, "size": 2})
    trial.assert_refused("renamed.csv", "lacks", "'Größe'", val_data=renamed)
    wider = table(trial, "wider", {"age": "row"} | TRAINED)
    artifact, flags = trial.compile(), trial.run_flags | {"data": wider, "out": trial.new_out()}
    baton("run", artifact, **flags).refused("wider.csv", "'age'", "--ignore-column")
    trial.assert_result(baton("run", artifact, **flags, ignore_column="age"), trial.eager())


def test_a_stored_run_keeps_the_columns_and_classes_that_it_took(tmp_path):
    """Its features include pandas' index, `id` and `target`, and each spelling of a word is a class."""
    expected = json.loads((STORED / "expected.json").read_text())
    out = shutil.copytree(STORED / "run", tmp_path / "run")
    artifact, data = STORED / "model.baton", STORED / "table.csv"
    reply = baton("eval", artifact, data=data, weights=out / "weights.safetensors")
    assert expected["evaluation"].replace("rows", "samples") in reply.succeeded().output
    reply = baton("run", artifact, data=data, out=out, resume=True, **expected["flags"])
    assert "going on from" in reply.succeeded().output
    assert read_run(out).losses == pytest.approx(expected["losses"], rel=2e-4)
