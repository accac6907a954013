"""A GPU's host never leaves it without work, and loses no step by that."""

import re

import pytest
import torch
from safetensors.torch import load_file

from tests.gpu.cases import BF16, TRIALS, pretraining
from tests.parity.command import baton, read_metrics
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.parity.models import normalised
from tests.parity.trial import ADAMW, GRID, TWO, Trial

EMULATED = {"device": "cuda", "emulate_gpu": True}


def costs_of(trial, monkeypatch, **flags):
    """For each rank, the synchronizations and the unaligned matmuls of a step."""
    monkeypatch.setenv("BATON_PROFILE", "1")
    said = trial.train(**EMULATED, **flags, steps=5).succeeded().errors
    found = re.findall(r"would have (\S+) synchronizations and (\S+) unaligned", said)
    assert found
    return [tuple(map(float, pair)) for pair in found]


@pytest.mark.parametrize(
    ("name", "layout"),
    [("ragged", GRID), ("ragged-dropout", TWO), ("windows", TWO), ("mixtral", {"stages": 1}), ("gpt2", TWO)],
)
def test_a_step_has_no_synchronization(tmp_path, monkeypatch, name, layout):
    costs = costs_of(TRIALS[name](tmp_path), monkeypatch, **layout, **BF16, clip_norm=1)
    assert {synchronizations for synchronizations, _ in costs} == {0}


def test_the_waits_that_are_left_are_counted(tmp_path, monkeypatch):
    """For the loss scale, and for the loads of two layers of experts that no grouped kernel takes."""
    assert (
        costs_of(TRIALS["mixtral"](tmp_path), monkeypatch, microbatches=1, stages=1, precision="fp16")[0][0]
        == 3
    )


def test_only_a_head_that_is_not_fused_is_unaligned(tmp_path, monkeypatch):
    wide = pretraining(tmp_path, length=512, batch=2, vocab_size=32771, hidden_size=32, num_hidden_layers=1)
    assert costs_of(wide, monkeypatch, stages=1, microbatches=1, **BF16) == [(0, 0)]
    (tmp_path / "narrow").mkdir()
    assert costs_of(pretraining(tmp_path / "narrow"), monkeypatch, stages=1, microbatches=1, **BF16) == [
        (0, 3)
    ]


@pytest.mark.parametrize(
    "flags", [{"momentum": 0.9}, ADAMW | {"no_codegen": True}, {"no_codegen": True}], ids=str
)
def test_the_step_before_a_nan_is_saved_with_its_buffers(tmp_path, flags):
    trial = Trial(tmp_path, normalised(), rows=48)
    trial.arrays["x"][25] = torch.finfo().max
    trial.replace_data()
    reply = trial.train(**EMULATED, **flags, stages=2, steps=6)
    assert "step 4 has gradients that are not finite" in reply.errors
    baton("export", trial.out, output=tmp_path / "saved").succeeded()
    actual = Outcome([record["loss"] for record in read_metrics(trial.out)], load_file(tmp_path / "saved"))
    assert_same_training(trial.model.state_dict(), trial.eager(**flags, steps=3), actual)


def test_replicas_sum_the_last_layers_gradients_first(tmp_path):
    trial = Trial(tmp_path, torch.nn.Sequential(*(torch.nn.Linear(*sizes) for sizes in LARGE_LAYERS)))
    flags = {"stages": 1, "replicas": 2, "microbatches": 1}
    listing = trial.call("compile", **flags, device="cuda", compile_to="distribute").succeeded().output
    first, second = re.findall(r"all_reduce.*", listing)[:2]
    assert ("2.weight" in first, "0.weight" in second) == (True, True)
    trial.assert_exact(**flags, **EMULATED, transport="gloo", lr=1e-3)


LARGE_LAYERS = ((12, 3000), (3000, 3000), (3000, 10))


def test_the_update_loads_whole_vectors(tmp_path):
    ptx = baton("inspect", pretraining(tmp_path).compile(device="cuda", **BF16), ptx=True).succeeded().output
    kernels = {text.partition("(")[0]: text for text in ptx.split(".entry ")}
    assert re.search(r"ld\.global\S*\.(v4\.[bf]32|v2\.[bu]64)", kernels["update2_bf16x4"])
