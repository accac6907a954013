"""Positions that cannot reach the loss are dropped, and that changes no gradient."""

import random
import re

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

from tests.lengths.models import VOCABULARY, WIDTH, Attention, Predicting, Shifting, llama
from tests.lengths.ragged import IGNORED, PIPELINE, Ragged, padded, sentences, write_lines
from tests.parity.command import read_metrics
from tests.parity.comparison import assert_same_training
from tests.parity.exporting import export, save_arrays
from tests.parity.trial import GRID

DROPPED = "are dropped"


@pytest.mark.parametrize(
    "layout",
    [{}, GRID | {"shard": "full"}, {"tensor_parallel": 2}, PIPELINE | {"recompute": "full"}],
    ids=str,
)
def test_a_decoder_with_grouped_queries(tmp_path, layout):
    reply = Ragged(tmp_path, llama(tie_word_embeddings=True), sentences()).assert_exact(**layout)
    assert DROPPED in reply.output
    assert "tokens/s" in reply.output


def test_a_window_reaches_attention_as_a_band_and_no_square_is_built(tmp_path):
    trial = Ragged(tmp_path, llama("MistralForCausalLM", sliding_window=5), sentences(longest=(6, 70, 11)))
    trial.assert_exact(**PIPELINE)
    text = trial.call("compile", compile_to="autodiff").succeeded().output
    assert "queries = l0<70>, keys = l0<70>, behind = 4, ahead = 0," in text
    assert "l0<70>,l0<70>" not in text


@pytest.mark.parametrize("side", ["left", "right"])
def test_data_that_is_padded_already(tmp_path, side):
    trial = Ragged(tmp_path, llama(), sentences())
    arrays = padded([row | {"labels": row["input_ids"]} for row in trial.rows])
    arrays = {name: array.flip(1) if side == "left" else array for name, array in arrays.items()}
    trial.rows = [
        {name: array[row].tolist() for name, array in arrays.items()} for row in range(len(trial.rows))
    ]
    export(trial.model, padded(trial.rows[:8]), "pt2", tmp_path)
    assert (
        DROPPED in trial.assert_exact(data=save_arrays(arrays, tmp_path / "data.safetensors"), **GRID).output
    )


def test_a_classifier_that_takes_the_last_token(tmp_path):
    model = llama("LlamaForSequenceClassification", num_labels=3, pad_token_id=0)
    rows = [row | {"labels": row["input_ids"][0] % 3} for row in sentences()]
    assert DROPPED in Ragged(tmp_path, model, rows).assert_exact(**PIPELINE).output


def test_a_microbatch_without_any_label(tmp_path):
    rows = [
        row | {"labels": [IGNORED] * len(row["labels"])} if index % 8 else row
        for index, row in enumerate(sentences())
    ]
    Ragged(tmp_path, Shifting(), rows).assert_exact(stages=2, microbatches=8)


def test_dropout_depends_neither_on_the_layout_nor_on_the_padding(tmp_path):
    trial = Ragged(tmp_path, Shifting(dropout=0.3), sentences())
    before, expected = trial.model.state_dict(), trial.outcome(keep_positions=True)
    assert expected.losses[0] != pytest.approx(trial.loss(trial.model.eval(), padded(trial.rows[:8])).item())
    for layout in (GRID, {"max_length": 100}, {"tensor_parallel": 2}):
        assert_same_training(before, expected, trial.outcome(**layout))
    longer = padded(trial.rows, dict.fromkeys(trial.rows[0], 25))
    assert_same_training(
        before, expected, trial.outcome(data=save_arrays(longer, tmp_path / "a.safetensors"), max_length=30)
    )


def test_bf16_follows_float32(tmp_path):
    trial = Ragged(tmp_path, llama(), sentences())
    assert_same_training(
        trial.model.state_dict(), trial.eager(), trial.outcome(precision="bf16", **PIPELINE), precision="bf16"
    )


def test_a_program_for_gpus_in_float32_keeps_attention_whole_and_is_right(tmp_path):
    reply = Ragged(tmp_path, llama(), sentences()).call("check", device="cuda", **PIPELINE).succeeded()
    assert "flash attention does not run" in reply.output


@pytest.mark.parametrize("vocabulary", [VOCABULARY, 70_000], ids=["plain head", "head in blocks"])
def test_predictions_and_accuracy_cover_all_positions(tmp_path, vocabulary):
    trial = Ragged(tmp_path, Predicting(vocabulary=vocabulary), sentences(longest=(9,)))
    flags = PIPELINE | {"max_length": 9 if vocabulary == VOCABULARY else 256}
    trial.loss = lambda model, arrays: model(**arrays)["loss"]
    trial.assert_exact(**flags, val_data=trial.flags["data"])
    text = trial.call("compile", **flags, compile_to="positions").succeeded().output
    assert ("baton.linear_cross_entropy" in text) == (vocabulary > VOCABULARY)

    arrays = padded(trial.rows)
    trial.model.load_state_dict(load_file(trial.out / "weights.safetensors"))
    scores, labels = trial.model(**arrays)["scores"], arrays["labels"][:, 1:]
    accuracy = next(record["val_accuracy"] for record in read_metrics(trial.out) if "val_accuracy" in record)
    assert accuracy == pytest.approx((scores[:, :-1].argmax(2) == labels).sum() / (labels >= 0).sum())
    if vocabulary == VOCABULARY:
        data = write_lines(trial.rows, tmp_path / "all.jsonl")
        trial.call(
            "eval", **flags, data=data, weights=trial.out / "weights.safetensors", predictions=tmp_path / "p"
        ).succeeded()
        torch.testing.assert_close(load_file(tmp_path / "p")["scores"], scores, rtol=1e-4, atol=1e-5)


