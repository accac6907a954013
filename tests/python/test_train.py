"""`baton.train` gives a live module the updates of an eager loop over the same data."""

import copy
import json
import os
import random
import signal
import sys
from itertools import islice
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

import baton
from tests.cluster.launching import torchrun
from tests.lengths.ragged import padded, sentences, write_lines
from tests.parity.command import finish, read_metrics
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.parity.models import VECTORS, Mlp, normalised
from tests.pretrained.hub import Hub, llama
from tests.python.live import RATE, assert_trains_on, eagerly, loader_of

pytestmark = pytest.mark.usefixtures("leaves_nothing")


class Noisy(Dataset):
    def __init__(self):
        self.x, self.target = VECTORS(20).values()

    def __len__(self):
        return 20

    def __getitem__(self, row):
        return self.x[row] + torch.randn(12) * random.random(), self.target[row]


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return zip(*self.rows.values(), strict=True)


def seed(number=1):
    torch.manual_seed(number)
    random.seed(number)


def test_a_loader_shuffles_and_augments_as_in_an_eager_loop(tmp_path):
    model, loader = Mlp(), DataLoader(Noisy(), batch_size=8, shuffle=True, num_workers=2)
    seed()
    batches = [*loader, *loader]
    seed()
    steps = []
    run = assert_trains_on(
        batches, model, loader, nn.CrossEntropyLoss(), stages=2, replicas=2, epochs=2, on_step=steps.append
    )
    assert [(step.number, step.epoch) for step in steps] == [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2), (6, 2)]
    assert [step.loss for step in steps] == pytest.approx(run.losses)
    assert not run.stopped
    assert not list(tmp_path.glob("baton-*"))


def test_a_loader_without_a_length_trains_and_validates(tmp_path):
    model, loader, held_out = normalised(), DataLoader(Stream(VECTORS(20)), batch_size=8), loader_of(12)
    run = assert_trains_on(
        [*loader, *loader], model, loader, "cross_entropy", epochs=2, val_data=held_out, out=tmp_path / "o"
    )
    x, target = held_out.dataset.tensors
    wanted = F.cross_entropy(model.eval()(x), target).item()
    assert (run.metrics[-1]["step"], run.metrics[-1]["val_loss"]) == (6, pytest.approx(wanted, rel=1e-4))
    assert baton.evaluate(model, held_out, "cross_entropy", stages=2)["loss"] == pytest.approx(
        wanted, rel=1e-4
    )
    assert load_file(run.weights).keys() == model.state_dict().keys()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_run_that_a_callback_stopped_resumes_at_the_right_batch(tmp_path, workers):
    def loader():
        return DataLoader(
            rows, batch_size=8, shuffle=True, num_workers=workers, generator=torch.Generator().manual_seed(5)
        )

    rows, model = Noisy(), Mlp()
    seed()
    twin = loader()
    batches = [batch for _ in range(5) for batch in twin]
    before, expected, heard = copy.deepcopy(model), eagerly(model, batches), []
    flags = {"lr": RATE, "epochs": 5, "stages": 2, "out": tmp_path / "run"}
    seed()
    first = baton.train(
        model, loader(), F.cross_entropy, on_step=lambda step: heard.append(step) or step.number < 6, **flags
    )
    assert (first.stopped, len(heard)) == (True, 6)
    assert 6 <= len(first.losses) <= 8
    so_far = eagerly(before, batches[: len(first.losses)])
    assert_same_training(before.state_dict(), so_far, Outcome(first.losses, model.state_dict()))
    seed(2)
    second = baton.train(model, loader(), F.cross_entropy, resume=True, **flags)
    assert_same_training(before.state_dict(), expected, Outcome(second.losses, model.state_dict()))


def test_ctrl_c_saves_and_puts_the_weights_back(tmp_path):
    model, loader = Mlp(), loader_of()
    before = copy.deepcopy(model)

    def interrupt(step):
        if step.number == 2:
            os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            baton.train(model, loader, "cross_entropy", lr=RATE, steps=10**6, on_step=interrupt)
    finally:
        signal.signal(signal.SIGINT, handler)
    (out,) = tmp_path.glob("baton-run-*")
    losses = [record["loss"] for record in read_metrics(out)]
    expected = eagerly(before, islice((batch for _ in losses for batch in loader), len(losses)))
    assert_same_training(before.state_dict(), expected, Outcome(losses, model.state_dict()))
    assert list(out.glob("checkpoints/*/loader.json"))


