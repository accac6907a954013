"""Any optimizer object gives the updates of its own step, or is refused before the first."""

import copy
import math
from functools import partial

import pytest
import torch
from safetensors.torch import save_file
from torch import nn, optim

import baton
from tests.experts.models import Routed
from tests.parity import command
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.parity.models import Mlp
from tests.python.live import EagerEngine, assert_same_loop, vectors

pytestmark = pytest.mark.usefixtures("leaves_nothing")

SHARDED = {"stages": 2, "replicas": 2, "shard": "full"}
OF_TORCH = {
    "Adadelta": {"lr": 1.0, "weight_decay": 0.1},
    "Adafactor": {"weight_decay": 0.1},
    "Adagrad": {"lr_decay": 0.1, "eps": 1e-3},
    "Adam": {"amsgrad": True, "weight_decay": 0.1, "eps": 1e-4},
    "AdamW": {"maximize": True, "eps": 1e-4},
    "Adamax": {"eps": 1e-4},
    "ASGD": {"t0": 3},
    "NAdam": {"eps": 1e-4},
    # It changes its formula at the sixth step.
    "RAdam": {"lr": 0.05, "eps": 1e-4},
    "RMSprop": {"centered": True, "momentum": 0.5, "eps": 1e-3},
    "Rprop": {},
    "SGD": {"lr": 0.05, "momentum": 0.9, "dampening": 0.2},
}


def assert_steps_as(model, make, batches, **layout):
    """The last step is eager in both, from the state that is left."""
    states = []

    def loop(engine_for, model):
        optimizer = make(model.parameters())
        with engine_for(model, optimizer, "cross_entropy", **layout) as engine:
            losses = [engine.step(batch).loss for batch in batches[:-1]]
        states.append(copy.deepcopy(optimizer.state_dict()["state"]))
        return [*losses, EagerEngine(model, optimizer).step(batches[-1]).loss]

    assert_same_loop(model, loop)
    torch.testing.assert_close(states[1], states[0], rtol=2e-3, atol=1e-4)


def test_no_optimizer_of_torch_is_left_out():
    kinds = {
        name for name, kind in vars(optim).items() if isinstance(kind, type) and kind is not optim.Optimizer
    }
    assert kinds == {*OF_TORCH, "Muon", "LBFGS", "SparseAdam"}


@pytest.mark.parametrize("name", OF_TORCH)
def test_on_a_sharded_pipeline(name):
    assert_steps_as(Mlp(), partial(getattr(optim, name), **OF_TORCH[name]), vectors(9), **SHARDED)


def assert_same_direction(start, expected, actual):
    """Muon iterates in bf16."""
    for name, before in start.items():
        assert (actual[name] - expected[name]).norm() < 0.1 * (expected[name] - before).norm(), name


def test_muon_on_a_sharded_pipeline():
    start, batches = Mlp(), vectors(3, 64)
    eager, model = copy.deepcopy(start), copy.deepcopy(start)
    for engine_for, own in ((EagerEngine, eager), (baton.Engine, model)):
        optimizer = optim.Muon([weight for weight in own.parameters() if weight.ndim == 2], lr=0.02)
        with engine_for(own, optimizer, "cross_entropy", **SHARDED) as engine:
            for batch in batches:
                engine.step(batch)
    matrices = {name: weight for name, weight in start.state_dict().items() if weight.ndim == 2}
    assert_same_direction(matrices, eager.state_dict(), model.state_dict())
    assert model.layers[0].bias.equal(start.layers[0].bias)


class Lamb(optim.Optimizer):
    """As people write them: Python numbers, `.data`, `math`, and branches on tensors."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.02, "betas": (0.8, 0.9), "rounds": 2})
        self.calls = 0

    def step(self, closure=None):
        self.calls += 1
        for group in self.param_groups:
            first, second = group["betas"]
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state.update(
                        step=0, mean=torch.zeros_like(weight), square=torch.ones_like(weight), is_set=True
                    )
                state["step"] += 1
                state["mean"] = first * state["mean"] + (1 - first) * weight.grad.data
                torch._foreach_lerp_([state["square"]], [weight.grad**2], 1 - second)
                change = state["mean"] / state["square"].sqrt() * math.sqrt(1 - second ** state["step"])
                for _ in range(group["rounds"]):
                    change = change.tanh()
                if weight.data.norm() > 1 and state["step"] % 2 == 0:
                    change = change * float(weight.data.norm())
                weight.data = weight.data - group["lr"] * change * min(self.calls, 3)


class Signs(optim.Optimizer):
    """It would put NaN into the zeros that pad a split weight."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.01})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                last = self.state[weight].get("last", weight.grad)
                weight.sub_((last + weight.grad) * (weight / weight), alpha=group["lr"])
                self.state[weight]["last"] = weight.grad


@pytest.mark.parametrize("make", [Lamb, Signs])
def test_one_of_the_users_under_tensor_parallelism(make):
    model = Mlp((12, 25, 401, 403, 10))
    assert_steps_as(model, make, vectors(6), tensor_parallel=2, replicas=2, shard="optimizer", clip_norm=0.3)


def test_state_that_is_changed_in_place_spans_several_blocks():
    assert_steps_as(Mlp((12, 300, 301, 10)), partial(optim.NAdam, eps=1e-4), vectors(4), stages=2)


def test_whole_matrices_under_expert_parallelism():
    assert_steps_as(Routed(), optim.Adafactor, vectors(4, 32), replicas=2, expert_parallel=2)


