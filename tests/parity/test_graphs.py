"""Whatever crosses a cut, the gradients are eager PyTorch's."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.parity.exporting import save_arrays
from tests.parity.models import Mlp, Wired, chain, skip
from tests.parity.trial import CUT_EVERYWHERE, EXPORTED, THREE, TWO, Trial


def integers_and_booleans_cross_cuts(m, x):
    early = m.a(x)
    order, mask = early.argsort(1), early > 0
    return m.d(m.c(m.b(early)).gather(1, order)).masked_fill(mask, 0.0)


def a_strided_tensor_crosses_cuts(m, x):
    early = m.a(x).unflatten(1, (3, 4)).transpose(1, 2)
    return m.d(m.c(m.b(x))) * early.flatten(1)


def only_some_results_are_used(m, x):
    first, _, last = m.a(x).chunk(3, dim=1)
    largest, _ = m.b(first.repeat(1, 3)).max(dim=1, keepdim=True)
    return m.d(m.c(x * largest) + last.repeat(1, 3))


def in_place_operations_and_views(m, x):
    early = m.a(x)
    early[:, :6].mul_(2.0)
    late = m.b(early).relu_()
    return m.d(m.c(late).add_(early))


def a_view_sees_a_later_write_to_its_base(m, x):
    base = m.a(x)
    view = base[:, 3:9]
    base[:, :6] = m.b(x)[:, 6:]
    return m.d(m.c(base) * view.repeat(1, 2))


def a_detached_branch(m, x):
    return m.d(m.c(m.b(m.a(x)).detach()) + m.a(x))


def a_no_grad_block(m, x):
    early = m.a(x)
    with torch.no_grad():
        gate = m.b(early).sigmoid()
    return m.d(m.c(early * gate))


def a_layer_used_twice(m, x):
    return m.a(m.d(m.c(m.b(m.a(x).tanh()))))


def the_batch_axis_moves(m, x):
    second = m.a(x).unsqueeze(0) * torch.arange(1.0, 4.0).view(3, 1, 1)
    merged = m.b(second).tanh().flatten(0, 1)
    last = m.c(merged).unflatten(0, (3, -1)).permute(0, 2, 1).mean(0)
    return m.d(last.transpose(0, 1))


def a_value_computed_from_weights_alone_crosses_cuts(m, x):
    scale = m.a.weight.square().sum(0)
    return m.d(m.c(m.b(m.a(x) * scale)) * scale)


# Tracing forgets `no_grad`. The legacy ONNX exporter drops both `detach` and any write through a view.
WIRINGS = {
    skip: ["trace"],
    integers_and_booleans_cross_cuts: ["trace", "pt2", "onnx"],
    a_strided_tensor_crosses_cuts: ["trace", "pt2", "onnx-legacy"],
    only_some_results_are_used: ["trace", "pt2", "onnx-legacy"],
    in_place_operations_and_views: ["trace", "pt2", "onnx"],
    a_view_sees_a_later_write_to_its_base: ["trace", "pt2"],
    a_detached_branch: ["trace", "pt2"],
    a_no_grad_block: ["pt2"],
    a_layer_used_twice: ["trace", *EXPORTED],
    the_batch_axis_moves: ["trace", "pt2", "onnx"],
    a_value_computed_from_weights_alone_crosses_cuts: ["trace"],
}


@pytest.mark.parametrize(("wiring", "form"), [(w, form) for w, forms in WIRINGS.items() for form in forms])
def test_cut_everywhere(tmp_path, wiring, form):
    Trial(tmp_path, Wired(wiring), form=form).assert_exact(**CUT_EVERYWHERE)


@pytest.mark.parametrize(("frozen", "form"), [("ab", "trace"), ("ab", "pt2"), ("c", "trace")])
def test_frozen_stages_do_not_even_decay(tmp_path, frozen, form):
    Trial(tmp_path, Wired(skip, frozen), form=form).assert_exact(**CUT_EVERYWHERE, weight_decay=0.1)


@pytest.mark.parametrize(("pattern", "form"), [("a.*", "onnx-legacy"), ("*.bias", "trace")])
def test_freeze_takes_a_pattern(tmp_path, pattern, form):
    Trial(tmp_path, Wired(skip), form=form).assert_exact(**CUT_EVERYWHERE, freeze=pattern, weight_decay=0.1)


@pytest.mark.parametrize("form", ["trace", "pt2"])
def test_an_unused_layer_is_saved_unchanged(tmp_path, form):
    Trial(tmp_path, Wired(lambda m, x: m.d(m.b(m.a(x)))), form=form).assert_exact(**TWO, weight_decay=0.1)


@pytest.mark.parametrize("form", ["trace", *EXPORTED])
def test_a_tied_weight_is_one_and_equal_weights_are_two(tmp_path, form):
    model = Wired(chain)
    model.d.weight = model.a.weight
    model.c.load_state_dict(model.b.state_dict())
    Trial(tmp_path, model, form=form).assert_exact(**CUT_EVERYWHERE, momentum=0.9, weight_decay=0.1)


def test_a_batch_size_that_tracing_baked_in(tmp_path):
    def baked(m, x):
        return m.d(m.c(m.b(m.a(x).view(len(x), -1).view(-1, 12)).view(len(x), 12)))

    Trial(tmp_path, Wired(baked), form="trace").assert_exact(**CUT_EVERYWHERE)


@pytest.mark.parametrize("form", ["trace", "pt2"])
def test_sizes_that_only_happen_to_equal_the_batch_size_stay(tmp_path, form):
    trial = Trial(
        tmp_path, Wired(lambda m, x: chain(m, x).view(-1, 12) / 12), form=form, batch=12, rows=36, static=True
    )
    trial.assert_exact(**THREE)


class LateInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(12, 12), nn.Embedding(5, 12), nn.Linear(12, 10)

    def forward(self, x, kind, keep):
        return self.c(self.a(x).tanh() + self.b(kind)) * keep.unsqueeze(1)


@pytest.mark.parametrize("form", ["script", "pt2", "onnx-legacy"])
def test_inputs_that_only_later_stages_need(tmp_path, form):
    def data(rows):
        inputs = {
            "x": torch.randn(rows, 12),
            "kind": torch.randint(5, (rows,)),
            "keep": torch.rand(rows) > 0.2,
        }
        return inputs | {"target": torch.randint(10, (rows,))}

    Trial(tmp_path, LateInputs(), data, form).assert_exact(split_at="b,c", microbatches=4)


class MaskedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.head = nn.Linear(6, 24), nn.Linear(8, 24), nn.Linear(8, 10)

    def attend(self, packed, mask: torch.Tensor | None, causal: bool):
        q, k, v = packed.unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4).unbind(0)
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal).transpose(1, 2).flatten(2)

    def forward(self, x, length):
        padding = (torch.arange(5) < length.unsqueeze(1)).view(-1, 1, 1, 5)
        early = self.attend(self.a(x), padding, False)
        return self.head(self.attend(self.b(early), None, True).mean(1))


@pytest.mark.parametrize("form", ["trace", "pt2", "onnx"])
def test_attention_with_a_padding_mask_and_a_causal_one(tmp_path, form):
    def data(rows):
        inputs = {"x": torch.randn(rows, 5, 6), "length": torch.randint(1, 6, (rows,))}
        return inputs | {"target": torch.randint(10, (rows,))}

    Trial(tmp_path, MaskedAttention(), data, form).assert_exact(split_at="b,head", microbatches=4)


class WithTeacher(nn.Module):
    def __init__(self):
        super().__init__()
        self.student, self.head = nn.Linear(12, 12), nn.Linear(12, 10)
        self.register_buffer("teacher", torch.zeros(12, 12))

    def forward(self, x):
        with torch.no_grad():
            self.teacher.lerp_(self.student.weight, 0.5)
        return self.head(self.student(x).tanh() + x @ self.teacher)


class Delayed(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(12, 10)
        self.register_buffer("current", torch.ones(10))
        self.register_buffer("previous", torch.zeros(10))

    def forward(self, x):
        scores = self.head(x) + self.previous
        self.previous = self.current
        self.current = 3 * self.head.bias.detach()
        return scores


def test_a_buffer_that_is_assigned_anothers_old_value(tmp_path):
    Trial(tmp_path, Delayed(), form="script").assert_exact(stages=1, microbatches=1)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.rest = Mlp()
        self.register_buffer("scale", torch.rand(12))

    def forward(self, x):
        return self.rest(x * self.scale)


@pytest.mark.parametrize("form", ["trace", "pt2", "onnx"])
def test_init_from_replaces_a_small_buffer(tmp_path, form):
    trial = Trial(tmp_path, Scaled(), form=form)
    trial.model.scale.mul_(3)
    given = save_arrays(trial.model.state_dict(), tmp_path / "given.safetensors")
    trial.assert_exact(**TWO, init_from=given)


def test_a_no_grad_that_tracing_dropped_around_a_buffer_is_refused(tmp_path):
    Trial(tmp_path, WithTeacher(), form="trace").assert_refused(
        "teacher", "no_grad", "torch.export", stages=2
    )


@pytest.mark.parametrize("form", ["script", "pt2"])
def test_a_buffer_that_follows_a_weight(tmp_path, form):
    Trial(tmp_path, WithTeacher(), form=form).assert_exact(stages=2)
