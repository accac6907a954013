"""No loss holds all logits of a large vocabulary."""

import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.python.live import assert_trains_on

pytestmark = pytest.mark.usefixtures("leaves_nothing")

CLASSES, LENGTH = 33_000, 512
ALL_LOGITS = 2 * LENGTH * CLASSES * 4


class Heads(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.body = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
        self.head = nn.Linear(8, CLASSES)
        self.teacher = nn.Sequential(nn.Embedding(50, 4), nn.Linear(4, CLASSES, bias=False)).requires_grad_(
            False
        )

    def forward(self, x, y):
        return self.function(self.head(self.body(x)), self.teacher(x), y)


def shifted_log_probabilities(own, _taught, y):
    picked = own[:, :-1].log_softmax(-1).gather(2, y[:, 1:, None].clamp(min=0))[..., 0]
    return -(picked * (y[:, 1:] >= 0)).sum(1).mean() / LENGTH


def capped_and_smoothed(own, _taught, y):
    return F.cross_entropy((own / 3).tanh().mul(3).flatten(0, 1), y.flatten(), label_smoothing=0.1)


def divergence_of_selected(own, taught, y):
    own, taught = ((each[y != -100] / 2).log_softmax(-1) for each in (own, taught))
    return F.kl_div(own, taught, log_target=True, reduction="batchmean")


def jensen_shannon_and_entropy(own, taught, y):
    own, taught = own - own.logsumexp(-1)[..., None], taught.log_softmax(-1)
    mixed = torch.logaddexp(own, taught)
    terms = own.exp() * (1.1 * own - mixed) + taught.exp() * (taught - mixed)
    return (terms * (y >= 0)[..., None]).sum() / (y >= 0).sum()


@pytest.mark.parametrize(
    ("function", "layout"),
    [
        (shifted_log_probabilities, {}),
        (capped_and_smoothed, {"stages": 2}),
        (divergence_of_selected, {"replicas": 2, "shard": "full"}),
        (jensen_shannon_and_entropy, {}),
        (capped_and_smoothed, {"tensor_parallel": 2}),
    ],
    ids=["picked", "capped", "divergence", "mixture", "split"],
)
def test_a_loss_of_many_classes(function, layout):
    size = 2 * layout.get("replicas", 1)
    y = torch.randint(CLASSES, (size, LENGTH)).masked_fill(torch.rand(size, LENGTH) < 0.1, -100)
    batches = [{"x": torch.randint(50, (size, LENGTH)), "y": y}]
    assert_trains_on(
        batches, Heads(function), batches, microbatches=1, out="out", check_export=False, **layout
    )
    records = map(json.loads, Path("out/metrics.jsonl").read_text().splitlines())
    (peaks,) = [record["peak_tensor_bytes"] for record in records if "peak_tensor_bytes" in record]
    assert max(peaks) < ALL_LOGITS