def test_whole_matrices_on_an_emulated_gpu():
    assert_steps_as(
        Mlp(), optim.Adafactor, vectors(4), replicas=2, shard="gradients", device="cuda", emulate_gpu=True
    )


def stepping(step):
    def each_weight(self):
        weights = self.param_groups[0]["params"]
        for index, weight in enumerate(weights):
            weight.data.sub_(step(self, weights, index, weight))

    return lambda weights: type("Own", (optim.Optimizer,), {"step": each_weight})(weights, {"seen": []})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (optim.LBFGS, "LBFGS.*needs a closure"),
        (optim.SparseAdam, "SparseAdam.*dense gradients"),
        (stepping(lambda _, all, i, w: w.grad / sum(each.grad.norm() for each in all)), "several parameters"),
        (stepping(lambda _, all, i, w: w.grad * 0.5**i), "beside others"),
        (stepping(lambda _, all, i, w: w.grad + torch.randn_like(w)), "random numbers"),
        (
            stepping(lambda _, all, i, w: w.grad * int(w.norm())),
            "plain Python number(.|\n)*test_optimizers.py",
        ),
        (
            stepping(lambda own, all, i, w: own.param_groups[0]["seen"].append(1) or w.grad),
            "outside its state",
        ),
    ],
)
def test_what_cannot_be_traced_is_refused(make, words):
    model = Mlp()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(baton.Error, match=words):
        baton.train(model, vectors(2), "cross_entropy", optimizer=make(model.parameters()))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def write_vectors(batches):
    x, target = map(torch.cat, zip(*batches, strict=True))
    save_file({"x": x, "target": target}, "data.safetensors")


def test_an_artifact_has_the_optimizer_and_its_state(tmp_path):
    model, batches = Mlp(), vectors(9)
    optimizer = optim.RAdam(model.parameters(), lr=0.05, eps=1e-4)
    eager = EagerEngine(model, optimizer)
    for batch in batches[:3]:
        eager.step(batch)
    before = copy.deepcopy(model.state_dict())
    write_vectors(batches[3:])
    baton.compile(model, batches, "cross_entropy", optimizer=optimizer, replicas=2, shard="optimizer")
    expected = Outcome([eager.step(batch).loss for batch in batches[3:]], model.state_dict())
    run = partial(command.baton, "run", "model.baton", data="data.safetensors", no_shuffle=True)
    listing = command.baton("inspect", "model.baton", update=True).succeeded().output
    assert all(
        word in listing for word in ("RAdam", "on shards", "state.exp_avg_sq", "= aten::lerp_", "else")
    )
    run(lr=0.1).refused("--lr", "--optimizer")
    run(steps=2, save_every=2).succeeded()
    run(steps=6, resume=True).succeeded()
    assert_same_training(before, expected, command.read_run(tmp_path / "run"))


@pytest.mark.parametrize("make", [optim.Adafactor, partial(optim.NAdam, eps=1e-4)])
def test_a_run_resumes_on_another_layout_with_its_scheduler(make):
    start, batches = Mlp(), vectors(6)

    def parts():
        model = copy.deepcopy(start)
        optimizer = make(model.parameters(), lr=0.02)
        return model, optimizer, optim.lr_scheduler.ExponentialLR(optimizer, 0.7)

    eager, optimizer, scheduler = parts()
    losses = [(EagerEngine(eager, optimizer).step(batch).loss, scheduler.step())[0] for batch in batches]
    for flags in ({"tensor_parallel": 2, "on_step": lambda step: step.number < 3}, SHARDED):
        model, optimizer, scheduler = parts()
        run = baton.train(
            model,
            batches,
            "cross_entropy",
            optimizer=optimizer,
            scheduler=scheduler,
            out="run",
            resume=True,
            **flags,
        )
        assert {state["step"].item() for state in optimizer.state.values()} == {len(run.losses)}
    assert_same_training(
        start.state_dict(), Outcome(losses, eager.state_dict()), Outcome(run.losses, model.state_dict())
    )


def test_adafactor_by_its_name():
    start, batches = Mlp(), vectors(5)
    eager, model = copy.deepcopy(start), copy.deepcopy(start)
    engine = EagerEngine(eager, optim.Adafactor(eager.parameters(), weight_decay=0.1))
    expected = Outcome([engine.step(batch).loss for batch in batches], eager.state_dict())
    run = baton.train(model, batches, "cross_entropy", optimizer="adafactor", weight_decay=0.1, **SHARDED)
    assert_same_training(start.state_dict(), expected, Outcome(run.losses, model.state_dict()))


def test_muon_by_its_name_takes_the_hidden_matrices():
    start = nn.Sequential(nn.Embedding(20, 4), Mlp((12, 24, 16, 10)))
    batches = [(torch.randint(20, (64, 3)), torch.randint(10, (64,))) for _ in range(3)]
    eager, model = copy.deepcopy(start), copy.deepcopy(start)
    hidden = [eager[1].layers[0].weight, eager[1].layers[2].weight]
    others = [weight for weight in eager.parameters() if all(weight is not each for each in hidden)]
    adamw, muon = optim.AdamW(others, lr=0.02, eps=1e-3), optim.Muon(hidden, lr=0.02)
    adamw.register_step_post_hook(lambda *_: muon.step())
    for batch in batches:
        EagerEngine(eager, adamw).step(batch)
    baton.train(
        model, batches, "cross_entropy", optimizer="muon", lr=0.02, eps=1e-3, stages=2, tensor_parallel=2
    )
    assert_same_direction(start.state_dict(), eager.state_dict(), model.state_dict())
