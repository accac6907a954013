"""What an export loses is refused by name, and the check itself leaves the model as it was."""

import copy
import random

import pytest
import torch
import transformers as hf
from torch import nn

import baton
from baton.batch_kinds import flat_kind
from baton.binding import bind
from baton.exporter import Exporter
from baton.form import shapes_of
from tests.parity.models import VECTORS, Wired, chain, dropping, normalised
from tests.python.live import assert_trains_on, loader_of


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -gradient


class ThroughNumpy(Reverse):
    @staticmethod
    def backward(context, gradient):
        return torch.from_numpy(gradient.numpy().clip(-100, 100))


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        return 2 * context.saved_tensors[0] * gradient


def through(function):
    return Wired(lambda m, x: m.b(function(m.a(x))))


def clamping(m, x):
    m.a.weight.data.clamp_(-0.1, 0.1)
    return m.a(x)


def counting(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return m.a(x) * m.calls


def hooked():
    model = Wired(chain)
    model.b.register_full_backward_hook(lambda module, inputs, outputs: (-inputs[0],))
    return model


LOSSES = {
    "backward of ThroughNumpy": lambda: through(ThroughNumpy.apply),
    "backward hook": hooked,
    r"writes to a.weight through \.data": lambda: Wired(clamping),
    "draws from random": lambda: through(lambda x: x * random.random()),
    "Python state": lambda: Wired(counting),
    "cannot export Wired": lambda: through(lambda x: x if x.sum() > 0 else -x),
}


@pytest.mark.parametrize("words", LOSSES)
def test_what_the_export_loses_is_named(words):
    model = LOSSES[words]()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(baton.Error, match=words):
        baton.train(model, loader_of(), "cross_entropy")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_function_whose_backward_is_the_derivative_trains():
    loader = loader_of()
    assert_trains_on(loader, through(Square.apply), loader, "cross_entropy")


def test_a_parameter_behind_a_plain_list_is_trained_or_named():
    model, loader = Wired(lambda m, x: m.b(x @ m.hidden[0])), loader_of()
    model.hidden = [model.a.weight]
    try:
        assert_trains_on(loader, model, loader, "cross_entropy")
    except baton.Error as error:
        assert "a.weight" in error.message


@pytest.mark.parametrize("build", [normalised, dropping])
def test_the_check_changes_no_buffer_and_no_generator(build, tmp_path):
    model, rows = build(), VECTORS(8)
    before, draws = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    baton.compile(model, rows, nn.CrossEntropyLoss(), output=tmp_path / "model.baton")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), draws)


def test_on_the_meta_device_a_backward_that_cannot_be_traced_is_refused(tmp_path):
    model = through(lambda x: ThroughNumpy.apply(x)).to("meta")
    with pytest.raises(baton.Error, match="backward of ThroughNumpy"):
        baton.compile(model, VECTORS(8), "cross_entropy", output=tmp_path / "model.baton")


def looping(x):
    for _ in range(x.size(1)):
        x = x.tanh()
    return x


@pytest.mark.parametrize(
    ("function", "line"),
    [(lambda x: x if x.sum() > 0 else -x, "x.sum() > 0"), (looping, "in range(x.size(1))")],
)
def test_a_failed_export_gives_its_line_and_prints_nothing(function, line, capfd):
    model = Wired(lambda m, x: function(m.a(x)).mean(1))
    batches = [(torch.randn(4, length, 12), torch.arange(4)) for length in (5, 6)]
    with pytest.raises(baton.Error, match=r"test_export_check.py:\d+: ") as refusal:
        baton.train(model, batches, "cross_entropy")
    assert line in refusal.value.message
    assert capfd.readouterr() == ("", "")


def test_a_backward_that_differs_only_past_the_first_chunk_is_kept():
    class Late(Reverse):
        @staticmethod
        def backward(context, gradient):
            return gradient * (torch.arange(gradient.size(1)) < 64)[:, None]

    model = Wired(lambda m, x: Late.apply(m.a(x)).mean(1))
    batches = [(torch.randn(4, length, 12), torch.arange(4)) for length in (300, 200)]
    assert_trains_on(batches, model, batches, "cross_entropy")


def test_tokens_that_stand_for_an_image_are_not_cut_off(tmp_path):
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**small, image_size=24, patch_size=2),
        text_config=hf.LlamaConfig(**small, vocab_size=64),
        image_token_id=63,
    )
    model = hf.LlavaForConditionalGeneration(config)
    batch = {"input_ids": torch.randint(3, 60, (2, 160)), "pixel_values": torch.randn(2, 3, 24, 24)}
    batch["input_ids"][:, 4:148] = 63
    batch["labels"] = batch["input_ids"].masked_fill(batch["input_ids"] == 63, -100)
    exporter = Exporter(model, None, tmp_path, trains=True, checks=True)
    exporter.write(flat_kind(bind(model, batch, has_loss=False)), batch, 2, {("input_ids", 1), ("labels", 1)})
    assert exporter.guards.broken(shapes_of(batch)) is None
