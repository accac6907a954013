"""Tunes a causal language model of the zoo from its saved folder, as `baton.finetune` does for users."""

import copy
import io
import json
from contextlib import redirect_stderr

import torch

from baton.finetune.cli import main
from tests.parity.command import read_metrics
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.zoo.specimen import BATCH, ROWS
from tests.zoo.tasks import FIRST_WORD, IGNORED, TOKENS, VOCABULARY, unsettle

LONGEST = 30


def save_tokenizer(folder):
    """Each token is the word of its number."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    special = {name.removesuffix("_id"): f"<{TOKENS[name]}>" for name in TOKENS if name.endswith("_id")}
    words = {f"<{token}>" if token < FIRST_WORD else str(token): token for token in range(VOCABULARY)}
    core = Tokenizer(models.WordLevel(words, "<3>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(folder)


def train_eagerly(model, rows, lr):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr), []
    for first in range(0, ROWS, BATCH):
        tokens = torch.nn.utils.rnn.pad_sequence(rows[first : first + BATCH], True, TOKENS["pad_token_id"])
        mask = tokens != TOKENS["pad_token_id"]
        optimizer.zero_grad()
        loss = model(
            input_ids=tokens, attention_mask=mask.long(), labels=tokens.masked_fill(~mask, IGNORED)
        ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    return Outcome(losses, model.state_dict())


def refusal_of(words):
    with redirect_stderr(io.StringIO()) as errors:
        try:
            main(words)
        except SystemExit:
            return errors.getvalue()
    return ""


def check_finetuning(architecture, folder):
    """Returns whether it takes sequences of any length."""
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    model = architecture.build().model
    unsettle(model)
    model.save_pretrained(folder / "base")
    save_tokenizer(folder / "base")
    rows = [torch.randint(FIRST_WORD, VOCABULARY, (length,)) for length in torch.randint(2, LONGEST, (ROWS,))]
    texts = [{"text": " ".join(map(str, row.tolist()))} for row in rows]
    (folder / "texts.json").write_text(json.dumps(texts))
    flags = f"--optimizer sgd --lr {architecture.lr} --lr-schedule constant --no-shuffle --quiet --stages 2"
    words = [
        str(folder / "base"),
        f"--data={folder / 'texts.json'}",
        f"--out={folder / 'run'}",
        *flags.split(),
    ]
    refusal = refusal_of(words)
    if is_padded := "works for only one size" in refusal:
        refusal = refusal_of([*words, "--fixed-length"])
    assert not refusal, refusal

    eager = AutoModelForCausalLM.from_pretrained(folder / "base").train()
    before = copy.deepcopy(eager.state_dict())
    ended = [torch.cat([row, torch.tensor([TOKENS["eos_token_id"]])]) for row in rows]
    tuned, report = AutoModelForCausalLM.from_pretrained(folder / "run/model", output_loading_info=True)
    assert not any(report.values()), report
    losses = [record["loss"] for record in read_metrics(folder / "run") if "loss" in record]
    assert_same_training(
        before, train_eagerly(eager, ended, architecture.lr), Outcome(losses, tuned.state_dict())
    )
    return not is_padded
