"""`python -m baton.finetune` on preferences."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from peft import PeftModel

from baton.finetune.adapters import fill_adapters, with_adapters
from baton.finetune.options import parse
from baton.finetune.preferences import PairEncoder
from tests.parity.command import read_metrics
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.python.chats import PLAIN, chat, make_tokenizer, write_lines
from tests.python.test_finetune import base, collate, finetune, in_scratch, refusal  # noqa: F401

PAIRS = [
    {
        "prompt": f"please count up to the number {n}",
        "chosen": " ".join(map(str, range(n))),
        "rejected": "no" * n,
    }
    for n in range(1, 12)
]


def likelihoods(model, records):
    batch = collate(
        [chat(record["prompt"], record[side]) for side in ("chosen", "rejected") for record in records]
    )
    logits = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits
    return -F.cross_entropy(logits[:, :-1].mT, batch["labels"][:, 1:], reduction="none").sum(1).view(2, -1)


@pytest.mark.parametrize("flags", ["--lora 4 --stages 2 --microbatches 2", "--replicas 2 --beta 0.3"])
def test_dpo_follows_an_eager_loop(base, tmp_path, flags):  # noqa: F811
    write_lines(tmp_path / "pairs.jsonl", PAIRS)
    finetune(
        base,
        f"--data pairs.jsonl --batch-size 4 --no-shuffle --optimizer sgd --lr 0.05 "
        f"--lr-schedule constant --clip-norm 1e9 {flags}",
    )
    model, has_adapters = hf.AutoModelForCausalLM.from_pretrained(base), "--lora" in flags
    reference = copy.deepcopy(model)
    if has_adapters:
        fill_adapters(model := with_adapters(model, 4, parse([str(base), "--plan"])), seed=0)
    before, losses = copy.deepcopy(model.state_dict()), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for start in range(0, len(PAIRS), 4):
        chosen, rejected = (
            likelihoods(model, PAIRS[start : start + 4])
            - likelihoods(reference, PAIRS[start : start + 4]).detach()
        )
        (loss := -F.logsigmoid((0.1 if has_adapters else 0.3) * (chosen - rejected)).mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    if has_adapters:
        tuned = PeftModel.from_pretrained(reference, "run/adapter")
    else:
        tuned, report = hf.AutoModelForCausalLM.from_pretrained("run/model", output_loading_info=True)
        assert not any(report.values())
    assert_same_training(
        before,
        Outcome(losses, model.state_dict()),
        Outcome(
            [each["loss"] for each in read_metrics(tmp_path / "run") if "loss" in each], tuned.state_dict()
        ),
    )


def test_the_usual_forms_of_a_pair_give_the_same_tokens():
    encoder = PairEncoder(make_tokenizer(PLAIN), 128, truncate=False)
    question, yes, no = chat("why", "yes")["messages"] + chat("why", "no")["messages"][1:]
    expected = encoder.sequences({"prompt": "why", "chosen": "yes", "rejected": "no"})
    for record in (
        {"prompt": [question], "chosen": [yes], "rejected": [no]},
        {"prompt": [question], "chosen": "yes", "rejected": "no"},
        {"prompt": "why", "chosen": [question, yes], "rejected": [question, no]},
        {"chosen": [question, yes], "rejected": [question, no]},
    ):
        assert encoder.sequences(record) == expected


def test_a_row_without_its_rejected_answer_is_named(base, tmp_path, capsys):  # noqa: F811
    write_lines(tmp_path / "pairs.jsonl", [*PAIRS[:2], {"prompt": "a", "chosen": "b"}])
    assert "pairs.jsonl, row 3: there is no 'rejected'" in refusal(capsys, base, "--data pairs.jsonl")
