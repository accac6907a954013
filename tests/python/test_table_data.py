"""A table's sequences are padded and masked as the model expects, and hidden columns stay hidden."""

import datasets
import pytest
import torch
import transformers as hf

import baton

SMALL = {"vocab_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.3}


def records():
    return [
        {"input_ids": torch.randint(3, 100, (size,)).tolist(), "labels": size % 3} for size in (3, 4, 8, 19)
    ]


def one_by_one(model, rows):
    losses = [model(**{name: torch.tensor([value]) for name, value in row.items()}).loss for row in rows]
    return torch.stack(losses).mean().item()


def gpt2():
    config = hf.GPT2Config(
        **SMALL, hidden_size=16, num_labels=3, pad_token_id=127, bos_token_id=1, eos_token_id=1
    )
    return hf.GPT2ForSequenceClassification(config).eval()


def bert():
    config = hf.BertConfig(**SMALL, hidden_size=16, intermediate_size=16, num_labels=3, pad_token_id=1)
    return hf.BertForSequenceClassification(config).eval()


@pytest.mark.parametrize("build", [gpt2, bert])
def test_padding_changes_no_sequence_s_loss(build):
    model, rows = build(), records()
    found = baton.evaluate(model, datasets.Dataset.from_list(rows), batch_size=4)["loss"]
    assert found == pytest.approx(one_by_one(model, rows), rel=1e-4)


def test_a_column_that_the_format_hides_is_not_fed():
    model, rows = bert(), records()
    table = datasets.Dataset.from_list(
        [row | {"token_type_ids": [1] * len(row["input_ids"])} for row in rows]
    )
    found = baton.evaluate(model, table.with_format("torch", columns=["input_ids", "labels"]), batch_size=4)
    assert found["loss"] == pytest.approx(one_by_one(model, rows), rel=1e-4)


def test_a_misspelt_argument_is_refused():
    ids = torch.randint(3, 100, (4, 6))
    batch = {"input_ids": ids, "attention_masks": torch.ones_like(ids), "labels": ids[:, 0] % 3}
    with pytest.raises(baton.Error, match=r"'attention_masks'.*'attention_mask'"):
        baton.train(bert(), [batch])
