"""Vision-language models, with batches as their processors give them."""

import copy
import re

import pytest
import torch

import baton
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.python.live import RATE, assert_same_loop, assert_trains_on, eagerly, loss_of
from tests.python.objectives import GRID, PIPELINE
from tests.zoo.vision_language import FAMILIES, IMAGE

pytestmark = pytest.mark.usefixtures("leaves_nothing")
LLAVA, QWEN = FAMILIES["llava"], FAMILIES["qwen2_5_vl"]


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("llava", GRID | {"shard": "full"}),
        ("gemma3", {"tensor_parallel": 2, "microbatches": 2}),
        ("gemma4", PIPELINE),
        ("smolvlm", PIPELINE | {"recompute": "full"}),
        ("qwen2_5_vl", {"tensor_parallel": 2, "stages": 2}),
        ("qwen3_vl", GRID),
        ("qwen3_5", PIPELINE),
    ],
)
def test_a_family_trains_on_mixed_images(name, layout):
    family = FAMILIES[name]
    batches = [*family.batches(), family.batch((0, 2, 1), "left")]
    assert_trains_on(batches, family.build(), batches, **layout)


@pytest.mark.parametrize("name", ["gemma3", "smolvlm", "qwen2_5_vl"])
def test_no_matmul_sees_an_empty_slot_and_a_frozen_tower_has_no_backward(name):
    model = FAMILIES[name].build()
    for own, weight in model.named_parameters():
        weight.requires_grad_("language_model" in own or "text_model" in own)
    baton.compile(model, FAMILIES[name].batches(), check_export=False)
    listing = baton.process.call(["inspect", "model.baton", "--chunk=0"]).stdout
    rows = re.findall(r"aten (?:add)?mm\(.*-> f32\[([^,]*),", listing)
    assert rows
    assert not [each for each in rows if "n" in each and not re.search(r"t\d<", each)]
    forward, backward = (len(re.findall(rf"attention{end}\(", listing)) for end in ("", "_backward"))
    assert (forward, backward) == (4, 2)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.RMSprop])
def test_a_step_without_an_image_leaves_the_tower_alone(kind):
    """PyTorch has no gradient for it then, so neither its moments nor its decay apply."""
    counts = ((1, 0), (0, 0), (0, 0), (0, 2), (0, 0), (0, 0), (0, 0), (1, 1))
    batches = [LLAVA.batch(each) for each in counts]

    def loop(engine_kind, model):
        optimizer = kind(model.parameters(), lr=1e-3, weight_decay=0.5, eps=1e-4)
        with engine_kind(model, optimizer, stages=2, replicas=2, shard="optimizer") as engine:
            losses = [engine.step(batch).loss for batch in batches[:3]]
            for first, second in (batches[3:5], batches[5:7]):
                engine.accumulate(first)
                losses.append(engine.step(second).loss)
            return [*losses, engine.step(batches[7]).loss]

    assert_same_loop(LLAVA.build(), loop)


@pytest.fixture
def exports(monkeypatch):
    calls, export = [], torch.export.export
    monkeypatch.setattr(
        torch.export, "export", lambda *given, **more: calls.append(1) or export(*given, **more)
    )
    return calls


def test_equally_long_first_batches_leave_room_for_other_lengths(exports):
    batches = [LLAVA.batch((2, 1))] * 17 + [LLAVA.batch((1, 0))]
    assert_trains_on(batches, LLAVA.build(), batches)
    assert len(exports) == 1


def test_batches_with_and_without_images_share_a_program(exports):
    batches = [QWEN.batch(counts) for counts in ((0, 0), (1, 2), (0, 0), (1, 0))]
    del batches[2]["mm_token_type_ids"]
    assert_trains_on(batches, QWEN.build(), batches)
    assert len(exports) == 1


def test_a_late_batch_with_more_images_than_there_is_room_for():
    batches = [LLAVA.batch(counts) for counts in [(0, 0)] * 18 + [(1, 1)] * 17 + [(5, 0)]]
    assert_trains_on(batches, LLAVA.build(), batches, stages=2, microbatches=2)


def test_validation_and_resuming():
    model, batches, held = QWEN.build(), QWEN.batches(), [QWEN.batch((0, 0, 0)), QWEN.batch((4, 1, 0))]
    before, expected = copy.deepcopy(model.state_dict()), eagerly(model, batches)
    flags = {"lr": RATE, "val_data": held[1:], "out": "run", "save_every": 1}
    baton.train(copy.deepcopy(model), batches, on_step=lambda step: step.number < 2, **flags)
    run = baton.train(model, batches, resume=True, **flags)
    assert_same_training(before, expected, Outcome(run.losses, model.state_dict()))
    assert run.metrics[-1]["val_loss"] == pytest.approx(loss_of(model, held[1]).item(), rel=1e-4)
    assert baton.evaluate(model, held[:1])["loss"] == pytest.approx(loss_of(model, held[0]).item(), rel=1e-4)


def test_forward_gives_the_logits():
    model, batch = QWEN.build(), QWEN.batch((2, 0, 1))
    with baton.Engine(model, torch.optim.SGD(model.parameters(), RATE), stages=2) as engine:
        logits = engine.forward(batch).logits
    is_token = batch["attention_mask"].bool()
    torch.testing.assert_close(logits[is_token], model(**batch).logits[is_token], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["smolvlm", "qwen3_vl"])
def test_compiled_for_gpus(name):
    model, batches = FAMILIES[name].build(), FAMILIES[name].batches()
    before, expected = copy.deepcopy(model.state_dict()), eagerly(model, batches)
    run = baton.train(model, batches, lr=RATE, precision="bf16", device="cuda", emulate_gpu=True, **PIPELINE)
    assert_same_training(before, expected, Outcome(run.losses, model.state_dict()), precision="bf16")


def with_placeholder_moved(batch):
    tokens = batch["input_ids"].clone()
    tokens[0, 2], tokens[1, 0] = 7, IMAGE
    return batch | {"input_ids": tokens}


def with_fewer_placeholders(batch):
    return batch | {"input_ids": batch["input_ids"].index_fill(1, torch.tensor([2]), 7)}


@pytest.mark.parametrize(
    ("family", "place", "damage", "words"),
    [
        (
            LLAVA,
            1,
            with_placeholder_moved,
            "batch 2 cannot be trained: its sample 1 has 15 placeholder tokens",
        ),
        (LLAVA, 0, with_fewer_placeholders, "batch 2 cannot be trained.*give \\[15, 15\\] features"),
        (LLAVA, 1, lambda batch: {name: batch[name] for name in ("input_ids", "labels")}, "no image is left"),
        (QWEN, 1, with_placeholder_moved, "batch 2 cannot be trained: its sample 1"),
        (QWEN, 1, lambda batch: batch | {"pixel_values": batch["pixel_values"][4:]}, "its image_grid_thw is"),
    ],
)
def test_placeholders_that_do_not_match_the_images(family, place, damage, words):
    batches = [family.batch((1, 1)) for _ in range(2)]
    batches[place] = damage(batches[place])
    with pytest.raises(baton.Error, match=words):
        baton.train(family.build(), batches)


def test_too_few_placeholders_for_every_image():
    batches = [with_fewer_placeholders(LLAVA.batch((1, 1)))]
    with pytest.raises(baton.Error, match="makes 16 features of each image, and the batch has 15"):
        baton.train(LLAVA.build(), batches, check_export=False)
