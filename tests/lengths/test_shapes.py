"""One artifact serves all lengths, in every format."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.lengths.models import VOCABULARY, Shifting, llama
from tests.lengths.ragged import PIPELINE, Ragged, padded, sentences, write_lines
from tests.parity.command import baton, read_metrics, read_run
from tests.parity.comparison import assert_same_training
from tests.parity.exporting import FORMATS, export
from tests.parity.trial import GRID


def signals(shortest=40, longest=90):
    draw = random.Random(0)
    return [
        {
            "x": [[draw.gauss(0, 1), draw.gauss(0, 1)] for _ in range(draw.randint(shortest, longest))],
            "target": draw.randrange(3),
        }
        for _ in range(24)
    ]


class Strided(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv1d(2, 6, 7, stride=5), nn.Conv1d(6, 6, 3, stride=2, padding=1)
        self.head = nn.Linear(6, 3)

    def forward(self, x):
        x = F.avg_pool1d(self.second(self.first(x.transpose(1, 2)).tanh()), 2)
        return self.head(x[:, :, ::2].mean(2))


@pytest.mark.parametrize("form", FORMATS)
def test_strided_convolutions_that_see_the_padding(tmp_path, form):
    reply = Ragged(tmp_path, Strided(), signals(), form).assert_exact(**PIPELINE)
    assert "the padding is computed" in reply.output


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = kind(2, 5, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(10, 3)

    def forward(self, x):
        return self.head(self.layers(x)[0].mean(1))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("form", ["script", "onnx-legacy"])
def test_a_recurrent_layer_is_one_operation(tmp_path, kind, form):
    trial = Ragged(tmp_path, Recurrent(kind), signals(3, 12), form)
    trial.assert_exact(**PIPELINE)
    assert trial.call("compile", compile_to="rows").succeeded().output.count("baton.recurrence") == 4


class InBlocks(nn.Module):
    """Pads its rows to whole blocks of 8."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(16, 3)

    def forward(self, x):
        x = F.pad(x, [0, 0, 0, -x.size(1) % 8])
        return self.mix(x.reshape(x.size(0), -1, 16)).tanh().mean(1)


def test_sizes_that_are_remainders(tmp_path):
    Ragged(tmp_path, InBlocks(), signals(), "script").assert_exact(microbatches=2)


class Branching(Strided):
    def forward(self, x):
        x = self.first(x.transpose(1, 2))
        return self.head((x.tanh() if x.size(2) > 12 else x.sigmoid()).mean(2))


def test_a_branch_on_the_length_refuses_the_batches_that_would_take_the_other_side(tmp_path):
    rows = signals(40, 50)[:8] + signals(70, 90)[:16]
    trial = Ragged(tmp_path, Branching(), rows, "script")
    trial.train().refused("line 1 of", "67", "--fixed-length")
    assert not (trial.out / "metrics.jsonl").exists()
    trial.assert_exact(trial.eager(lengths={"x": max(len(row["x"]) for row in rows)}), fixed_length=True)


class Stepping(Strided):
    def forward(self, x):
        x = self.first(x.transpose(1, 2))
        state = x[:, :, 0]
        for time in range(1, x.size(2)):
            state = (state + x[:, :, time]).tanh()
        return self.head(state)


def test_a_loop_over_the_positions_is_refused_with_the_remedy(tmp_path):
    Ragged(tmp_path, Stepping(), signals(), "script").train().refused("no one graph", "--fixed-length")


def test_a_file_of_one_length_gets_its_rows_padded_to_that(tmp_path):
    trial = Ragged(tmp_path, Shifting(), sentences())
    lengths = dict.fromkeys(trial.rows[0], 24)
    export(trial.model, padded(trial.rows[:8], lengths), "pt2", tmp_path)
    trial.assert_exact(trial.eager(lengths=lengths), **PIPELINE)


