"""A backward of the model's own is kept, and so is state that forward updates."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import baton
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.python.live import RATE, assert_same_loop, assert_trains_on, vectors
from tests.python.objectives import GRID, PIPELINE, Net, labelled

pytestmark = pytest.mark.usefixtures("leaves_nothing")


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(x, most):
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.most = inputs[1]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient):
        return gradient.clamp(-ctx.most, ctx.most), None


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight):
        ctx.save_for_backward(weight)
        return (8 * weight).round() / 8

    @staticmethod
    def backward(ctx, gradient):
        result = gradient.clone()
        result[ctx.saved_tensors[0].abs() > 0.2] = 0
        return result


class Layer(torch.autograd.Function):
    """It has two results, overwrites what it has saved, and makes a weight's gradient."""

    @staticmethod
    def forward(ctx, x, weight):
        y = x @ weight.T
        best = y.argmax(1)
        ctx.save_for_backward(x, weight, y.sigmoid())
        ctx.mark_non_differentiable(best)
        return y, best, y.square()

    @staticmethod
    def backward(ctx, gradient, _best, _unused):
        x, weight, gate = ctx.saved_tensors
        gradient = gate.mul_(gradient)
        return gradient @ weight, 2 * gradient.T @ x


class Normalised(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / gradient.norm()


class AddsLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, loss):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return gradient, torch.ones(())


clip = Clipped.apply


@torch.library.custom_op("baton_tests::scaled", mutates_args=())
def scaled(x: torch.Tensor, by: float = 2.0) -> torch.Tensor:
    return by * x.sin()


scaled.register_fake(lambda x, by=2.0: torch.empty_like(x))
scaled.register_autograd(
    lambda ctx, gradient: (gradient * ctx.saved_tensors[0].tanh(), None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0]),
)


def hooked(hidden):
    hidden.register_hook(lambda gradient: -gradient * hidden.detach().abs())
    return hidden + hidden.tanh()


def by_layer(model, hidden):
    result, best, _ = Layer.apply(hidden, model.second[0].weight[:16])
    return result + best[:, None] / 16


MIDDLES = {
    "clipped": lambda model, hidden: clip(hidden, 0.002),
    "rounded weight": lambda model, hidden: hidden @ Rounded.apply(model.first[2].weight[:, :16]),
    "layer": by_layer,
    "whole batch's norm": lambda model, hidden: Normalised.apply(hidden),
    "added loss": lambda model, hidden: AddsLoss.apply(hidden, hidden.square().mean()),
    "operator": lambda model, hidden: scaled(hidden) + torch.ops.baton_tests.scaled(hidden, 0.5),
    "hook": lambda model, hidden: hooked(hidden),
}


def around(middle):
    return Net(lambda model, x, y: F.cross_entropy(model.second(middle(model, model.first(x))), y))


@pytest.mark.parametrize("name", MIDDLES)
def test_a_backward_of_its_own(name):
    batches = labelled()
    assert_trains_on(batches, around(MIDDLES[name]), batches, **GRID)


def test_check_runs_the_same_backward_under_tensor_parallelism():
    baton.check(around(by_layer), labelled(), tensor_parallel=2, microbatches=2)


def test_a_hook_on_a_parameter():
    def loop(kind, model):
        model.first[0].weight.register_hook(lambda gradient: gradient.tril())
        with kind(model, torch.optim.SGD(model.parameters(), lr=RATE), **PIPELINE) as engine:
            return [engine.step(batch).loss for batch in batches]

    batches = labelled()
    assert_same_loop(around(lambda model, hidden: hidden), loop)


@torch.library.custom_op("baton_tests::outside", mutates_args=())
def outside(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.sin(x.detach().numpy()))


outside.register_fake(torch.empty_like)
outside.register_autograd(lambda ctx, gradient: gradient)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, hidden):
        return self.function(hidden)


def with_penalty(hidden):
    return hidden + torch.autograd.grad(hidden.tanh().sum(), hidden, create_graph=True)[0]


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda x: outside(x), "baton_tests::outside in middle"), (with_penalty, "middle takes a gradient")],
)
def test_a_refusal_names_the_module_and_the_line(function, cause):
    model = around(lambda model, hidden: model.middle(hidden))
    model.middle = Calls(function)
    with pytest.raises(baton.Error) as refusal:
        baton.train(model, labelled())
    assert cause in str(refusal.value) and "test_custom_gradients.py:" in str(refusal.value)


def momentum(model, x, y):
    loss = F.mse_loss(model.first(x.flip(1)), model.teacher(x)) + F.cross_entropy(model.both(x), y)
    for number, (average, weight) in enumerate(
        zip(model.teacher.parameters(), model.first.parameters(), strict=True)
    ):
        if number % 2:
            average.data = 0.6 * average.data + 0.4 * weight.data
        else:
            average.data.mul_(0.6).add_(weight.data, alpha=0.4)
    return loss


def test_a_teacher_that_is_updated_through_data_stays_current():
    def loop(kind, model):
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        with kind(model, torch.optim.SGD(trained, lr=RATE), **GRID) as engine:
            return [engine.step(batch).loss + model.teacher[0].weight.sum().item() for batch in batches]

    batches = labelled()
    assert_same_loop(Net(momentum, teacher=Net(None).first.requires_grad_(False)), loop)


class Margin(nn.Module):
    def __init__(self, *, is_trained):
        super().__init__()
        self.register_buffer("seen", torch.ones(10))
        self.scale = nn.Parameter(torch.ones(10)) if is_trained else 1.5

    def forward(self, scores, target):
        self.seen = 0.5 * self.seen + F.one_hot(target, 10).sum(0)
        return F.cross_entropy(self.scale * scores + self.seen.log(), target)


@pytest.mark.parametrize("is_trained", [True, False])
def test_a_loss_module_has_state_of_its_own(is_trained):
    start = nn.ModuleList(
        [nn.Sequential(nn.Linear(12, 16), nn.Tanh(), nn.Linear(16, 10)), Margin(is_trained=is_trained)]
    )
    eager, own, batches, losses = copy.deepcopy(start), copy.deepcopy(start), vectors(3), []
    optimizer = torch.optim.SGD(eager.parameters(), lr=RATE)
    for x, y in batches:
        optimizer.zero_grad()
        (loss := eager[1](eager[0](x), y)).backward()
        optimizer.step()
        losses.append(loss.item())
    run = baton.train(own[0], batches, own[1], lr=RATE, **PIPELINE)
    assert_same_training(
        start.state_dict(), Outcome(losses, eager.state_dict()), Outcome(run.losses, own.state_dict())
    )
