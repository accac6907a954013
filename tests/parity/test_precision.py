"""Mixed precision follows autocast, on any layout."""

import re
from operator import itemgetter

import pytest
import torch
from torch import nn

from tests.parity.assertions import assert_like_autocast
from tests.parity.command import baton, read_metrics
from tests.parity.models import IMAGES, PAIRS, EncoderDecoder, Gpt2, Mlp, Wrapper, normalised, padded_tokens
from tests.parity.trial import GRID, TWO, Trial

SHARDED = GRID | {"shard": "full"}


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
class TestAgainstAutocast:
    def test_a_sharded_convolutional_net(self, tmp_path, precision):
        assert_like_autocast(Trial(tmp_path, EncoderDecoder(), IMAGES), **SHARDED, precision=precision)

    def test_a_language_model_with_clipping(self, tmp_path, precision):
        trial = Trial(tmp_path, Gpt2(), padded_tokens, pick=itemgetter(1))
        assert_like_autocast(trial, **TWO, precision=precision, clip_norm=0.1)

    def test_batch_norm(self, tmp_path, precision):
        trial = Trial(tmp_path, normalised(), batch=16, rows=48)
        assert_like_autocast(trial, per_microbatch=True, stages=2, microbatches=2, precision=precision)


def test_messages_are_narrow_and_no_micro_batch_casts_a_weight(tmp_path):
    artifact = Trial(tmp_path, Mlp()).compile(**TWO, precision="bf16")
    messages = [
        line for line in baton("inspect", artifact, rank=0).succeeded().output.splitlines() if "send" in line
    ]
    assert messages
    assert all("bf16[" in line for line in messages)
    assert "f32[24,12], computed in bf16" in baton("inspect", artifact, weights=True).succeeded().output
    assert "(f32[24,12])" not in baton("inspect", artifact, chunk=0).succeeded().output


def test_all_ranks_skip_the_steps_that_overflow_while_the_scale_comes_down(tmp_path):
    trial = Trial(
        tmp_path,
        Mlp(),
        lambda rows: {"x": torch.randn(rows, 12), "target": 200 * torch.randn(rows, 10)},
        rows=8,
    )
    losses = trial.outcome(**SHARDED, precision="fp16", loss="mse", steps=20, lr=1e-3).losses
    scales = [record["loss_scale"] for record in read_metrics(trial.out) if "loss" in record]
    skipped = scales.index(scales[-1])
    assert skipped > 0
    assert scales[: skipped + 1] == [65536 / 2**step for step in range(skipped + 1)]
    assert len(set(losses[: skipped + 1])) == 1
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("form", ["trace", "onnx"])
def test_convolutions_are_narrowed_in_every_format(tmp_path, form, device):
    trial = Trial(tmp_path, EncoderDecoder(), IMAGES, form)
    listing = trial.call("compile", precision="bf16", device=device, compile_to="trace").succeeded().output
    assert re.findall(r"aten convolution\(.*-> (\w+)", listing) == ["bf16", "bf16"]


class Scatters(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(12, 12)

    def forward(self, x):
        return x.scatter_add(1, x.argsort(1), self.layer(x))[:, :10]


def test_cuda_promotes_the_operands_that_its_autocast_does(tmp_path):
    trial = Trial(tmp_path, Scatters(), form="pt2")
    listing = trial.call("compile", precision="bf16", device="cuda", compile_to="trace").succeeded().output
    assert re.search(r"scatter_add\(.*: \(f32\S+ i64\S+ f32", listing)


def test_a_mean_whose_sum_passes_the_most_of_fp16(tmp_path):
    def loss(scores, y):
        return nn.functional.cross_entropy(scores, y) + (scores + 8).repeat(1, 512).abs().mean() / 8

    trial = Trial(tmp_path, Wrapper(loss), PAIRS, pick=lambda loss: loss)
    assert_like_autocast(trial, **TWO, precision="fp16")