MASKS = {
    "causal": lambda query, key, real: key <= query,
    "strict": lambda query, key, real: key < query,
    "window": lambda query, key, real: (key <= query) & (key > query - 3) & real[:, None, None],
    "around": lambda query, key, real: ((query - key).abs() <= 2) & real[:, None, None],
    "future": lambda query, key, real: ~((key < query) | ~real[:, None, None]),
    "padding": lambda query, key, real: real[:, None, None],
    "groups": lambda query, key, real: (
        (real.cumsum(1) // 3)[:, None, :, None] == (real.cumsum(1) // 3)[:, None, None]
    ),
    "soft": lambda query, key, real: (~real[:, None, None] | (key > query)) * -30.0,
    "checkered": lambda query, key, real: (query + key) % 2 == 0,
}
STEPS = {
    "linear": lambda layer, x, real: layer.mix(x).tanh(),
    "norm": lambda layer, x, real: layer.norm(x),
    "gate": lambda layer, x, real: (
        torch.cat([half * 2 for half in layer.mix(x).chunk(2, 2)][::-1], 2) * x.sigmoid()
    ),
    "mask": lambda layer, x, real: x * real[:, :, None],
    "fill": lambda layer, x, real: x.masked_fill(~real[:, :, None], 0.5),
    "summary": lambda layer, x, real: x + layer.mix((x * real[:, :, None]).sum(1, keepdim=True)) / 8,
    "first": lambda layer, x, real: x * layer.mix(x[:, 0]).sigmoid()[:, None],
    "shift": lambda layer, x, real: F.pad(x[:, 1:], [0, 0, 0, 1]) + x,
    "running": lambda layer, x, real: x.cumsum(1) / 4,
    "across": lambda layer, x, real: x + x.softmax(1),
    "convolve": lambda layer, x, real: layer.convolve(x.transpose(1, 2)).transpose(1, 2),
    "time first": lambda layer, x, real: layer.norm(x.transpose(0, 1)).transpose(0, 1),
}
LOSSES = {
    "plain": lambda scores, labels, real: F.cross_entropy(scores.flatten(0, 1), labels.flatten()),
    "shifted": lambda scores, labels, real: F.cross_entropy(scores[:, :-1].transpose(1, 2), labels[:, 1:]),
    "late": lambda scores, labels, real: F.cross_entropy(
        scores[:, 1:].flatten(0, 1), labels[:, 1:].flatten()
    ),
    "by row": lambda scores, labels, real: (
        F.cross_entropy(scores.transpose(1, 2), labels, reduction="none").sum(1).mean()
    ),
    "masked": lambda scores, labels, real: (scores.square().mean(2) * real).sum() / real.sum(),
    "pooled": lambda scores, labels, real: (
        torch.where(real[:, :, None], scores, -9.0).logsumexp(1).square().mean()
    ),
    "last": lambda scores, labels, real: scores[:, -1].square().mean(),
}


class Layer(Attention):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.mix, self.norm = kind, nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)
        self.convolve = nn.Conv1d(WIDTH, WIDTH, 3, padding=1)

    def forward(self, x, real):
        if self.kind in STEPS:
            return STEPS[self.kind](self, x, real)
        places = torch.arange(x.size(1))
        return super().forward(x, MASKS[self.kind](places[:, None], places[None], real))


class Drawn(nn.Module):
    def __init__(self, kinds, loss):
        super().__init__()
        self.embed, self.head, self.loss = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY), loss
        self.layers = nn.ModuleList(map(Layer, kinds))

    def forward(self, input_ids, attention_mask, labels):
        x, real = self.embed(input_ids), attention_mask > 0
        for layer in self.layers:
            x = layer(x, real)
        return LOSSES[self.loss](self.head(x), labels, real)


@pytest.mark.parametrize("seed", range(36))
def test_dropping_positions_never_changes_a_gradient(tmp_path, seed):
    draw = random.Random(seed)
    kinds = [draw.choice([*STEPS, *MASKS]), [*STEPS][seed % len(STEPS)], [*MASKS][seed % len(MASKS)]]
    draw.shuffle(kinds)
    rows = sentences(shortest=3)
    for row in rows:
        row["attention_mask"] = [int(draw.random() < 0.8) for _ in row["input_ids"]]
        row["labels"] = [token if draw.random() < 0.4 else IGNORED for token in row["input_ids"]]
    trial = Ragged(tmp_path, Drawn(kinds, [*LOSSES][seed % len(LOSSES)]), rows, "trace")
    # Some of the models read no mask or no labels.
    reply = trial.assert_exact(stages=draw.randint(1, 2), microbatches=draw.randint(1, 4), trust_export=True)
    assert DROPPED in reply.output


class Accumulating(Shifting):
    def scores(self, input_ids, attention_mask):
        return super().scores(input_ids, attention_mask).cumsum(1)


def test_the_plan_says_what_keeps_all_logits_at_once(tmp_path):
    trial = Ragged(tmp_path, Accumulating(vocabulary=70_000), sentences(longest=(9,)))
    plan = trial.call("compile", max_length=256, output=tmp_path / "model.baton").succeeded().output
    assert re.search(r"kept at once, since cumsum in .*\.py:\d+.* does not work token by token", plan)
