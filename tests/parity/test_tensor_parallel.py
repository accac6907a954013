"""Ranks that split the weights make the step of one process."""

import json
from operator import itemgetter

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

from tests.parity.assertions import assert_like_autocast, assert_same_on_any_layout
from tests.parity.command import baton
from tests.parity.exporting import save_arrays
from tests.parity.models import IMAGES, EncoderDecoder, Gpt2, Mlp, padded_tokens
from tests.parity.test_validation import evaluating, validations
from tests.parity.trial import ADAMW, EXPORTED, SPLIT, Trial
from tests.pretrained.hub import Hub, llama

WIDTH, LENGTH, WORDS = 24, 6, 37


def words(rows):
    x, target = torch.randint(WORDS, (2, rows, LENGTH))
    return {"x": x, "target": target.masked_fill(x < 4, -100)}


class Block(nn.Module):
    """One weight makes the queries, keys and values, which `unpack` takes apart. The keys have a norm."""

    def __init__(self, unpack, outputs, dropout):
        super().__init__()
        self.unpack, self.dropout = unpack, dropout
        self.fused, self.outward = nn.Linear(WIDTH, outputs), nn.Linear(WIDTH, WIDTH)
        self.norm, self.key_norm = nn.LayerNorm(WIDTH), nn.RMSNorm(4, eps=1e-5)
        self.up, self.down = nn.Linear(WIDTH, 72), nn.Linear(36, WIDTH)

    def forward(self, x):
        q, k, v = (part.transpose(1, 2) for part in self.unpack(self.fused(self.norm(x))))
        mixed = F.scaled_dot_product_attention(
            q, self.key_norm(k), v, dropout_p=self.dropout, is_causal=True, enable_gqa=True
        )
        x = x + F.dropout(self.outward(mixed.transpose(1, 2).flatten(2)), self.dropout)
        gate, value = self.up(x).chunk(2, -1)
        return x + self.down(F.dropout(F.silu(gate) * value, self.dropout))


def sections(*widths):
    return lambda x: [part.unflatten(2, (-1, 4)) for part in x.split(widths, 2)], sum(widths)


PACKINGS = {
    "one after another": sections(24, 24, 24),
    "grouped queries": sections(24, 8, 8),
    "one key head": sections(24, 4, 4),
    "three key heads": sections(24, 12, 12),
    "an axis of three": (lambda x: x.unflatten(2, (3, 6, 4)).unbind(2), 72),
    "head by head": (lambda x: x.unflatten(2, (6, 12)).chunk(3, 3), 72),
}


class Language(nn.Module):
    """No number of ranks divides its vocabulary."""

    def __init__(self, packing="grouped queries", dropout=0.0):
        super().__init__()
        self.table = nn.Embedding(WORDS, WIDTH, padding_idx=20)
        self.blocks = nn.Sequential(*(Block(*PACKINGS[packing], dropout) for _ in range(2)))
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, x):
        return self.head(self.blocks(self.table(x))).transpose(1, 2)


def split_share(trial, **flags):
    return json.loads(trial.call("plan", **flags, json=True).succeeded().output)["plans"][-1]["split_share"]


@pytest.mark.parametrize("packing", PACKINGS)
def test_fused_attention_weights_are_split_and_saved_whole(tmp_path, packing):
    trial = Trial(tmp_path, Language(packing), words, "pt2")
    trial.assert_exact(**SPLIT)
    assert split_share(trial, **SPLIT) > 0.9


@pytest.mark.parametrize("form", ["trace", *EXPORTED])
def test_a_tied_language_model_in_each_format(tmp_path, form):
    trial = Trial(tmp_path, Gpt2(), padded_tokens, form, pick=itemgetter(1))
    trial.assert_exact(**SPLIT | {"stages": 2}, **ADAMW)


@pytest.mark.parametrize(
    "layout",
    [
        {"tensor_parallel": 3},
        {"tensor_parallel": 4},
        {"transport": "gloo"},
        {"stages": 2, "schedule": "zb-v", "recompute": "full"},
        {"stages": 2, "schedule": "interleaved"},
        {"stages": 2, "replicas": "2,1"},
        *({"replicas": 2, "shard": mode} for mode in ("none", "optimizer", "gradients", "full")),
    ],
    ids=str,
)
def test_with_other_flags_and_a_last_batch_of_one_row(tmp_path, layout):
    Trial(tmp_path, Language(), words, rows=17).assert_exact(**SPLIT | layout, **ADAMW)


