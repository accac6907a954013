"""In `baton.train`, a loader and a callback see the current model, and their changes count."""

import copy

import pytest
import torch
from torch import optim
from torch.utils.data import DataLoader

import baton
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.parity.models import Mlp
from tests.python.live import EagerEngine, vectors

pytestmark = pytest.mark.usefixtures("leaves_nothing")


def assert_trains_as_eagerly(loader_for, callback_for=None, epochs=1, **flags):
    torch.manual_seed(0)
    start = Mlp()
    eager, model, losses = copy.deepcopy(start), copy.deepcopy(start), []
    engine, loader = EagerEngine(eager, optim.Adam(eager.parameters(), lr=0.02, eps=1e-3)), loader_for(eager)
    for _ in range(epochs):
        for batch in loader:
            losses.append(engine.step(batch).loss)
            if callback_for:
                callback_for(eager)(baton.Step(len(losses), 1, losses[-1], {}))
    flags |= {"optimizer": "adam", "lr": 0.02, "eps": 1e-3, "epochs": epochs, "stages": 2}
    run = baton.train(
        model, loader_for(model), "cross_entropy", on_step=callback_for and callback_for(model), **flags
    )
    assert_same_training(
        start.state_dict(), Outcome(losses, eager.state_dict()), Outcome(run.losses, model.state_dict())
    )
    return run


@pytest.mark.parametrize("first_look", [0, 3, 20])
def test_a_loader_may_look_from_any_batch_on(first_look):
    batches = [*vectors(first_look + 2), *vectors(2, 12)]

    def hardest(model):
        for number, (x, target) in enumerate(batches):
            if number >= first_look:
                with torch.inference_mode():
                    target = model.eval()(x).argmin(1)
                model.train()
            yield x, target.clone()

    assert_trains_as_eagerly(hardest)


def test_a_collator_that_looks_is_validated_each_epoch():
    batches, heard = vectors(3), []

    def loader_for(model):
        return DataLoader(batches, None, collate_fn=lambda batch: (batch[0], model(batch[0]).argmin(1)))

    assert_trains_as_eagerly(loader_for, epochs=2, val_data=vectors(1), on_validation=heard.append)
    assert [step.number for step in heard] == [3, 6]
    assert all(step.loss == step.metrics["val_loss"] for step in heard)


def test_a_callback_freezes_changes_and_unfreezes():
    batches = vectors(7)

    def callback_for(model):
        def on_step(step):
            model.layers[0].requires_grad_(step.number not in (2, 3))
            model.layers[0].weight.data.mul_(0.9)

        return on_step

    assert_trains_as_eagerly(lambda _: iter(batches), callback_for)


def test_a_loader_that_is_read_ahead_may_not_change_the_code():
    model = Mlp()

    def batches():
        yield from vectors(2)
        model.layers[1].eval()
        yield from vectors(2)

    with pytest.raises(baton.Error, match=r"the loader changes layers\.1\.training"):
        baton.train(model, batches(), "cross_entropy")


def test_a_worker_has_no_current_model():
    model = Mlp()
    loader = DataLoader(
        vectors(3), None, collate_fn=lambda batch: (batch[0], model(batch[0]).argmin(1)), num_workers=1
    )
    with pytest.raises(baton.Error, match="num_workers=0"):
        baton.train(model, loader, "cross_entropy")
