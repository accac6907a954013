"""Validation runs what the model does in eval() mode."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import baton
from baton.eval_mode import is_same_but_for_dropout
from tests.parity.command import baton as command
from tests.parity.exporting import save_arrays
from tests.parity.models import VECTORS, Wired, dropping, normalised


class Margin(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(12, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, 16))
        self.head, self.auxiliary = nn.Linear(16, 10), nn.Linear(16, 10)
        self.register_buffer("centre", torch.zeros(16), persistent=False)

    def forward(self, x, target):
        hidden = self.body(x)
        if not self.training:
            return F.cross_entropy(self.head(hidden - self.centre), target)
        self.centre.add_(0.1)
        logits = self.head(hidden) - 3 * F.one_hot(target, 10)
        return F.cross_entropy(logits, target) + F.cross_entropy(self.auxiliary(hidden), target)


def val_losses(records):
    return [record["val_loss"] for record in records if "val_loss" in record]


@pytest.mark.parametrize(
    "layout", [{"stages": 2}, {"replicas": 2, "shard": "full"}, {"tensor_parallel": 2}], ids=str
)
def test_each_validation_has_the_eval_code_and_the_latest_weights(tmp_path, layout):
    model, batches, held = Margin(), [VECTORS(8) for _ in range(4)], VECTORS(8)
    run = baton.train(model, batches, val_data=[held], val_every=2, lr=0.1, out=tmp_path, **layout)
    first, last = val_losses(run.metrics)
    assert last == pytest.approx(model.eval()(**held).item(), rel=1e-4)
    assert first != pytest.approx(last, rel=1e-3)
    assert not list(tmp_path.glob(".baton-*"))


def test_an_artifact_carries_the_eval_code(tmp_path):
    model, rows = Margin(), VECTORS(8)
    artifact = baton.compile(model, rows, output=tmp_path / "m.baton", batch_size=8, stages=2)
    reply = command("eval", artifact, data=save_arrays(rows, tmp_path / "d.safetensors")).succeeded()
    assert f"loss {model.eval()(**rows).item():.4f}" in reply.text


def test_a_script_has_both_modes(tmp_path):
    model, rows = Margin(), VECTORS(8)
    torch.jit.script(model).save(tmp_path / "m.pt")
    data = save_arrays(rows, tmp_path / "d.safetensors")
    reply = command("eval", tmp_path / "m.pt", data=data, batch_size=8).succeeded()
    assert f"loss {model.eval()(**rows).item():.4f}" in reply.text


def test_a_model_that_cannot_be_exported_in_eval_mode_compiles_and_refuses_to_evaluate(tmp_path):
    model, rows = Wired(lambda m, x: m.a(x) if m.training or x.sum() > 0 else x), VECTORS(8)
    artifact = baton.compile(model, rows, "cross_entropy", output=tmp_path / "m.baton", batch_size=8)
    data = save_arrays(rows, tmp_path / "d.safetensors")
    command("run", artifact, data=data, out=tmp_path / "run").succeeded()
    command("eval", artifact, data=data).refused("eval()", "test_eval_mode.py")


def test_noise_is_off_in_validation(tmp_path):
    model = Wired(lambda m, x: m.a(x) + (torch.randn_like(x) if m.training else 0))
    held = VECTORS(8)
    run = baton.train(model, [VECTORS(8)], "cross_entropy", val_data=held, out=tmp_path)
    expected = F.cross_entropy(model.eval()(held["x"]), held["target"]).item()
    assert val_losses(run.metrics) == pytest.approx([expected], rel=1e-4)


def test_dropout_that_stays_on_is_refused():
    with pytest.raises(baton.Error, match="dropout in eval"):
        baton.evaluate(Wired(lambda m, x: F.dropout(m.a(x))), VECTORS(8), "cross_entropy")


@pytest.mark.parametrize("build", [normalised, dropping])
def test_dropout_and_batch_norm_need_no_second_program(build):
    model, example = build(), (VECTORS(8)["x"],)
    assert is_same_but_for_dropout(
        *(torch.export.export(model.train(mode), example) for mode in (True, False))
    )
