"""Losses in which the samples meet are the whole batch's, in micro-batches and on replicas."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

import baton
from tests.python.live import RATE, assert_same_loop, assert_trains_on
from tests.python.objectives import GRID, PIPELINE, Net, labelled

pytestmark = pytest.mark.usefixtures("leaves_nothing")


def info_nce(model, x, y):
    left, right = (F.normalize(model.both(view), dim=1) for view in (x, x.flip(1)))
    return F.cross_entropy(model.scale.exp() * left @ right.T, torch.arange(len(x)))


def contrastive():
    return Net(info_nce, scale=nn.Parameter(torch.tensor(1.0)))


@pytest.mark.parametrize(
    "layout",
    [
        PIPELINE,
        GRID | {"clip_norm": 1e3},
        {"stages": 2, "microbatches": 3, "schedule": "gpipe", "transport": "gloo"},
        {"stages": 2, "replicas": "2,1", "microbatches": 2, "schedule": "zb-h1", "recompute": "full"},
        {"tensor_parallel": 2, "replicas": 2},
    ],
    ids=["twice", "sharded", "kept", "uneven", "split"],
)
def test_in_batch_negatives_with_a_learned_temperature(layout):
    batches = labelled(12, 12, 3)
    assert_trains_on(batches, contrastive(), batches, **layout)


@pytest.mark.parametrize(
    ("flags", "is_kept"),
    [({"stages": 2}, True), ({"microbatches": 4}, False), ({"microbatches": 4, "memory": "1GiB"}, True)],
)
def test_the_plan_keeps_the_activations_unless_that_is_to_save_memory(flags, is_kept):
    baton.compile(contrastive(), labelled(4096), **flags)
    text = baton.process.call(["inspect", "model.baton"]).stdout
    assert "whole region" in text and "test_regions.py" in text
    assert ("keep their activations" in text, "a second time" in text) == (is_kept, not is_kept)


def test_a_budget_that_the_activations_exceed_takes_a_second_forward_pass():
    model = Net(
        info_nce,
        scale=nn.Parameter(torch.tensor(1.0)),
        first=nn.Sequential(nn.Linear(12, 4096), nn.Tanh(), nn.Linear(4096, 16)),
    )
    baton.compile(model, labelled(256), memory="6MiB", recompute="none")
    assert "a second time" in baton.process.call(["inspect", "model.baton"]).stdout


def standardised(model, x, y):
    scores = model.both(x)
    return F.cross_entropy((scores - scores.mean(0)) / scores.std(0), y)


def ranking(model, x, y):
    scores = model.both(x)[:, 0]
    return (F.softplus(scores[None] - scores[:, None]) * (y[:, None] > y)).sum() / 20 + scores.sort()[0][0]


def halves(model, x, y):
    better, worse = model.both(x)[:, 0].chunk(2)
    return F.softplus(worse - better).mean()


def test_a_graph_for_one_batch_size_compiles_again_for_a_short_batch():
    def loop(kind, model):
        with kind(model, torch.optim.SGD(model.parameters(), lr=RATE), **PIPELINE) as engine:
            return [engine.step(batch).loss for batch in batches]

    batches = labelled(12, 8, 12)
    assert_trains_on(batches, Net(halves), batches, **PIPELINE)
    assert_same_loop(Net(halves), loop)


def projector_with_batch_norm(model, x, y):
    features = model.both(x)
    return F.cross_entropy(model.norm(features + features.roll(1, 0)), y)


def centred_teacher(model, x, y):
    scores = model.both(x)
    loss = F.cross_entropy(scores, (scores.detach() - model.centre).softmax(1))
    model.centre.mul_(0.7).add_(scores.detach().mean(0), alpha=0.3)
    return loss + F.cross_entropy(scores, y)


def queue_of_negatives(model, x, y):
    keys = model.both(x)
    scores = keys @ torch.cat([keys, model.queue.clone()]).T
    model.queue.copy_(torch.cat([keys.detach(), model.queue])[:16])
    return F.cross_entropy(scores, torch.arange(x.size(0)))


@pytest.mark.parametrize(
    ("function", "parts"),
    [
        (standardised, {}),
        (ranking, {}),
        (projector_with_batch_norm, {"norm": nn.BatchNorm1d(10)}),
        (centred_teacher, {"centre": torch.zeros(10)}),
        (queue_of_negatives, {"queue": torch.ones(16, 10)}),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_other_ways_to_meet(function, parts):
    batches = labelled()
    assert_trains_on(batches, Net(function, **parts), batches, **GRID)


def with_f1(model, x, y):
    scores = model.both(x)
    guessed, true = scores[:, :5].sum(1) > scores[:, 5:].sum(1), y < 5
    f1 = 2 * (guessed & true).sum() / (guessed.sum() + true.sum())
    return {"loss": F.cross_entropy(scores, y), "f1": f1, "median": scores[:, 0].median()}


def test_any_number_is_logged_as_the_whole_batchs():
    model, batches = Net(with_f1), labelled(10)
    expected = model(**batches[0])
    run = baton.train(model, batches, lr=0.0, val_data=batches, **GRID)
    logged = {name: value for record in run.metrics for name, value in record.items()}
    for name in ("f1", "median"):
        assert [logged[name], logged[f"val_{name}"]] == pytest.approx([expected[name].item()] * 2, rel=1e-5)


def test_validation_and_check_see_the_whole_batch():
    model, batches = contrastive(), labelled(10, 10)
    expected = sum(model(**batch).item() for batch in batches) / 2
    assert baton.evaluate(model, batches, **PIPELINE)["loss"] == pytest.approx(expected, rel=1e-5)
    baton.check(model, batches, **GRID)


def test_a_distribution_is_sampled_alike_on_every_layout():
    def elbo(model, x, y):
        mean, spread = model.first(x).chunk(2, 1)
        posterior = torch.distributions.Normal(mean, F.softplus(spread))
        scores = model.second(posterior.rsample().repeat(1, 2))
        divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0.0, 1.0))
        return divergence.mean() - torch.distributions.Categorical(logits=scores).log_prob(y).mean()

    model, batches = Net(elbo), labelled()
    alone, spread = (
        baton.train(copy.deepcopy(model), batches, lr=0.1, **flags).losses for flags in ({}, GRID)
    )
    assert spread == pytest.approx(alone, rel=1e-5) and alone[0] == pytest.approx(
        model(**batches[0]).item(), rel=0.1
    )


@pytest.mark.parametrize(
    ("kind", "config"), [(hf.CLIPModel, hf.CLIPConfig), (hf.SiglipModel, hf.SiglipConfig)]
)
def test_two_towers_train_as_transformers_ships_them(kind, config):
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = small | {"vocab_size": 64, "pad_token_id": 1, "bos_token_id": 62, "eos_token_id": 63}
    model = kind(config(text_config=text, vision_config=small | {"image_size": 8, "patch_size": 4}))
    batches = [
        {
            "input_ids": F.pad(torch.randint(2, 62, (size, 8)), (0, 1), value=63),
            "pixel_values": torch.randn(size, 3, 8, 8),
            "return_loss": True,
        }
        for size in (12, 12, 5)
    ]
    assert_trains_on(batches, model, batches, **GRID)
