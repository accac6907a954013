"""What an export has lost is restored or refused by its cause. Warnings show even with --quiet."""

import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers.activations import ACT2FN

from tests.parity.command import read_metrics
from tests.parity.models import PAIRS, Mlp, Wired
from tests.parity.trial import TWO, Trial


def warnings_of(trial, **flags):
    return [
        line
        for line in trial.train(quiet=True, **flags).succeeded().errors.splitlines()
        if line.startswith("warning:")
    ]


def words(rows):
    return {"x": torch.randint(20, (rows, 3)), "target": torch.randint(10, (rows,))}


class LookedUp(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.table, self.rest = nn.Embedding(20, 4, **settings), Mlp()

    def forward(self, x):
        return self.rest(self.table(x))


def test_an_ordinary_run_has_none(tmp_path):
    assert warnings_of(Trial(tmp_path, Mlp()), val_split=0.25, no_decay="*.bias", freeze="layers.0") == []


class Deaf(Mlp):
    def forward(self, x, other):
        return super().forward(x)


@pytest.mark.parametrize("shape", [(), (12,)])
def test_an_unread_input_is_refused_if_another_may_stand_for_it(tmp_path, shape):
    def data(rows):
        return {
            "x": torch.randn(rows, 12),
            "other": torch.ones(rows, *shape),
            "target": torch.arange(rows) % 10,
        }

    trial = Trial(tmp_path, Deaf(), data, "pt2")
    if shape:
        trial.assert_refused("never reads its input 'other'", "--trust-export")
    trial.assert_exact(trust_export=bool(shape) or None)


def test_a_parameter_that_became_a_constant(tmp_path):
    trial = Trial(tmp_path, Wired(lambda m, x: m.a(x) @ m.b.weight.data.t()), form="trace")
    trial.assert_refused("'b.weight' would not be trained")


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return -gradient


class Silent(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x)
    backward = Reverse.backward


class InRoot(nn.Linear):
    def forward(self, x):
        return Reverse.apply(super().forward(x))


@pytest.mark.parametrize(
    ("build", "form"),
    [
        (lambda: Wired(lambda m, x: m.b(Reverse.apply(m.a(x)))), "pt2"),
        (lambda: Wired(lambda m, x: m.b(Silent.apply(m.a(x)))), "pt2"),
        (lambda: InRoot(12, 10), "pt2"),
        (lambda: InRoot(12, 10), "onnx"),
    ],
)
def test_a_function_whose_backward_is_lost(tmp_path, build, form):
    Trial(tmp_path, build(), form=form).assert_refused("autograd.Function", ".py:")


def test_a_buffer_whose_update_is_lost(tmp_path):
    class Counting(Mlp):
        def __init__(self):
            super().__init__()
            self.register_buffer("steps", torch.ones(1))

        def forward(self, x):
            self.steps.add_(1)
            return super().forward(x) / self.steps

    Trial(tmp_path, Counting(), form="onnx").assert_refused("forward changes 'steps'", ".pt2")


def test_a_script_returns_the_old_value_of_a_reassigned_buffer(tmp_path):
    class Previous(Mlp):
        def __init__(self):
            super().__init__()
            self.register_buffer("last", torch.full((), 7.0))

        def forward(self, x, y):
            loss, last = nn.functional.cross_entropy(self.layers(x), y), self.last
            self.last = last + 1
            return {"loss": loss, "last": last}

    trial = Trial(tmp_path, Previous(), PAIRS, form="script", pick=lambda outputs: outputs["loss"])
    trial.assert_exact()
    assert [record["last"] for record in read_metrics(trial.out) if "loss" in record] == [7, 8, 9]


@pytest.mark.parametrize("form", ["pt2", "trace", "onnx-legacy"])
def test_a_label_outside_one_hot(tmp_path, form):
    class Marked(Mlp):
        def forward(self, x, y):
            return -(super().forward(x).log_softmax(1) * nn.functional.one_hot(y, 10)).mean()

    trial = Trial(tmp_path, Marked(), PAIRS, form=form, pick=lambda loss: loss)
    trial.assert_exact(**TWO)
    trial.replace_data(y=trial.arrays["y"].index_fill(0, torch.tensor(5), 10))
    trial.assert_refused("row 5 of 'y' holds 10")


def test_other_forwards_are_not_taken_for_a_function(tmp_path):
    class Base(nn.Module):
        def forward(self, x):
            return x * 2

    class Derived(Base):
        def forward(self, x):
            return super().forward(x) + nn.Tanh()(x) + ACT2FN["silu"](x)

    model = Wired(lambda m, x: checkpoint(m.c, m.b(m.a(x)), use_reentrant=False))
    model.c = Derived()
    assert warnings_of(Trial(tmp_path, model, form="pt2")) == []


def test_noise_that_stays_on_in_validation(tmp_path):
    trial = Trial(tmp_path, Wired(lambda m, x: m.a(x) + torch.randn_like(x)))
    assert warnings_of(trial) == []
    trial.assert_refused("random numbers", "--eval-model", val_split=0.25)
    assert warnings_of(trial, val_split=0.25, eval_model=trial.model_file) == []


@pytest.mark.parametrize(
    ("flag", "value"), [("no_decay", "*norm*"), ("freeze", "*norm*"), ("group", "*norm*:lr=0.1")]
)
def test_a_pattern_that_misses_by_letter_case(tmp_path, flag, value):
    model = Wired(lambda m, x: m.norm(m.a(m.LayerNorm(x))))
    model.norm, model.LayerNorm = nn.LayerNorm(12), nn.LayerNorm(12)
    (line,) = warnings_of(Trial(tmp_path, model), **{flag: value})
    assert "'LayerNorm.weight'" in line


def test_freezing_what_is_never_read(tmp_path):
    (line,) = warnings_of(Trial(tmp_path, Wired(lambda m, x: m.a(x))), freeze="b")
    assert "--freeze 'b'" in line


def test_onnx_keeps_scale_grad_by_freq(tmp_path):
    trial = Trial(tmp_path, LookedUp(scale_grad_by_freq=True), words, "onnx")
    trial.assert_exact(microbatches=1)
    trial.assert_exact(**TWO)


def test_gather_counts_negative_indices_from_the_end(tmp_path):
    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(20, 10))

        def forward(self, x):
            return self.weight[x]

    trial = Trial(
        tmp_path,
        Table(),
        lambda rows: {"x": torch.randint(-20, 20, (rows,)), "target": torch.arange(rows) % 10},
    )
    graph = helper.make_graph(
        [helper.make_node("Gather", ["weight", "x"], ["y"])],
        "table",
        [helper.make_tensor_value_info("x", onnx.TensorProto.INT64, ["n"])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", 10])],
        [numpy_helper.from_array(trial.model.weight.detach().numpy(), "weight")],
    )
    trial.model_file = tmp_path / "table.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), trial.model_file)
    trial.assert_exact(microbatches=4)


@pytest.mark.parametrize("form", ["pt2", "trace"])
def test_max_norm_is_named(tmp_path, form):
    Trial(tmp_path, LookedUp(max_norm=1.0), words, form).assert_refused("max_norm", "table")


@pytest.mark.parametrize("skip", [0, 1])
def test_reentrant_checkpointing_is_named(tmp_path, skip):
    def wiring(m, x):
        inner = checkpoint(m.b, m.a(x), use_reentrant=True)
        return inner + x if skip else inner

    Trial(tmp_path, Wired(wiring), form="pt2").assert_refused("use_reentrant=False")


def test_as_many_positions_as_classes(tmp_path):
    def data(rows):
        return {"x": torch.randn(rows, 10, 12), "target": torch.randint(10, (rows, 10))}

    trial = Trial(tmp_path, nn.Sequential(nn.Linear(12, 10)), data)
    trial.assert_refused("cannot tell the classes from the tokens", "--class-axis")
    logits, target = trial.model(trial.arrays["x"][:8]), trial.arrays["target"][:8]
    for axis, scores in (("1", logits), ("last", logits.movedim(-1, 1))):
        expected = nn.functional.cross_entropy(scores, target).item()
        assert trial.outcome(class_axis=axis).losses[0] == pytest.approx(expected, rel=1e-5)
