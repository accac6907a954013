"""Baton finds the loss, and the loss is the whole batch's."""

from operator import itemgetter

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.parity.models import PAIRS, Mlp, Wired, Wrapper, chain
from tests.parity.trial import EXPORTED, TWO, Trial

ce = F.cross_entropy


def itself(loss):
    return loss


def with_parts(o, y):
    fit, size = ce(o, y), o.square().mean()
    return fit, size, fit + 0.1 * size


OUTPUTS = {
    "output-then-loss": (lambda o, y: (o, ce(o, y)), itemgetter(1)),
    "loss-then-output": (lambda o, y: (ce(o, y), o), itemgetter(0)),
    "named-loss": (lambda o, y: {"other": o.square().mean(), "loss": ce(o, y)}, itemgetter("loss")),
    "under-another-key": (lambda o, y: {"cost": ce(o, y), "output": o}, itemgetter("cost")),
    "nested": (lambda o, y: (o, (o.softmax(1), ce(o, y))), lambda outputs: outputs[1][1]),
    "beside-an-accuracy": (lambda o, y: ((o.argmax(1) == y).float().mean(), ce(o, y)), itemgetter(1)),
    "beside-its-parts": (with_parts, itemgetter(2)),
}


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, "trace") for name in OUTPUTS] + [("named-loss", "pt2")] + [("nested", form) for form in EXPORTED],
)
def test_the_loss_is_found(tmp_path, name, form):
    finish, pick = OUTPUTS[name]
    Trial(tmp_path, Wrapper(finish), PAIRS, form, pick=pick).assert_exact(**TWO)


def test_loss_output_settles_an_ambiguous_loss(tmp_path):
    trial = Trial(tmp_path, Wrapper(lambda o, y: (ce(o, y), o.square().mean())), PAIRS, pick=itemgetter(1))
    trial.assert_refused("--loss-output", **TWO)
    trial.assert_exact(**TWO, loss_output=1)


def test_a_detached_loss_is_refused(tmp_path):
    trial = Trial(tmp_path, Wrapper(lambda o, y: (o, ce(o, y).detach())), PAIRS, pick=itemgetter(1))
    trial.assert_refused("loss", "gradient", **TWO)


def test_a_model_without_a_loss_is_refused(tmp_path):
    Trial(tmp_path, Mlp()).assert_refused("--loss", **TWO, loss=None)


