"""Python state that forward reads and changes is refused by name, and checks leave all state as it was."""

import itertools
import random
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import baton
from tests.parity.models import VECTORS, Wired
from tests.python.live import assert_trains_on, loader_of

CALLS = 0


def attribute(m, x):
    m.calls += 1
    return m.a(x) * (1 + (m.calls > 10))


def nested(m, x):
    m.settings.counts["steps"] += 1
    return m.a(x) * (1 + (m.settings.counts["steps"] > 10))


def growing(m, x):
    m.history.append(0)
    return m.a(x) * (1 + (len(m.history) > 10))


def in_a_global(m, x):
    global CALLS
    CALLS += 1
    return m.a(x) * (1 + (CALLS > 10))


def tensor_in_place(m, x):
    m.count += 1
    return m.a(x) * (1 + (m.count > 10))


def last_batch(m, x):
    y, m.last = m.a(x) + 0 * m.last, x.mean()
    return y


def stateful(wiring):
    model = Wired(wiring)
    model.calls, model.history, model.count, model.last = 0, [], torch.zeros(()), torch.zeros(())
    model.settings = SimpleNamespace(counts={"steps": 0})
    model.ticks, model.chance = itertools.count(), random.Random(0)
    return model


@pytest.mark.parametrize(
    ("wiring", "name"),
    [
        (attribute, "Wired.calls"),
        (nested, r"Wired.settings.counts\['steps'\]"),
        (growing, "Wired.history"),
        (in_a_global, "CALLS"),
        (tensor_in_place, "Wired.count"),
        (last_batch, "Wired.last"),
        (lambda m, x: m.a(x) * (1 + (next(m.ticks) > 10)), "Wired.ticks"),
        (lambda m, x: m.a(x) * (1 + (m.chance.random() > 0.999)), "Wired.chance"),
    ],
)
def test_state_that_is_read_and_changed_is_named_and_put_back(wiring, name):
    model = stateful(wiring)
    with pytest.raises(baton.Error, match=f"reads and changes {name},"):
        baton.train(model, loader_of(), "cross_entropy")
    assert (model.calls, model.history, model.settings.counts, CALLS) == (0, [], {"steps": 0}, 0)
    assert model.count == model.last == 0


@pytest.mark.parametrize(
    ("wiring", "name"), [(attribute, "calls"), (growing, "history"), (last_batch, "last")]
)
def test_on_the_meta_device_too(wiring, name):
    model = stateful(wiring).to("meta")
    with pytest.raises(baton.Error, match=rf"reads and changes Wired\.{name}"):
        baton.compile(model, VECTORS(8), "cross_entropy")
    assert (model.calls, model.history, model.last) == (0, [], 0)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_cache_and_a_value_that_is_only_written_are_no_state(device, tmp_path):
    def wiring(m, x):
        if m.table is None:
            m.table = torch.arange(12.0)
        m.features = {"hidden": m.a(x + m.table)}
        return m.b(m.features["hidden"])

    model, loader = Wired(wiring).to(device), loader_of()
    model.table = None
    if device == "meta":
        assert baton.compile(model, loader, "cross_entropy", output=tmp_path / "model.baton").exists()
    else:
        assert_trains_on(loader, model, loader, "cross_entropy")
    assert model.table is None
    assert not hasattr(model, "features")


def test_a_loss_updates_its_buffer_in_place():
    class Balanced(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.ones(()))

        def forward(self, output, target):
            loss = F.cross_entropy(output, target)
            self.scale.lerp_(loss.detach(), 0.1)
            return loss / self.scale

    model, loader, own, eager = Wired(lambda m, x: m.a(x)), loader_of(), Balanced(), Balanced()
    expected = [eager(model(x), y).item() for x, y in loader]
    assert baton.train(model, loader, own, lr=1e-12).losses == pytest.approx(expected, rel=1e-5)
    torch.testing.assert_close(own.scale, eager.scale)
