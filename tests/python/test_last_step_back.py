"""Whatever ends `baton.train`, the last good step is saved, and the live model has it."""

import copy
import math
import signal
import subprocess
import sys

import pytest
import torch
import transformers as hf

import baton
from tests.lengths.ragged import padded, sentences
from tests.parity.command import read_metrics
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.parity.models import Mlp, normalised
from tests.parity.waiting import steps_done, wait_until
from tests.pretrained.hub import llama
from tests.python.live import RATE, eagerly, loader_of


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.mark.parametrize(
    ("x", "label", "error"), [(math.nan, 0, RuntimeError), (0.0, 10, baton.Error)], ids=["NaN", "label"]
)
def test_a_bad_batch(tmp_path, x, label, error):
    model, batches = normalised(), list(loader_of(160))
    before, expected = copy.deepcopy(model.state_dict()), eagerly(model, batches)
    bad = torch.full((8, 12), x), torch.full((8,), label)
    with pytest.raises(error, match="saved up to step 20"):
        baton.train(model, [*batches, bad], "cross_entropy", lr=RATE, stages=2, microbatches=1)
    (out,) = tmp_path.glob("baton-run-*")
    losses = [record["loss"] for record in read_metrics(out)]
    assert_same_training(before, expected, Outcome(losses, model.state_dict()))


@pytest.mark.parametrize("layout", [{"stages": 2}, {"stages": 1, "tensor_parallel": 2}], ids=str)
def test_a_language_model_trains_through_a_batch_without_labels(layout):
    model = hf.AutoModelForCausalLM.from_config(llama(num_hidden_layers=1, vocab_size=4096))
    batches, heard = [padded(sentences(8)) for _ in range(3)], []
    batches[1]["labels"] = torch.full_like(batches[1]["labels"], -100)
    before, expected = copy.deepcopy(model.state_dict()), eagerly(model, batches)
    run = baton.train(model, batches, lr=RATE, on_step=heard.append, check_export=False, **layout)
    losses = run.losses
    assert all(map(math.isnan, (expected.losses.pop(1), losses.pop(1), heard[1].loss)))
    assert_same_training(before, expected, Outcome(losses, model.state_dict()))


SCRIPT = """
import signal, sys, torch, baton
from tests.parity.models import Mlp
from tests.python.live import loader_of
signal.signal(signal.SIGHUP, lambda *_: sys.exit(torch.save(model.state_dict(), "model.pt")))
torch.manual_seed(0)
model, loader = Mlp(), loader_of(400, num_workers=1)
baton.train(model, loader, "cross_entropy", stages=2, lr=0.05, steps=10**9, progress=True)
"""


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGHUP])
def test_a_caller_that_is_killed_or_loses_its_terminal(tmp_path, monkeypatch, pytestconfig, end):
    monkeypatch.setenv("PYTHONPATH", f"{pytestconfig.rootpath}:{pytestconfig.rootpath / 'python'}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stderr=subprocess.PIPE) as caller:
        caller.stderr.close()
        wait_until(lambda: any(map(steps_done, tmp_path.glob("baton-run-*"))), "a step")
        caller.send_signal(end)
    (out,) = tmp_path.glob("baton-run-*")
    wait_until(lambda: list(out.glob("checkpoints/*/manifest.json")), "a checkpoint")
    steps = steps_done(out)
    model, loader = Mlp(), loader_of(400)
    before, batches = copy.deepcopy(model), [*loader] * (steps // 50 + 2)
    if end == signal.SIGHUP:
        torch.testing.assert_close(torch.load("model.pt"), eagerly(before, batches[:steps]).weights)
    run = baton.train(model, loader, "cross_entropy", lr=RATE, steps=steps + 2, out=out, resume=True)
    expected = eagerly(before, batches[: steps + 2])
    assert_same_training(before.state_dict(), expected, Outcome(run.losses, model.state_dict()))