class Failing(Noisy):
    def __len__(self):
        return 400

    def __getitem__(self, row):
        return super().__getitem__(row % 20) if row < 300 else 1 / 0


def test_an_exception_in_a_worker_reaches_the_caller_after_a_checkpoint(tmp_path):
    with pytest.raises(ZeroDivisionError):
        baton.train(
            Mlp(), DataLoader(Failing(), batch_size=10, num_workers=2), "cross_entropy", stages=2, out="run"
        )
    assert json.loads(next(tmp_path.glob("run/checkpoints/*/manifest.json")).read_text())["step"] == 30


def test_an_exception_in_a_callback_reaches_the_caller():
    with pytest.raises(KeyError, match="accuracy"):
        baton.train(
            Mlp(),
            VECTORS(24),
            "cross_entropy",
            batch_size=8,
            epochs=999,
            on_step=lambda step: step.metrics["accuracy"],
        )


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        ((torch.zeros(8, 13), torch.zeros(8, dtype=torch.long)), r"batch 21 has x \[8, 13\]"),
        ((torch.zeros(8, 12), torch.zeros(8)), "'target' of the loader's batch 21 is torch.float32"),
        ((torch.zeros(8, 12),), "batch 21: a batch has 0 arrays before its target"),
        ((torch.zeros(8, 12), torch.full((8,), 10)), "holds 10, but the model has 10 classes\n.*batch 21"),
    ],
)
def test_a_batch_of_another_form_is_named(odd, words):
    with pytest.raises(baton.Error, match=words):
        baton.train(Mlp(), [*loader_of(160), odd], "cross_entropy")


def test_an_array_that_only_a_later_batch_has_reaches_the_model():
    class Scaled(Mlp):
        def forward(self, x, scale=1):
            return super().forward(x * scale)

    (x, y), (later_x, later_y) = (VECTORS(8).values() for _ in range(2))
    scale = torch.rand(8, 1)
    batches = [{"x": x, "target": y}, {"x": later_x, "target": later_y, "scale": scale}]
    assert_trains_on([(x, y), (later_x, scale, later_y)], Scaled(), batches, "cross_entropy")


def test_a_distributed_sampler_is_refused():
    loader = DataLoader(rows := Noisy(), sampler=DistributedSampler(rows, num_replicas=2, rank=0))
    with pytest.raises(baton.Error, match="DistributedSampler"):
        baton.train(Mlp(), loader, "cross_entropy")


def test_a_configuration_file_decides_how_long_a_loader_is_read(tmp_path):
    (tmp_path / "flags.toml").write_text('epochs = 2\nout = "kept"\n[compile]\nstages = 2\n')
    loader = loader_of()
    run = assert_trains_on([*loader, *loader], Mlp(), loader, "cross_entropy", config="flags.toml")
    assert run.out == tmp_path / "kept"


class Gated(Mlp):
    def forward(self, x, gate=None, shift=None):
        return super().forward(x if gate is None else x * gate) + shift[:, :10]


def test_an_array_that_is_bound_to_another_input_still_feeds_its_own(tmp_path):
    x, target = VECTORS(8).values()
    gate = torch.rand(8, 12)
    save_file({"x": x, "gate": gate, "target": target}, tmp_path / "rows.safetensors")
    flags = {"bind": "shift=gate", "batch_size": 8, "steps": 1}
    assert_trains_on([(x, gate, gate, target)], Gated(), "rows.safetensors", "cross_entropy", **flags)
    with pytest.raises(baton.Error, match="bind renames the arrays of a file"):
        baton.train(Gated(), [(x, gate, gate, target)], "cross_entropy", **flags)


