"""Batches as people make them: nested, with constants, with other keys and with other first axes."""

from collections import namedtuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import baton
from tests.python.live import RATE, assert_same_loop, assert_trains_on
from tests.python.objectives import GRID, PIPELINE, Net, labelled

pytestmark = pytest.mark.usefixtures("leaves_nothing")

Views = namedtuple("Views", "weak strong")


def nested(model, inputs, y, mode, smooth, temperature, weight, mask=1):
    assert (mode, smooth, inputs["extra"], mask) == ("sum", True, None, 1)
    views = inputs["views"]
    scores = model.both(views.weak) + model.both(views.strong[0]) * views.strong[1]
    return weight * F.cross_entropy(scores / temperature, y)


def test_a_nest_with_constants_and_numbers_that_change():
    batches = [
        {
            "inputs": {"views": Views(each["x"], [each["x"].flip(1), 3]), "extra": None},
            "y": each["y"],
            "mode": "sum",
            "smooth": True,
            "temperature": 1.5 + step,
            "weight": torch.tensor(0.5 + step),
        }
        for step, each in enumerate(labelled())
    ]
    texts = [batch | {"texts": ["a"] * step} for step, batch in enumerate(batches)]
    assert_trains_on(batches, Net(nested), texts, **GRID)


def hard_negatives(model, queries, passages):
    scores = model.both(queries) @ model.both(passages).T
    return F.cross_entropy(scores, 3 * torch.arange(len(queries)))


def test_several_rows_for_each_sample_still_go_into_microbatches():
    batches = [
        {"queries": torch.randn(size, 12), "passages": torch.randn(3 * size, 12)} for size in (8, 8, 5)
    ]
    assert_trains_on(batches, Net(hard_negatives), batches, **GRID)


def pooled(model, x, owner, y):
    hidden = model.first(x)
    return F.cross_entropy(model.second(hidden.new_zeros(len(y), 16).index_add(0, owner, hidden)), y)


def bags(*sizes):
    return [
        {"x": torch.randn(rows, 12), "owner": torch.randint(count, (rows,)), "y": torch.randint(10, (count,))}
        for rows, count in sizes
    ]


def test_first_axes_that_only_seemed_related():
    def loop(kind, model):
        with kind(model, torch.optim.SGD(model.parameters(), lr=RATE), stages=2) as engine:
            return [engine.step(batch).loss for batch in batches]

    batches = bags((12, 4), (13, 4), (9, 3), (70, 5), (12, 4))
    assert_same_loop(Net(pooled), loop)
    assert_trains_on(batches, Net(pooled), batches, stages=2)


def two_tasks(model, x, y=None, t=None):
    hidden = model.first(x)
    return F.cross_entropy(model.second(hidden), y) if t is None else F.mse_loss(model.other(hidden), t)


@pytest.mark.parametrize("has_own_loop", [True, False])
def test_batches_with_other_keys_keep_the_state_of_what_they_skip(has_own_loop):
    def loop(kind, model):
        if kind is baton.Engine and not has_own_loop:
            return baton.train(
                model, batches, optimizer="adamw", lr=0.01, weight_decay=0.01, **PIPELINE
            ).losses
        with kind(model, torch.optim.AdamW(model.parameters(), lr=0.01), **PIPELINE) as engine:
            return [engine.step(batch).loss for batch in batches]

    batches = labelled(6, 6, 6, 6, 6)
    for step in (2, 4):
        batches[step] = {"x": batches[step]["x"], "t": torch.randn(6, 2)}
    assert_same_loop(Net(two_tasks, other=nn.Linear(16, 2)), loop)


def test_an_object_in_a_batch_is_named():
    with pytest.raises(baton.Error, match="'x_graph' of a batch is a object"):
        baton.train(Net(two_tasks), [{"x": {"nodes": torch.ones(2), "graph": object()}}])
