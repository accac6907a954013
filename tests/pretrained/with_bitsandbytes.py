"""Checks against bitsandbytes itself. They have their own process, since peft notes whether it is there."""

import copy
import sys

import peft
import pytest
import torch
import transformers as hf
from bitsandbytes.functional import dequantize_4bit
from safetensors.torch import load_file

import baton
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.pretrained.quantized import assert_trains_as, hollow, with_norms_trained
from tests.python.live import RATE, eagerly
from tests.python.objectives import decoder
from tests.zoo.causal_models import batch_of

BATCHES = [batch_of((30, 9, 21, 14)) for _ in range(2)]
for batch in BATCHES:
    batch["input_ids"] %= 90
    batch["labels"] = batch["labels"].where(batch["labels"] < 0, batch["input_ids"])


def loaded(**settings):
    return hf.AutoModelForCausalLM.from_pretrained(
        "plain", quantization_config=hf.BitsAndBytesConfig(**settings), device_map="cpu"
    )


def decoded_by_bitsandbytes(model, plain):
    plain = copy.deepcopy(plain)
    for name, weight in model.named_parameters():
        if hasattr(weight, "quant_state"):
            plain.get_parameter(name).data = dequantize_4bit(weight.data, weight.quant_state).float()
    return with_norms_trained(plain)


def check_folders(plain):
    for kind, nested in (("fp4", False), ("nf4", True)):
        model = loaded(load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=nested)
        model.save_pretrained(kind)
        reference = decoded_by_bitsandbytes(model, plain)
        assert_trains_as(reference, hollow(plain), BATCHES, init_from=kind, tensor_parallel=2)
    reference = decoded_by_bitsandbytes(loaded(load_in_4bit=True, bnb_4bit_quant_type="nf4"), plain)
    assert_trains_as(reference, with_norms_trained(copy.deepcopy(plain)), BATCHES, quantize="nf4")
    # The result keeps the codes, and transformers loads it.
    run = baton.train(hollow(plain), BATCHES, init_from="nf4", lr=RATE, out="whole")
    base, result = load_file("nf4/model.safetensors"), hf.AutoModelForCausalLM.from_pretrained(run.weights)
    assert {name for name, each in result.state_dict().items() if not each.equal(base[name])} == {
        name for name in base if "norm" in name
    }


def check_live_model(_plain):
    def adapted():
        torch.manual_seed(1)
        config = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
        return peft.get_peft_model(loaded(load_in_4bit=True, bnb_4bit_quant_type="nf4"), config).train()

    def adapters(weights):
        return {name: each.clone() for name, each in weights.items() if "lora_" in name}

    def by_engine(model):
        with baton.Engine(model, torch.optim.SGD(model.parameters(), lr=RATE), stages=2) as engine:
            return [engine.step(batch).loss for batch in BATCHES]

    before, expected = adapters(adapted().state_dict()), eagerly(adapted(), BATCHES)
    for train in (lambda model: baton.train(model, BATCHES, lr=RATE, stages=2).losses, by_engine):
        losses = train(model := adapted())
        actual = Outcome(losses, adapters(model.state_dict()))
        assert_same_training(before, Outcome(expected.losses, adapters(expected.weights)), actual)
        assert model(**BATCHES[0]).loss < losses[0]
    with pytest.raises(baton.Error, match="8 bits"):
        baton.train(loaded(load_in_8bit=True), BATCHES)


if __name__ == "__main__":
    torch.manual_seed(0)
    # With more than one block of nested scales in a weight.
    (start := decoder(hidden_size=96, intermediate_size=224)).save_pretrained("plain")
    {"folders": check_folders, "live": check_live_model}[sys.argv[1]](start)
