"""Trains a live module with Baton, and a copy of it eagerly."""

import copy
import json
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

import baton
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.parity.models import VECTORS

RATE = 0.05


def loader_of(rows=20, **options):
    return DataLoader(TensorDataset(*VECTORS(rows).values()), batch_size=8, **options)


def loss_of(model, batch):
    if isinstance(batch, dict):
        output = model(**batch)
        return output if isinstance(output, torch.Tensor) else output["loss"]
    return F.cross_entropy(model(*batch[:-1]), batch[-1])


def eagerly(model, batches, rate=RATE):
    model, losses = copy.deepcopy(model).train(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    for batch in batches:
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return Outcome(losses, model.state_dict())


def assert_trains_on(batches, model, data, loss=None, **flags):
    before, expected = copy.deepcopy(model.state_dict()), eagerly(model, batches)
    run = baton.train(model, data, loss, lr=RATE, **flags)
    assert_same_training(before, expected, Outcome(run.losses, model.state_dict()))
    return run


def logged(out, key):
    """The latest value in a run's metrics."""
    records = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
    return [record[key] for record in records if key in record][-1]


def vectors(steps, size=8):
    return list(zip(*(array.split(size) for array in VECTORS(steps * size).values()), strict=True))


class EagerEngine:
    """`baton.Engine`'s interface on one device, for running one loop on both."""

    def __init__(self, model, optimizer, _loss=None, clip_norm=None, **_layout):
        self.model, self.optimizer, self.clip_norm = model, optimizer, clip_norm
        self.waiting = 0.0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def accumulate(self, batch, scale=1.0):
        (loss := scale * loss_of(self.model, batch)).backward()
        self.waiting += loss.item()

    def step(self, batch, scale=1.0):
        self.accumulate(batch, scale)
        if self.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip_norm)
        self.optimizer.step()
        self.model.zero_grad()
        loss, self.waiting = self.waiting, 0.0
        return baton.Step(0, 1, loss, {})


def assert_same_loop(start, loop):
    """`loop` takes the kind of engine and a model, and returns its losses."""
    eager, model = copy.deepcopy(start), copy.deepcopy(start)
    expected = Outcome(loop(EagerEngine, eager), eager.state_dict())
    assert_same_training(start.state_dict(), expected, Outcome(loop(baton.Engine, model), model.state_dict()))