def test_one_artifact_takes_other_data_up_to_its_length(tmp_path):
    trial, artifact = Ragged(tmp_path, llama(), sentences()), tmp_path / "model.baton"
    trial.call("compile", **GRID, max_length=40, output=artifact).succeeded()
    flags = {
        "data": tmp_path / "other.jsonl",
        "lr": 0.05,
        "no_shuffle": True,
        "out": tmp_path / "run",
        "overwrite": True,
    }
    trial.rows = sentences(longest=(40, 2, 33))
    write_lines(trial.rows, flags["data"])
    baton("run", artifact, **flags).succeeded()
    assert_same_training(trial.model.state_dict(), trial.eager(), read_run(flags["out"]))
    write_lines(sentences(longest=(5, 41)), flags["data"])
    baton("run", artifact, **flags).refused("line 12 of", "41", "--truncate", "--max-length")


def test_lengths_declared_without_data(tmp_path):
    trial, artifact = Ragged(tmp_path, llama(), sentences()), tmp_path / "model.baton"
    inputs = [f"{name}=i64[n,l]" for name in trial.rows[0]]
    trial.call("compile", data=None, input=inputs, output=artifact).refused("--max-length")
    trial.call("compile", data=None, input=inputs, max_length=32, output=artifact, **PIPELINE).succeeded()
    baton(
        "run", artifact, data=trial.flags["data"], lr=0.05, no_shuffle=True, out=tmp_path / "run"
    ).succeeded()
    assert_same_training(trial.model.state_dict(), trial.eager(), read_run(tmp_path / "run"))


def test_truncating_and_padding_as_asked(tmp_path):
    trial = Ragged(tmp_path, Strided(), signals())
    trial.rows = [row | {"x": row["x"][:85]} for row in trial.rows]
    trial.assert_exact(trial.eager(fills={"x": 0.5}), max_length=85, truncate=True, pad="x=0.5")
    trial.train(pad="y=1").refused("--pad y=1", "x")
    trial.train(pad="x").refused("ARRAY=NUMBER")


def test_the_range_that_the_file_was_exported_for(tmp_path):
    trial = Ragged(tmp_path, Shifting(), sentences())
    shape = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim("length", min=8, max=20)}
    program = torch.export.export(trial.model, tuple(trial.inputs.values()), dynamic_shapes=[shape] * 3)
    torch.export.save(program, trial.model_file)
    trial.train(max_length=21).refused("at most 20")
    trial.train().refused("line 1 of", "the 8 that the model needs")
    write_lines(sentences(longest=(9, 21)), trial.flags["data"])
    trial.train().refused("line 10 of", "21", "exported")


def test_validation_rows_may_be_longer(tmp_path):
    trial, held = Ragged(tmp_path, llama(), sentences()), sentences(8, (30,))
    trial.model.load_state_dict(
        trial.outcome(**GRID, val_data=write_lines(held, tmp_path / "held.jsonl")).weights
    )
    logged = next(record["val_loss"] for record in read_metrics(trial.out) if "val_loss" in record)
    assert logged == pytest.approx(trial.model(**padded(held)).item(), rel=2e-4)


def test_a_padding_that_is_no_token_is_refused(tmp_path):
    Ragged(tmp_path, llama(), sentences()).train(pad=f"input_ids={VOCABULARY}").refused(
        "cannot be padded", "embeddings"
    )


@pytest.mark.parametrize("command", ["check", "profile", "plan"])
def test_the_other_commands_take_ragged_rows(tmp_path, command):
    trial = Ragged(tmp_path, Shifting(dropout=0.2), sentences())
    output = {"output": tmp_path / "costs.json"} if command == "profile" else {}
    reply = trial.call(command, **PIPELINE, **output).succeeded()
    assert {"check": "agree", "profile": "timed", "plan": "1f1b"}[command] in reply.output


