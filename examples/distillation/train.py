"""Distils GPT-2 into DistilGPT2 on Python's language reference, in two stages."""

from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
import transformers as hf
from torch import Tensor, nn

import baton
from examples.tracking import options_of

STUDENT, TEACHER = "distilbert/distilgpt2", "openai-community/gpt2"
BATCH_SIZE, TEMPERATURE = 8, 2.0


class Distillation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.teacher = hf.AutoModelForCausalLM.from_pretrained(TEACHER).requires_grad_(False).eval()
        self.student = hf.AutoModelForCausalLM.from_pretrained(STUDENT).train()

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        taught, own = (
            (
                model(input_ids=input_ids, attention_mask=attention_mask).logits[attention_mask == 1]
                / TEMPERATURE
            ).log_softmax(-1)
            for model in (self.teacher, self.student)
        )
        return TEMPERATURE**2 * F.kl_div(own, taught, log_target=True, reduction="batchmean")


def main() -> None:
    options = options_of(__doc__, steps=12)
    tokenizer = hf.AutoTokenizer.from_pretrained(STUDENT)
    tokenizer.pad_token = tokenizer.eos_token
    paragraphs = [
        " ".join(each.split())
        for each in dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
        if len(each) > 200
    ]
    held_out, *batches = (
        tokenizer(
            paragraphs[start : start + BATCH_SIZE],
            padding=True,
            truncation=True,
            max_length=96,
            return_tensors="pt",
        )
        for start in range(0, (options.steps + 1) * BATCH_SIZE, BATCH_SIZE)
    )
    model = Distillation()

    def print_divergence(when: str) -> None:
        model.student.eval()
        with torch.no_grad():
            print(f"{when}: the divergence on new paragraphs is {model(**held_out):.3f}")
        model.student.train()

    print_divergence("before")
    baton.train(
        model,
        batches,
        optimizer="adamw",
        lr=5e-5,
        stages=2,
        max_length=256,
        only_trained=True,
        out=options.out,
        overwrite=True,
    )
    print_divergence("after")


if __name__ == "__main__":
    main()