def test_weights_that_could_not_be_put_back_are_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("baton.training.put_back", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        baton.train(Mlp(), loader_of(), "cross_entropy")
    (weights,) = tmp_path.glob("baton-run-*/weights.safetensors")
    assert str(weights.parent) in capsys.readouterr().err


def test_a_wrong_flag_is_an_error():
    with pytest.raises(baton.Error, match="--stages") as caught:
        baton.train(Mlp(), VECTORS(8), "cross_entropy", stagse=2)
    assert "stagse" in caught.value.message


def test_rows_that_outgrow_the_program_are_trained_on(monkeypatch):
    monkeypatch.setattr("baton.data.MOST_BATCHES_PEEKED", 2)
    model = hf.AutoModelForCausalLM.from_config(
        llama(num_hidden_layers=1, use_cache=True, tie_word_embeddings=True)
    ).eval()
    loader = DataLoader(sentences(32, longest=(6, 7, 40, 9)), batch_size=8, collate_fn=padded)
    assert_trains_on(loader, model, loader, stages=2)
    assert model.config.use_cache
    assert not model.training


def test_a_model_that_never_drops_a_layer_exports():
    sizes = {"hidden_size": 16, "word_embed_proj_dim": 16, "ffn_dim": 24, "num_attention_heads": 2}
    model = hf.OPTForCausalLM(hf.OPTConfig(vocab_size=50, num_hidden_layers=1, dropout=0.0, **sizes))
    batches = [padded(sentences(8))]
    assert_trains_on(batches, model, batches)


def test_a_model_on_the_meta_device_trains_from_its_folder_on_a_file(tmp_path):
    hub, rows = Hub(tmp_path, llama(num_hidden_layers=1)), sentences()
    write_lines(rows, tmp_path / "rows.jsonl")
    run = baton.train(
        hub.on_meta(), "rows.jsonl", init_from=hub.base, batch_size=8, no_shuffle=True, lr=RATE, stages=2
    )
    trained = hf.AutoModelForCausalLM.from_pretrained(run.weights).state_dict()
    expected = eagerly(hub.model, [padded(rows[first : first + 8]) for first in (0, 8, 16)])
    assert_same_training(hub.model.state_dict(), expected, Outcome(run.losses, trained))


def test_the_other_commands_take_a_live_model(tmp_path):
    model, rows = Mlp(), VECTORS(24)
    plan = baton.plan(model, None, "cross_entropy", input=["x=f32[n,12]", "target=i64[n]"], stages=2)
    assert "1f1b" in str(plan)
    assert "&lt;svg" in plan._repr_html_()
    assert "agree" in baton.check(model, rows, F.cross_entropy, split_at="layers.4", batch_size=8)
    assert baton.compile(model, loader_of(), "cross_entropy", stages=2, output="m.baton").stat().st_size > 0


SCRIPT = """
import os, sys, torch, baton
from tests.parity.models import Mlp
from tests.python.live import loader_of
torch.manual_seed(0)
model, loader = Mlp(), loader_of(shuffle=True)
if sys.argv[1] == "apart":
    own = [*loader_of(16)][int(os.environ["RANK"])]
    loader = [*loader] * 20 + [own]
run = baton.train(model, loader, "cross_entropy", stages=2, epochs=2, lr=0.05)
torch.save((run.losses, model.state_dict()), f"rank{os.environ['RANK']}.pt")
"""


def under_torchrun(tmp_path, monkeypatch, root, how):
    monkeypatch.setenv("PYTHONPATH", f"{root}:{root / 'python'}")
    (tmp_path / "script.py").write_text(SCRIPT)
    return finish(torchrun(2, sys.executable, "script.py", how))


def test_the_same_script_trains_under_torchrun(tmp_path, monkeypatch, pytestconfig):
    model, loader = Mlp(), loader_of(shuffle=True)
    expected = eagerly(model, [*loader, *loader])
    under_torchrun(tmp_path, monkeypatch, pytestconfig.rootpath, "alike").succeeded()
    for rank in range(2):
        assert_same_training(model.state_dict(), expected, Outcome(*torch.load(f"rank{rank}.pt")))


def test_ranks_whose_loaders_drift_apart_are_refused(tmp_path, monkeypatch, pytestconfig):
    reply = under_torchrun(tmp_path, monkeypatch, pytestconfig.rootpath, "apart")
    assert "batch 61 differs between the ranks" in reply.errors
    assert not list(tmp_path.glob("rank*.pt"))
