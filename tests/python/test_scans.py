"""Linear attention and state spaces, as transformers ships them."""

import copy

import pytest
import torch

import baton
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.python.live import RATE, assert_trains_on, eagerly
from tests.python.objectives import GRID, PIPELINE, answers, prompt
from tests.zoo import causal_models
from tests.zoo.causal_models import batch_of, batches

pytestmark = pytest.mark.usefixtures("leaves_nothing")
HYBRID = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}


def delta(**changes):
    return causal_models.build("qwen3_5_text", **HYBRID, linear_num_key_heads=2, **changes)


def inspected(model, data, *words, **flags):
    baton.compile(model, data, check_export=False, **flags)
    return baton.process.call(["inspect", "model.baton", *words]).stdout


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        ("kimi_linear", PIPELINE),
        ("mamba", {"tensor_parallel": 2}),
        ("mamba2", GRID),
        ("lfm2", {"tensor_parallel": 2, "microbatches": 2, "recompute": "full"}),
        ("minimax", PIPELINE),
        ("recurrent_gemma", PIPELINE),
        ("rwkv", PIPELINE),
    ],
)
def test_a_family_trains_on_mixed_lengths(kind, layout):
    data = batches()
    assert_trains_on(data, causal_models.build(kind), data, **layout)


def test_the_delta_rule_is_split_by_heads_and_takes_padding_on_the_left():
    data = [batch_of((70, 9, 130, 50), "left"), batch_of((5, 20, 7))]
    model = delta()
    assert "baton.linear_attention" in (listing := inspected(model, data, "--chunk=0", tensor_parallel=2))
    assert all(",2,8]" in line.split("->")[1] for line in listing.splitlines() if "linear_attention(" in line)
    assert_trains_on(data, model, data, tensor_parallel=2, stages=2, microbatches=2)


@pytest.mark.parametrize("kind", ["mamba", "mamba2", "qwen3_next"])
def test_padding_is_dropped_through_the_scans_of_a_frozen_base(kind):
    model = causal_models.build(kind)
    for name, weight in model.named_parameters():
        weight.requires_grad_("norm" in name)
    summary = inspected(model, batches())
    assert "tokens that cannot reach the loss are dropped" in summary
    assert "all tokens are computed" not in summary


def test_prefixes_are_not_shared_across_a_scan():
    start = prompt(60)
    data = [answers([start] * 4, 10), answers([start, start, prompt(9)], 5)]
    model = causal_models.build(
        "qwen3_5_text",
        num_hidden_layers=3,
        layer_types=["full_attention", *HYBRID["layer_types"]],
        vocab_size=200,
    )
    assert_trains_on(data, model, data, **PIPELINE)


@pytest.mark.parametrize("kind", ["qwen3_5_text", "bamba"])
def test_no_state_passes_between_the_documents_of_a_row(kind):
    """They come as DataCollatorWithFlattening gives them."""
    from transformers import DataCollatorWithFlattening

    collate = DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)
    apart = [batch_of((70, 9, 33)), batch_of((21, 66, 12))]
    packed = [
        collate(
            [
                {name: batch[name][row][mask.bool()].tolist() for name in ("input_ids", "labels")}
                for row, mask in enumerate(batch["attention_mask"])
            ]
        )
        for batch in apart
    ]
    model = causal_models.build(kind)
    before, expected = copy.deepcopy(model.state_dict()), eagerly(model, apart)
    run = baton.train(model, packed, lr=RATE, stages=2)
    assert_same_training(before, expected, Outcome(run.losses, model.state_dict()))


@pytest.mark.parametrize("flags", [{}, {"device": "cuda", "emulate_gpu": True}], ids=["cpu", "gpu"])
def test_mixed_precision(flags):
    model, data = delta(), batches()
    before, expected = copy.deepcopy(model.state_dict()), eagerly(model, data)
    run = baton.train(model, data, lr=RATE, precision="bf16", **PIPELINE, **flags)
    assert_same_training(before, expected, Outcome(run.losses, model.state_dict()), precision="bf16")


def test_baton_check_differentiates_a_scan(capfd):
    assert "agree" in baton.check(delta(), batches(), **PIPELINE)
    assert "autograd kernel" not in capfd.readouterr().err


def test_a_loop_over_the_tokens_is_refused_at_its_first_turn():
    class Looping(torch.nn.Linear):
        turns = 0

        def forward(self, x):
            for token in range(x.size(1)):
                Looping.turns += torch.compiler.is_exporting()
                x = x + super().forward(x[:, token : token + 1])
            return x.mean()

    model = torch.nn.Sequential(Looping(2, 2))
    with pytest.raises(baton.Error, match=r"(?s)\n  0 works for only one size.*for token in range"):
        baton.train(model, [(torch.randn(2, length, 2),) for length in (9, 12)])
    assert Looping.turns == 0
