"""A loss that is not linear in its sums over the rows is exact too."""

import re

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

from tests.parity.command import read_metrics
from tests.parity.comparison import assert_same_training
from tests.parity.models import PAIRS, Wrapper
from tests.parity.trial import TWO, Trial

ce = F.cross_entropy


def root_of_a_mean(o, y):
    return ce(o, y).sqrt()


def dice_of_each_class(o, y):
    shares, truth = o.softmax(1), F.one_hot(y, 10)
    return ce(o, y) + 1 - ((2 * (shares * truth).sum(0) + 1) / (shares.sum(0) + truth.sum(0) + 1)).mean()


def load_balance(o, y):
    return ce(o, y) + (o.softmax(1).mean(0) * F.one_hot(o.argmax(1), 10).sum(0)).sum()


def learned_weights(o, y):
    weights = o[:, 0].sigmoid()
    return (ce(o, y, reduction="none") * weights).sum() / weights.sum()


def normalised_by_itself(o, y):
    loss = ce(o, y)
    return loss / loss.detach() + loss


def covariance(o, y):
    return ce(o, y) + (o.T @ o / o.size(0) - torch.eye(10)).square().sum()


def roots_in_turn(o, y):
    return (ce(o, y).sqrt() + o.square().mean() + 1).log()


def trial_of(folder, loss, form="trace"):
    return Trial(folder, Wrapper(loss), PAIRS, form, pick=lambda loss: loss, batch=10, rows=23)


@pytest.mark.parametrize(
    "loss",
    [dice_of_each_class, load_balance, learned_weights, normalised_by_itself, covariance, roots_in_turn],
)
def test_unequal_microbatches(tmp_path, loss):
    assert re.search(
        "whole region|first runs the forward pass", trial_of(tmp_path, loss).assert_exact(**TWO).text
    )


@pytest.mark.parametrize("form", ["pt2", "onnx", "onnx-legacy"])
def test_each_format(tmp_path, form):
    trial_of(tmp_path, root_of_a_mean, form).assert_exact(**TWO)


@pytest.mark.parametrize(
    "layout",
    [
        {"replicas": 4},
        {"stages": 2, "replicas": 2, "microbatches": 2, "shard": "full", "clip_norm": 0.1},
        {"stages": 2, "microbatches": 3, "schedule": "zb-v", "recompute": "full", "transport": "gloo"},
    ],
    ids=["replicas", "sharded", "recomputed"],
)
def test_any_layout(tmp_path, layout):
    trial_of(tmp_path, dice_of_each_class).assert_exact(**layout)


def test_the_default_plan_runs_one_forward_pass(tmp_path):
    text = trial_of(tmp_path, root_of_a_mean).assert_exact(stages=2).text
    assert "a second time" not in text and "take turns" not in text


class Rooted(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(12, 16), middle, nn.Linear(16, 10))

    def forward(self, x, y):
        scores = self.layers(x)
        return scores, ce(scores, y).sqrt()


def rooted(folder, middle):
    return Trial(folder, Rooted(middle), PAIRS, pick=lambda outputs: outputs[1])


def test_both_passes_draw_the_same(tmp_path):
    trial = rooted(tmp_path, nn.Dropout(0.5))
    assert_same_training(trial.model.state_dict(), trial.outcome(microbatches=1), trial.outcome(**TWO))


def test_only_one_pass_moves_the_running_statistics(tmp_path):
    trial = rooted(tmp_path, nn.BatchNorm1d(16))
    weights = trial.outcome(stages=2, microbatches=2, batch_norm="microbatch", steps=1).weights
    expected = trial.eager(per_microbatch=True, microbatches=2, steps=1).weights
    for name in ("layers.1.running_mean", "layers.1.num_batches_tracked"):
        torch.testing.assert_close(weights[name], expected[name])


def test_validation_takes_the_whole_batchs_sums(tmp_path):
    trial = rooted(tmp_path, nn.Tanh())
    trial.train(**TWO, val_data=trial.data_file).succeeded()
    trial.model.load_state_dict(load_file(trial.out / "weights.safetensors"))
    batches = zip(*(array.split(8) for array in trial.arrays.values()), strict=True)
    expected = torch.stack([trial.model(*batch)[1] for batch in batches]).mean().item()
    found = [record["val_loss"] for record in read_metrics(trial.out) if "val_loss" in record]
    assert found[-1] == pytest.approx(expected, rel=1e-5)


def test_check_agrees(tmp_path):
    trial_of(tmp_path, dice_of_each_class).call("check", **TWO).succeeded()
