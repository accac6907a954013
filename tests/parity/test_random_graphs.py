"""Seeded property test: random graphs, cut at random and run on a random schedule, train exactly."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.parity.test_schedules import SCHEDULES
from tests.parity.trial import Trial

WIDTH, LAYERS = 12, 9

# Each combines the latest value with an earlier one, and keeps the shape and roughly the size.
JOINS = [
    lambda a, b: a.tanh(),
    lambda a, b: a + b,
    lambda a, b: a * b.sigmoid(),
    lambda a, b: F.gelu(a) - 0.5 * b,
    lambda a, b: a + b.detach(),
    lambda a, b: F.layer_norm(a + b, [WIDTH]),
    lambda a, b: a.softmax(1) + b.mean(1, keepdim=True),
    lambda a, b: torch.where(b > 0, a, 0.1 * a),
    lambda a, b: a.gather(1, b.argmax(1, keepdim=True)) + a,
    lambda a, b: torch.cat([a[:, :7], b[:, 7:]], dim=1),
    lambda a, b: torch.stack([a, b]).sum(0),
    lambda a, b: (a.T * b.T.cos()).T,
    lambda a, b: a.clone().mul_(0.5).add_(b),
    lambda a, b: (a.reshape(-1, 3, 4) @ b.reshape(-1, 4, 3).tanh() @ a.reshape(-1, 3, 4)).flatten(1).tanh(),
]
# These mix the samples.
MEETINGS = [
    lambda a, b: a - b.mean(0),
    lambda a, b: (a @ b.T).softmax(1) @ a,
    lambda a, b: a + b.roll(1, 0),
    lambda a, b: a * b.square().mean().add(1).rsqrt(),
    lambda a, b: a + b.softmax(0),
    lambda a, b: a + b.cumsum(0).tanh(),
]


class RandomGraph(nn.Module):
    """A chain of layers with random joins from earlier values. Some layers are frozen, some used again."""

    def __init__(self, draw):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=draw.random() < 0.8) for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, 10)
        for layer in self.layers:
            nn.init.orthogonal_(layer.weight)
            layer.requires_grad_(draw.random() < 0.8)
        order = list(range(LAYERS))
        reused = draw.sample(order, draw.randint(0, 2))
        self.used_once = [index for index in order if index not in reused]
        for index in reused:
            order.insert(draw.randint(order.index(index), len(order)), index)
        self.steps = [(index, draw.choice(JOINS), draw.randint(0, step)) for step, index in enumerate(order)]
        if draw.random() < 0.4:
            step = draw.randint(len(order) - 2, len(order) - 1)
            self.steps[step] = (order[step], draw.choice(MEETINGS), draw.randint(0, step))
            self.used_once = [index for index in self.used_once if index in order[: step - 1]]

    def forward(self, x):
        values = [x]
        for index, join, earlier in self.steps:
            values.append(join(self.layers[index](values[-1]), values[earlier]))
        return self.head(values[-1])


@pytest.mark.parametrize("seed", range(32))
def test_a_random_graph_on_a_random_layout(tmp_path, seed):
    draw = random.Random(seed)
    model, stages, batch = RandomGraph(draw), draw.randint(2, 3), draw.randint(5, 12)
    rows = 2 * batch + draw.randint(1, batch)
    cuts = sorted(draw.sample(model.used_once[1:], draw.randint(0, stages - 1)))
    Trial(tmp_path, model, form=draw.choice(["trace", "trace", "pt2"]), batch=batch, rows=rows).assert_exact(
        stages=stages,
        split_at=",".join(f"layers.{index}" for index in cuts) or None,
        microbatches=draw.randint(1, 5),
        schedule=SCHEDULES[seed % len(SCHEDULES)],
        recompute=draw.choice(["none", "none", "full"]),
        lr=0.02,
        momentum=draw.choice([None, 0.9]),
        weight_decay=draw.choice([None, 0.05]),
        clip_norm=draw.choice([None, 0.5]),
        tensor_parallel=draw.choice([1, 2, 2, 3]),
    )


class RandomDecoder(nn.Module):
    """Tokens meet in causal attention. Some layers look ahead or at the whole sample, which ends sharing."""

    def __init__(self, draw):
        super().__init__()
        self.tokens, self.head = nn.Embedding(10, WIDTH), nn.Linear(WIDTH, 10)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(4))
        self.kinds = [
            "causal",
            *draw.choices(["causal", "both ways", "mean", "next", "gate"], [6, 1, 1, 1, 2], k=3),
        ]
        self.meets = draw.random() < 0.3

    def forward(self, x, y):
        hidden = self.tokens(x)
        for layer, kind in zip(self.layers, self.kinds, strict=True):
            query, key, value = layer(hidden).unflatten(2, (3, 2, WIDTH // 2)).permute(2, 0, 3, 1, 4)
            if kind in ("causal", "both ways"):
                mixed = F.scaled_dot_product_attention(query, key, value, is_causal=kind == "causal")
            else:
                mixed = (
                    query
                    * {"mean": key.mean(2, keepdim=True), "next": key.roll(-1, 2), "gate": key}[
                        kind
                    ].sigmoid()
                )
            hidden = F.layer_norm(hidden + mixed.transpose(1, 2).flatten(2), [WIDTH])
        losses = (
            F.cross_entropy(self.head(hidden).flatten(0, 1), y.flatten(), reduction="none").view_as(y).mean(1)
        )
        return (losses * losses.softmax(0)).sum() if self.meets else losses.mean()


def forest(draw, rows, length):
    """Each sample starts as an earlier one does."""
    x = torch.randint(10, (rows, length))
    for row in range(1, rows):
        shared = draw.randint(length // 3, length)
        x[row, :shared] = x[draw.randrange(row), :shared]
    return {
        "x": x,
        "y": torch.randint(10, (rows, length)).masked_fill(
            torch.rand(rows, length) < draw.random() * 0.8, -100
        ),
    }


@pytest.mark.parametrize("seed", range(8))
def test_random_prefixes_on_a_random_layout(tmp_path, seed):
    draw = random.Random(seed)
    batch, length = draw.randint(6, 10), draw.randint(20, 130)
    trial = Trial(
        tmp_path,
        RandomDecoder(draw),
        lambda rows: forest(draw, rows, length),
        "pt2",
        pick=lambda loss: loss,
        batch=batch,
        rows=2 * batch + 3,
    )
    result = trial.assert_exact(
        stages=draw.randint(1, 2),
        replicas=draw.randint(1, 2),
        microbatches=draw.randint(1, 3),
        recompute=draw.choice(["none", "full"]),
        tensor_parallel=draw.choice([1, 1, 2]),
        lr=0.05,
    )
    assert "prefixes that sequences share" in result.text


@pytest.mark.parametrize("seed", range(12))
def test_random_parts_of_sequences(tmp_path, seed):
    draw = random.Random(seed)
    model, batch, length = RandomDecoder(draw), draw.randint(2, 5), draw.choice([3, draw.randint(20, 200)])
    arrays = partial(forest, draw, length=length)
    trial = Trial(tmp_path, model, arrays, "pt2", pick=lambda loss: loss, batch=batch, rows=2 * batch + 1)
    layout = {"stages": draw.randint(1, 2), "microbatches": draw.randint(1, 2), "lr": 0.05}
    layout |= {"recompute": draw.choice(["none", "full"]), "tensor_parallel": draw.choice([1, 1, 2])}
    chunks, is_causal = draw.randint(2, 4), set(model.kinds) <= {"causal", "gate"}
    if is_causal:
        layout |= {"sequence_chunks": chunks, "schedule": draw.choice(["gpipe", "1f1b", "zb-h1", "zb-h2"])}
    elif set(model.kinds[:-1]) - {"causal", "gate"}:
        trial.train(sequence_chunks=chunks).refused("later tokens")
    trial.assert_exact(context_parallel=draw.randint(1 if is_causal else 2, 3), **layout)
