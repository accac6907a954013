"""Prefixes that sequences share are computed once, and change no result."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import baton
from tests.python.live import assert_trains_on
from tests.python.objectives import GRID, PIPELINE, answers, decoder, prompt

pytestmark = pytest.mark.usefixtures("leaves_nothing")


def tree(system):
    """Groups under one system prompt, in no order. One sample shares nothing, and two are the same."""
    start = prompt(system)
    groups = [torch.cat([start, prompt(length)]) for length in (31, 3, 70)]
    batch = answers([groups[each] for each in (0, 1, 2, 0, 2, 1, 0)] + [prompt(9)], 20)
    for array in batch.values():
        array[6] = array[0]
    return batch


def saved_share(model, batches, **flags):
    baton.compile(model, batches, **flags)
    found = re.search(
        r"saves up to (\d+) % of the tokens", baton.process.call(["inspect", "model.baton"]).stdout
    )
    return found and int(found[1])


@pytest.mark.parametrize(
    ("kind", "changes", "layout"),
    [
        ("Llama", {}, GRID),
        ("Mistral", {"sliding_window": 40}, {"tensor_parallel": 2, "microbatches": 3, "recompute": "full"}),
        ("Qwen3Moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}, PIPELINE),
    ],
)
def test_a_tree_of_prefixes(kind, changes, layout):
    # The last batch shares nothing.
    batches = [tree(100), tree(5), answers([prompt(length) for length in (4, 30, 11)], 9)]
    model = decoder(kind, **changes)
    assert saved_share(model, batches, **layout) > 60
    assert_trains_on(batches, model, batches, **layout)


def test_equal_tokens_with_other_masks_or_positions_stay_apart():
    batch = tree(40)
    batch["attention_mask"][3, 5] = 0
    batch["position_ids"] = torch.arange(batch["labels"].size(1)).repeat(8, 1)
    batch["position_ids"][4, 20:] += 50
    model = decoder()
    assert saved_share(model, [batch])
    assert_trains_on([batch] * 2, model, [batch] * 2)


def test_dropout_keeps_them_apart():
    assert saved_share(decoder(attention_dropout=0.1), [tree(100)]) is None


class Pairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.policy = decoder()

    def forward(self, chosen, rejected):
        tokens, mask, labels = (torch.cat([chosen[name], rejected[name]]) for name in chosen)
        scores = self.policy(input_ids=tokens, attention_mask=mask).logits[:, :-1].log_softmax(2)
        picked = scores.gather(2, labels[:, 1:, None].clamp(min=0))[..., 0] * (labels[:, 1:] >= 0)
        better, worse = picked.sum(1).chunk(2)
        return -F.logsigmoid(0.1 * (better - worse)).mean()


def test_pairs_that_the_model_joins_need_no_whole_region():
    def pairs(*lengths):
        both = answers([prompt(length) for length in lengths] * 2, 12)
        halves = [{name: array.chunk(2)[half] for name, array in both.items()} for half in (0, 1)]
        return dict(zip(("chosen", "rejected"), halves, strict=True))

    model, batches = Pairs(), [pairs(40, 25, 70, 33), pairs(12, 50, 9)]
    assert saved_share(model, batches, **PIPELINE) > 35
    assert "whole region" not in baton.process.call(["inspect", "model.baton"]).stdout
    assert_trains_on(batches, model, batches, **PIPELINE)


def test_forward_gives_every_token_its_logits():
    model, batch = decoder(), tree(60)
    with baton.Engine(model, **PIPELINE) as engine:
        found = engine.forward(batch).logits
    real = batch["attention_mask"].bool()
    torch.testing.assert_close(found[real], model(**batch).logits[real], rtol=1e-4, atol=1e-5)
