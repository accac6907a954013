"""A run takes a loader's batches as an eager loop does, and resumes only with the same ones."""

import copy
import json
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import baton
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.parity.models import VECTORS, Mlp
from tests.python.live import RATE, assert_trains_on, eagerly, loader_of


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Refilling:
    def __init__(self, batches):
        self.batches = batches
        self.x, self.target = torch.empty(8, 12), np.empty(8, np.int64)

    def __iter__(self):
        for x, target in self.batches:
            self.target[:] = target.numpy()
            yield self.x.copy_(x), self.target


def test_a_loader_may_refill_its_buffers():
    model, batches, held = Mlp(), list(loader_of(160)), loader_of(24)
    run = assert_trains_on(batches, model, Refilling(batches), "cross_entropy", val_data=Refilling(held))
    x, target = held.dataset.tensors
    assert run.metrics[-1]["val_loss"] == pytest.approx(F.cross_entropy(model(x), target).item(), rel=1e-4)


class Packing:
    """Has 4, 2 and 5 batches, and promises 3."""

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 3

    def __iter__(self):
        return iter(torch.arange(40).view(5, 8)[: (4, 2, 5)[self.epoch]].tolist())


def test_epochs_end_where_the_loader_does_and_not_where_its_length_says():
    rows = TensorDataset(*VECTORS(40).values())
    loader, each = DataLoader(rows, batch_sampler=Packing()), list(DataLoader(rows, 8))
    batches = [*each[:4], *each[:2], *each]
    run = assert_trains_on(batches, Mlp(), loader, "cross_entropy", epochs=3, val_data=each[:1])
    validations = [(record["step"], record["epoch"]) for record in run.metrics if "val_loss" in record]
    assert validations == [(4, 1), (6, 2), (11, 3)]
    with pytest.raises(baton.Error, match="more batches than the 3 of its len"):
        baton.train(Mlp(), loader, "cross_entropy", epochs=3, lr_schedule="linear", out="other")


class Jittering(Dataset):
    def __init__(self, noise):
        self.rows = TensorDataset(torch.linspace(-1, 1, 192).view(16, 12), torch.arange(16) % 10)
        self.noise = noise

    def __len__(self):
        return 16

    def __getitem__(self, row):
        x, target = self.rows[row]
        return x + self.noise.random(), target


@pytest.mark.parametrize(
    "make",
    [
        lambda: DataLoader(Jittering(random), 8, shuffle=True, num_workers=1, persistent_workers=True),
        lambda: DataLoader(Jittering(np.random.default_rng(3)), 8, shuffle=True),
    ],
    ids=["persistent workers", "a generator in the dataset"],
)
def test_state_that_lasts_from_epoch_to_epoch_is_found_again(make):
    model, twin = Mlp(), make()
    torch.manual_seed(1)
    before, expected = copy.deepcopy(model), eagerly(model, [batch for _ in range(5) for batch in twin])
    flags = {"lr": RATE, "resume": True, "save_every": 7, "seed": 1}
    baton.train(model, make(), "cross_entropy", steps=7, **flags)
    run = baton.train(model, make(), "cross_entropy", steps=10, **flags)
    assert_same_training(before.state_dict(), expected, Outcome(run.losses, model.state_dict()))


def test_another_loader_is_refused_also_at_the_last_step(tmp_path):
    batches, held = list(loader_of(32)), list(loader_of(8))
    flags = {"epochs": 2, "save_every": 5, "keep": 1, "resume": True, "val_data": held}
    baton.train(Mlp(), batches, "cross_entropy", **flags)
    files = {file: file.read_bytes() for file in tmp_path.glob("run/*.*")}
    model = Mlp()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(baton.Error, match="batches 1 to 8 are not those"):
        baton.train(model, [*batches[:3], held[0]], "cross_entropy", **flags)
    with pytest.raises(baton.Error, match="--val-data"):
        baton.train(model, batches, "cross_entropy", **flags | {"val_data": batches[:1]})
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert {file: file.read_bytes() for file in tmp_path.glob("run/*.*")} == files


def test_a_position_of_version_1_resumes(tmp_path):
    model, loader = Mlp(), loader_of(32, shuffle=True)
    torch.manual_seed(1)
    before, expected = copy.deepcopy(model), eagerly(model, [*loader, *loader])
    baton.train(model, loader, "cross_entropy", lr=RATE, steps=2, save_every=2, seed=1)
    (file,) = tmp_path.glob("run/checkpoints/*/loader.json")
    file.write_text(
        json.dumps({"version": 1, "step": 0, "epoch": 1, "draws": json.loads(file.read_text())["draws"]})
    )
    run = baton.train(model, loader, "cross_entropy", lr=RATE, epochs=2, resume=True, seed=1)
    assert_same_training(before.state_dict(), expected, Outcome(run.losses, model.state_dict()))


class Scaled(nn.Module):
    def __init__(self, scale=2.0, rate=0.1, mix=1.0):
        super().__init__()
        self.first, self.dropout, self.scale = nn.Linear(4, 4), nn.Dropout(rate), scale
        self.register_buffer("mix", torch.tensor([1, 2, 3, mix]), persistent=False)

    def forward(self, x):
        return (self.dropout(self.first(x)) * self.scale * self.mix).square().mean()


def test_another_model_with_the_same_weights_is_refused_and_other_room_is_not():
    batches = [{"x": torch.randn(4, length, 4)} for length in (3, 5, 4)]
    flags = {"resume": True, "save_every": 1, "check_export": False}
    baton.train(Scaled(), batches, steps=1, **flags)
    baton.train(Scaled(), batches, steps=2, **flags, stages=1, replicas=2, batch_size=8)
    with pytest.raises(baton.Error, match="graph and constants"):
        baton.train(Scaled(mix=1.5), batches, **flags)
    with pytest.raises(baton.Error, match=r"dropout 0\.1, mul 2.*dropout 0\.2, mul 4"):
        baton.train(Scaled(4.0, 0.2), batches, **flags, max_length=100)
    assert len(baton.train(Scaled(), batches, **flags, max_length=100).losses) == 3