class Share(nn.Module):
    """A rounded share of the length, which agrees with a seventh at most lengths."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(2, 3)

    def forward(self, x):
        return self.head(x).topk(math.ceil(0.15 * x.size(1)), 1)[0].mean(1)


class Shorter(Share):
    def forward(self, x, y):
        return self.head(x).sum(1) / min(x.size(1), y.size(1))


def test_a_size_that_only_looks_like_a_quotient_is_refused(tmp_path):
    Ragged(tmp_path, Share(), signals(8, 30), "script").train(max_length=30).refused("no one graph")


def test_the_smaller_of_two_lengths(tmp_path):
    rows = [
        {"x": row["x"], "y": other["x"], "target": row["target"]}
        for row, other in zip(signals(), signals(4, 12), strict=True)
    ]
    Ragged(tmp_path, Shorter(), rows, "script").assert_exact(**PIPELINE)


class Clipped(Share):
    """Sees at most 20 tokens, and scales by all."""

    def forward(self, x):
        return self.head(x)[:, :20].tanh().sum(1) * x.size(1) ** -0.5


@pytest.mark.parametrize("form", FORMATS)
def test_a_clipped_length_and_a_scale_by_the_length(tmp_path, form):
    rows = signals(22, 40)[:8] + signals(5, 12)[:8] + signals(18, 21)[:8]
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        trial = Ragged(tmp_path, Clipped(), rows, form)
    trial.assert_exact(**PIPELINE)


class Centred(Share):
    def forward(self, x):
        return self.head(x - x.mean(1, keepdim=True) if x.size(1) > 2 else x).tanh().mean(1)


def test_a_branch_for_the_very_shortest_rows_is_found(tmp_path):
    trial = Ragged(tmp_path, Centred(), signals(3, 9)[:16] + signals(1, 2)[:8], "script")
    trial.train().refused("line 17 of", "the 3 that the model needs")


class Prefixed(Shifting):
    def loss(self, scores, labels):
        labels = torch.cat(
            [torch.full_like(labels[:, :1], -100), labels[:, 1:].masked_fill(labels[:, 1:] == 7, -100)], 1
        )
        return F.cross_entropy(scores.flatten(0, 1), labels.flatten())


def test_labels_are_found_through_joins_and_choices(tmp_path):
    assert "labels=-100" in Ragged(tmp_path, Prefixed(), sentences()).assert_exact().output


class OwnLabels(Shifting):
    ignored = -100

    def forward(self, input_ids, attention_mask):
        scores = self.scores(input_ids, attention_mask)[:, :-1].flatten(0, 1)
        return F.cross_entropy(scores, input_ids[:, 1:].flatten(), ignore_index=self.ignored)


def test_tokens_that_are_their_own_labels(tmp_path):
    model, rows = (
        OwnLabels(),
        [{name: row[name] for name in ("input_ids", "attention_mask")} for row in sentences()],
    )
    Ragged(tmp_path, model, rows).train().refused("counts as a label")
    model.ignored = 1
    trial = Ragged(tmp_path, model, rows)
    assert not trial.assert_exact(trial.eager(fills={"input_ids": 1}), overwrite=True).errors


def test_the_padding_of_tokens_is_not_that_of_labels_bound_to_them(tmp_path):
    trial = Ragged(tmp_path, Shifting(), sentences())
    trial.train(pad="labels=0").refused("counts as a label", "--pad labels=-100")
    reply = trial.train(bind="labels=input_ids", pad="input_ids=3").succeeded()
    assert "input_ids=3, labels=-100" in " ".join(reply.output.split())


def test_too_few_features_are_not_padded(tmp_path):
    trial = Ragged(tmp_path, Strided(), signals())
    narrow = [row | {"x": [frame[:1] for frame in row["x"]]} for row in trial.rows]
    trial.train(fixed_length=True, val_data=write_lines(narrow, tmp_path / "narrow.jsonl")).refused(
        "narrow.jsonl"
    )
