"""A model may select by a mask that follows from the batch."""

import pytest
import torch
import torch.nn.functional as F

import baton
from tests.python.live import assert_trains_on
from tests.python.objectives import GRID, Net, labelled

pytestmark = pytest.mark.usefixtures("leaves_nothing")


def sequences():
    """Some samples have no label, and what has none has no finite target."""
    batches = []
    for size, length in ((8, 5), (8, 9), (5, 6)):
        y = torch.randint(10, (size, length)).masked_fill(torch.rand(size, length) < 0.4, -100)
        y[1:3] = -100
        t = torch.rand(size, length).masked_fill(y < 0, torch.nan)
        batches.append({"x": torch.randn(size, length, 12), "y": y, "t": t})
    return batches


def classes(model, x, y, t):
    scores = model.both(x)
    direct = F.cross_entropy(scores[y != -100], y[y != -100])
    kept = y.view(-1) >= 0
    picked = scores.view(-1, 10)[kept].log_softmax(1)
    return direct - picked[torch.arange(len(picked)), y.view(-1)[kept]].sum() / len(picked)


def layers_after_it(model, x, y, t):
    known = ~t.isnan()
    scores = model.second(model.first(x)[known] / t[known, None].sqrt().add(1))
    return F.mse_loss(scores[:, 0], t[known].log()) + F.binary_cross_entropy(scores[:, 1].sigmoid(), t[known])


def statistics(model, x, y, t):
    values = model.both(x)[y >= 0]
    flat = values.flatten()
    whitened = (values - values.mean(0)) / values.std(0)
    return (
        (whitened * values).mean()
        + (flat.softmax(0) * flat).sum()
        + flat.norm()
        + (values.T @ values).trace() / 50
    )


def by_indices(model, x, y, t):
    rows, columns = torch.nonzero(y >= 0, as_tuple=True)
    scores = model.both(x)
    chosen = torch.masked_select(scores, (y > 4)[..., None])
    return (scores[rows, columns].square().sum(1) * (columns + 1)).mean() + chosen.tanh().mean()


def written_back(model, x, y, t):
    hidden = model.first(x).clone()
    hidden[y > 4] = hidden[y > 4].sin() * model.second[0].weight[0]
    return model.second(hidden).square().mean()


@pytest.mark.parametrize("function", [classes, layers_after_it, statistics, by_indices, written_back])
def test_a_selection(function):
    batches = sequences()
    assert_trains_on(batches, Net(function), batches, **GRID)


def by_activations(model, x, y, t):
    scores = model.both(x)
    return scores[scores > 0].mean()


def neighbours(model, x, y, t):
    return model.both(x)[y >= 0].flip(0)[:, 0].mul(t[y >= 0]).mean()


def count_as_a_number(model, x, y, t):
    values = model.both(x)[y >= 0]
    return values.sum() / (values.size(0) + 1)


def branch(model, x, y, t):
    scores = model.both(x)
    return scores.mean() if scores.max() > 1 else scores.sum()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (by_activations, "depends on the weights"),
        (neighbours, "side by side"),
        (count_as_a_number, "mask.sum()"),
        (branch, "branches on the data"),
    ],
)
def test_what_needs_more_is_refused_with_its_line(function, cause):
    with pytest.raises(baton.Error) as refusal:
        baton.train(Net(function), sequences())
    assert cause in str(refusal.value) and "test_selections.py:" in str(refusal.value)


def test_selected_rows_without_spread_give_std_no_gradient():
    def loss(model, x, y):
        scores = model.both(x)
        return F.cross_entropy(scores, y) + (0 * scores)[y > 0].std(0).sum()

    batches = labelled(12, 12)
    assert_trains_on(batches, Net(loss), batches)
