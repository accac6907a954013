"""Context parallelism and sequence chunks."""

import copy
import json

import pytest
import torch
from torch import nn

import baton
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.python.live import RATE, assert_trains_on, eagerly, logged, vectors
from tests.python.objectives import Net, answers, decoder, prompt
from tests.zoo import causal_models
from tests.zoo.vision_language import FAMILIES

pytestmark = pytest.mark.usefixtures("leaves_nothing")
CONTEXT, CHUNKS = {"context_parallel": 2}, {"sequence_chunks": 3, "stages": 2}
ON_GPUS = {"device": "cuda", "emulate_gpu": True, "precision": "bf16"}


def chats():
    """They cross attention's tiles. The last batch is short, and has fewer tokens than there are parts."""
    return [
        answers([prompt(length) for length in lengths], longest)
        for lengths, longest in (((200, 3, 70, 130), 40), ((9, 30, 4, 17), 12), ((1,), 3))
    ]


@pytest.mark.parametrize(
    "layout",
    [
        {"context_parallel": 3, "replicas": 2, "shard": "full"},
        {"context_parallel": 2, "tensor_parallel": 2, "stages": 2, "recompute": "full"},
        {"sequence_chunks": 4, "stages": 3, "microbatches": 2, "schedule": "zb-h1"},
        {"sequence_chunks": 2, "context_parallel": 2, "stages": 2, "replicas": 2, "recompute": "full"},
    ],
)
def test_a_decoder(layout):
    assert_trains_on(data := chats(), decoder(), data, **layout)


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        ("mixtral", CONTEXT | {"expert_parallel": 2, "replicas": 2}),
        ("qwen3_moe", CHUNKS | {"replicas": 2, "expert_parallel": 2}),
        ("gpt_oss", CONTEXT),
        ("qwen3_next", CONTEXT | {"sequence_chunks": 2}),
        ("mamba", CHUNKS),
    ],
)
def test_experts_and_scans(kind, layout):
    changes = {"output_router_logits": True} if kind in ("mixtral", "qwen3_moe") else {}
    assert_trains_on(data := causal_models.batches(), causal_models.build(kind, **changes), data, **layout)


def test_images():
    assert_trains_on(data := FAMILIES["qwen3_vl"].batches(), FAMILIES["qwen3_vl"].build(), data, **CONTEXT)


def test_documents_in_one_row():
    from transformers import DataCollatorWithFlattening

    data = [DataCollatorWithFlattening()([{"input_ids": prompt(n).tolist()} for n in (70, 9, 120)])] * 2
    assert_trains_on(data, decoder(), data, **CONTEXT | CHUNKS)


def encoder(**changes):
    import transformers as hf

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    return hf.BertForSequenceClassification(hf.BertConfig(**sizes, vocab_size=96, **changes))


def classified():
    return [batch | {"labels": torch.randint(2, (len(batch["labels"]),))} for batch in chats()]


def test_dropout_does_not_depend_on_the_parts():
    model, data = encoder(), classified()
    plain, cut = copy.deepcopy(model), copy.deepcopy(model)
    expected = Outcome(baton.train(plain, data, lr=RATE, seed=3).losses, plain.state_dict())
    run = baton.train(cut, data, lr=RATE, seed=3, context_parallel=3)
    assert_same_training(model.state_dict(), expected, Outcome(run.losses, cut.state_dict()))


@pytest.mark.parametrize("layout", [CONTEXT, CHUNKS])
def test_a_head_on_pooled_tokens_with_a_penalty_and_samples_that_meet(layout):
    """The earlier chunks have only some of the tokens, and may give the logarithm a zero."""

    def contrast(model, input_ids, attention_mask, **_):
        hidden = model.body(input_ids, attention_mask).last_hidden_state
        last = hidden[torch.arange(hidden.size(0)), attention_mask.sum(1) - 1]
        pooled = model.pool(last.square().log())
        scores = nn.functional.cross_entropy(pooled @ pooled.T / 16, torch.arange(pooled.size(0)))
        return scores + 0.01 * model.pool.weight.square().sum()

    model = Net(contrast, body=decoder().model, pool=nn.Linear(32, 8))
    data = [{name: batch[name] for name in ("input_ids", "attention_mask")} for batch in chats()[:2]]
    before, expected = copy.deepcopy(model.state_dict()), eagerly(model, data, 1e-5)
    run = baton.train(model, data, lr=1e-5, microbatches=2, schedule="1f1b", recompute="full", **layout)
    assert_same_training(before, expected, Outcome(run.losses, model.state_dict()))


@pytest.mark.parametrize("layout", [CONTEXT, CHUNKS])
def test_validation_and_predictions(layout):
    model, data = decoder().eval(), chats()[:1]
    expected = model(**data[0])
    figures = baton.evaluate(model, data, predictions="out.safetensors", **layout)
    assert figures["loss"] == pytest.approx(expected.loss.item(), rel=1e-5)
    assert figures == pytest.approx(baton.evaluate(model, data), rel=1e-5)
    with baton.Engine(model, torch.optim.SGD(model.parameters()), **layout) as engine:
        torch.testing.assert_close(engine.forward(data[0])["logits"], expected.logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layout", [{"context_parallel": 3}, CHUNKS])
def test_compiled_for_gpus(layout):
    model, data = decoder("Mistral", sliding_window=50), chats()
    before, expected = copy.deepcopy(model.state_dict()), eagerly(model, data)
    run = baton.train(model, data, lr=RATE, **ON_GPUS, **layout)
    assert_same_training(before, expected, Outcome(run.losses, model.state_dict()), precision="bf16")


def one_long_sequence():
    tokens = torch.randint(8, 96, (1, 2048))
    return decoder(max_position_embeddings=2048, num_hidden_layers=4), [
        {"input_ids": tokens, "labels": tokens}
    ]


def test_each_rank_keeps_only_its_part_and_the_plan_knows():
    model, data = one_long_sequence()
    peaks = {}
    for parts in (1, 4):
        baton.train(model, data, context_parallel=parts, out=f"run{parts}", output=f"{parts}.baton")
        (stage,) = json.loads(baton.process.call(["inspect", f"{parts}.baton", "--json"]).stdout)["stages"]
        peaks[parts] = max(logged(f"run{parts}", "peak_tensor_bytes"))
        assert 0.7 < peaks[parts] / stage["peak_bytes"] < 1.2
    assert peaks[4] < 0.35 * peaks[1]
    assert "along the sequence" in baton.process.call(["inspect", "4.baton", "--rank=1"]).stdout


def test_the_search_cuts_a_single_sequence():
    model, data = one_long_sequence()
    assert "--context-parallel 2" in baton.plan(model, data, devices=2).text
    assert "--sequence-chunks 4" in baton.plan(model, data, devices=3, stages=3).text


def test_what_prevents_a_cut_is_named():
    with pytest.raises(baton.Error, match=r"--sequence-chunks cannot cut.*attention.*later tokens"):
        baton.plan(encoder(), classified(), **CHUNKS)
    with pytest.raises(baton.Error, match=r"--context-parallel cannot cut.*addmm.*most of the model"):
        baton.plan(nn.Sequential(nn.Linear(12, 10)), vectors(1), "cross_entropy", **CONTEXT)
    with pytest.raises(baton.Error, match="zb-v cannot go with --sequence-chunks"):
        baton.compile(decoder(), chats(), schedule="zb-v", **CHUNKS)