@pytest.mark.parametrize(
    ("loss", "last"),
    [
        ("nll", nn.LogSoftmax(1)),
        ("mse", nn.Identity()),
        ("l1", nn.Identity()),
        ("bce", nn.Sigmoid()),
        ("bce_with_logits", nn.Identity()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_added_loss_is_pytorchs(tmp_path, loss, last):
    def data(rows):
        target = torch.randint(10, (rows,)) if loss == "nll" else torch.rand(rows, 10)
        return {"x": torch.randn(rows, 12), "target": target}

    model = Mlp()
    model.layers.append(last)
    Trial(tmp_path, model, data, batch=10, rows=30).assert_exact(**TWO, loss=loss)


def summed(o, y):
    return ce(o, y, reduction="sum")


def class_weights(o, y):
    return ce(o, y, weight=torch.arange(1.0, 11.0))


def masked_mean(o, y):
    return (ce(o, y, reduction="none") * (y > 3)).sum() / (y > 3).sum()


def label_smoothing(o, y):
    return ce(o, y, label_smoothing=0.1, ignore_index=2)


def sum_over_the_row_count(o, y):
    return ce(o, y, reduction="sum") / o.size(0)


def two_means_with_their_own_counts(o, y):
    return (
        ce(o, y, ignore_index=1) + 0.5 * (o[:, 0].square() * (y < 5)).sum() / (y < 5).sum().clamp(min=1) + 1
    )


ROW_SUMS = {
    summed: ["trace", *EXPORTED],
    class_weights: ["trace", *EXPORTED],
    masked_mean: ["trace", "onnx-legacy"],
    label_smoothing: ["trace", "pt2"],
    sum_over_the_row_count: ["trace", "pt2"],
    two_means_with_their_own_counts: ["trace"],
}


@pytest.mark.parametrize(
    ("loss", "form"), [(loss, form) for loss, forms in ROW_SUMS.items() for form in forms]
)
def test_a_function_of_row_sums_is_exact_on_unequal_microbatches(tmp_path, loss, form):
    Trial(tmp_path, Wrapper(loss), PAIRS, form, pick=itself, batch=10, rows=27).assert_exact(**TWO)


@pytest.mark.parametrize("form", ["trace", *EXPORTED])
def test_a_microbatch_with_no_counted_label(tmp_path, form):
    trial = Trial(tmp_path, Wrapper(ce), PAIRS, form, pick=itself)
    trial.replace_data(y=trial.arrays["y"].index_fill(0, torch.tensor([0, 1, 2, 14, 15]), -100))
    trial.assert_exact(**TWO)


class Penalised(Wrapper):
    def forward(self, x, y):
        return super().forward(x, y) + 0.01 * sum(weight.square().sum() for weight in self.parameters())


@pytest.mark.parametrize("form", ["trace", "pt2"])
def test_a_penalty_on_the_weights_counts_once(tmp_path, form):
    Trial(tmp_path, Penalised(ce), PAIRS, form, pick=itself, rows=17).assert_exact(**TWO)


# Most of these keep the shape, so only the operator's meaning shows that rows meet.
COUPLINGS = {
    "softmax": lambda x: x.softmax(0),
    "cumsum": lambda x: x.cumsum(0),
    "flip": lambda x: x.flip(0),
    "roll": lambda x: x.roll(1, 0),
    "mean-subtraction": lambda x: x - x.mean(0),
    "first-row": lambda x: x + x[0],
    "sort": lambda x: x.sort(0).values,
    "regrouped-rows": lambda x: x.T.reshape(-1, 12),
}


@pytest.mark.parametrize("name", COUPLINGS)
def test_a_model_that_couples_rows_is_exact_in_any_microbatches(tmp_path, name):
    trial = Trial(tmp_path, Wired(lambda m, x: COUPLINGS[name](chain(m, x))))
    trial.assert_exact(stages=2, microbatches=2)
    trial.assert_exact(stages=2, microbatches=1)


def contrastive(o, y):
    return ce(o @ o.T, torch.arange(o.size(0)))


def weights_from_a_sum(o, y):
    shares = o[:, 0].sigmoid()
    return (ce(o, y, reduction="none") * shares / shares.sum()).sum()


def worst_row(o, y):
    return ce(o, y, reduction="none").max()


@pytest.mark.parametrize("loss", [contrastive, weights_from_a_sum, worst_row])
def test_a_loss_that_couples_rows_is_exact_in_any_microbatches(tmp_path, loss):
    trial = Trial(tmp_path, Wrapper(loss), PAIRS, "trace", pick=itself)
    trial.assert_exact(stages=2, microbatches=2)
    trial.assert_exact(stages=2, microbatches=1)


def test_the_default_plan_trains_coupled_rows(tmp_path):
    Trial(tmp_path, Wrapper(contrastive), PAIRS, pick=itself, rows=19).assert_exact(stages=2)


def test_a_samples_place_in_the_batch_is_exact(tmp_path):
    trial = Trial(tmp_path, Wired(lambda m, x: chain(m, x) + 0.1 * torch.arange(x.size(0)).unsqueeze(1)))
    trial.assert_exact(**TWO)


def test_an_index_of_one_row_changes_only_the_batchs_first(tmp_path):
    trial = Trial(tmp_path, Wired(lambda m, x: chain(m, x).scatter(1, torch.tensor([[0, 1, 2]]), 5.0)))
    trial.assert_exact(**TWO)
    trial.assert_exact(stages=2, microbatches=1)