def test_convolutions_are_split(tmp_path):
    trial = Trial(tmp_path, EncoderDecoder(), IMAGES)
    trial.assert_exact(**SPLIT)
    assert split_share(trial, **SPLIT) > 0.9


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision(tmp_path, precision):
    assert_like_autocast(
        Trial(tmp_path, Gpt2(), padded_tokens, pick=itemgetter(1)), **SPLIT, precision=precision
    )


def test_dropout_is_that_of_one_rank(tmp_path):
    trial = Trial(tmp_path, Language(dropout=0.2), words)
    assert_same_on_any_layout(trial, SPLIT, SPLIT | {"stages": 2, "recompute": "full"})


def test_smoothed_labels_do_not_count_the_padding_of_the_vocabulary(tmp_path):
    trial = Trial(tmp_path, Language(), words)
    whole = trial.outcome(stages=1, label_smoothing=0.1)
    trial.assert_result(trial.train(**SPLIT, label_smoothing=0.1), whole)


def test_validation_and_predictions_see_the_whole_vocabulary(tmp_path):
    trial, held = Trial(tmp_path, Language(), words), words(19)
    data, scores = save_arrays(held, tmp_path / "held.safetensors"), tmp_path / "scores.safetensors"
    trial.outcome(**SPLIT, val_data=data, steps=30)
    expected, counted = evaluating(trial, "weights.safetensors")(held["x"]), held["target"] >= 0
    last = validations(trial)[-1]
    assert last["val_loss"] == pytest.approx(F.cross_entropy(expected, held["target"]).item(), rel=1e-5)
    assert last["val_accuracy"] == pytest.approx(
        (expected.argmax(1) == held["target"])[counted].float().mean().item()
    )
    weights = trial.out / "weights.safetensors"
    baton("eval", trial.compile(**SPLIT), data=data, weights=weights, predictions=scores).succeeded()
    torch.testing.assert_close(next(iter(load_file(scores).values())), expected.detach())


def test_a_checkpoint_resumes_with_any_other_number_of_parts(tmp_path):
    trial = Trial(tmp_path, Language(), words)
    out = trial.new_out()
    layouts = [
        {"replicas": 2, "shard": "full"},
        {"tensor_parallel": 3},
        {"tensor_parallel": 1},
        {"stages": 2},
    ]
    for done, layout in enumerate(layouts):
        reply = trial.train(out, **SPLIT | layout, **ADAMW, steps=done + 1, save_every=1, resume=True)
        reply.succeeded()
    trial.assert_result(reply, trial.eager(**ADAMW, steps=len(layouts)))
    baton("export", out, output=tmp_path / "exported").succeeded()
    torch.testing.assert_close(load_file(tmp_path / "exported"), load_file(out / "weights.safetensors"))


def test_a_meta_model_reads_its_parts_from_a_folder(tmp_path):
    hub = Hub(tmp_path, llama(tie_word_embeddings=True))
    hub.train(stages=1, tensor_parallel=2, replicas=2, shard="full").succeeded()
    hub.assert_folder(hub.eager())


def test_check_passes(tmp_path):
    Trial(tmp_path, Language(), words).call("check", **SPLIT | {"stages": 2}).succeeded()


def test_a_label_outside_the_split_vocabulary_is_refused(tmp_path):
    trial = Trial(tmp_path, Language(), words)
    trial.replace_data(target=trial.arrays["target"].masked_fill(trial.arrays["x"] == 5, WORDS))
    trial.assert_refused("target", str(WORDS), **SPLIT)


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(12))

    def forward(self, x):
        return x * self.scale


def test_nothing_to_split_gets_a_warning(tmp_path):
    reply = Trial(tmp_path, Scale()).assert_exact(**SPLIT, quiet=True)
    assert "warning: --tensor-parallel 2 finds no weight to split" in reply.errors


def test_more_parts_than_a_node_has_devices_get_a_warning(tmp_path):
    reply = Trial(tmp_path, Mlp()).call("plan", tensor_parallel=4, devices_per_node=2).succeeded()
    assert "warning: --tensor-parallel 4 is more than the 2 devices" in reply.errors
