"""Fine-tunes the pretrained DistilGPT2 in two stages, and compares the first losses with eager PyTorch's."""

import copy
import math
import sys
from pydoc_data.topics import topics
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from examples.running import curve, run, start

MODEL = "distilbert/distilgpt2"
BATCH_SIZE, LENGTH, LEARNING_RATE = 4, 64, 5e-5
HELD_OUT_ROWS, COMPARED_STEPS, TOLERANCE = 16, 10, 2e-4


class NextTokenLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        loss: Tensor = self.model(input_ids=tokens, labels=tokens).loss
        return loss


def python_reference(tokenizer: Any, length: int) -> Tensor:
    """Cuts that text into rows of tokens and shuffles them, so that both trainers can go through in order."""
    tokens = torch.tensor(tokenizer("\n".join(dict.fromkeys(topics.values())), verbose=False)["input_ids"])
    count = len(tokens) // length
    return tokens[: count * length].view(count, length)[torch.randperm(count)]


def train_with_baton(model: nn.Module, rows: Tensor, steps: int) -> list[float]:
    save_file({"tokens": rows}, "train.safetensors")
    any_batch_size = ({0: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(model, (rows[:BATCH_SIZE].clone(),), dynamic_shapes=any_batch_size)
    torch.export.save(exported, "model.pt2")

    flags = f"--batch-size {BATCH_SIZE} --stages 2 --no-shuffle --optimizer adamw --lr {LEARNING_RATE}"
    run(f"baton train model.pt2 --data train.safetensors {flags} --steps {steps} --overwrite")
    return curve("run", "loss")


def train_eagerly(model: nn.Module, rows: Tensor, steps: int) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)
    batches, losses = rows.split(BATCH_SIZE), []
    for step in range(steps):
        optimizer.zero_grad()
        loss = model(batches[step % len(batches)])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def print_losses(pairs: list[tuple[float, float]]) -> None:
    print("step     baton     eager")
    for step, (loss, expected) in enumerate(pairs, start=1):
        print(f"{step:4}  {loss:8.5f}  {expected:8.5f}")


def main() -> None:
    steps = start(__doc__, steps=30)
    rows = python_reference(AutoTokenizer.from_pretrained(MODEL), LENGTH)
    held_out, rows = rows[:HELD_OUT_ROWS], rows[HELD_OUT_ROWS:]
    # Baton's random numbers are its own, so the losses can be compared only without dropout.
    no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    model = NextTokenLoss(AutoModelForCausalLM.from_pretrained(MODEL, use_cache=False, **no_dropout)).train()

    losses = train_with_baton(model, rows, steps)[:COMPARED_STEPS]
    pairs = list(zip(losses, train_eagerly(copy.deepcopy(model), rows, len(losses)), strict=True))
    print_losses(pairs)

    with torch.no_grad():
        before = model(held_out)
        model.load_state_dict(load_file("run/weights.safetensors"))
        print(f"loss on held-out text: {before:.3f} before, {model(held_out):.3f} after")
    if not all(math.isclose(loss, expected, rel_tol=TOLERANCE) for loss, expected in pairs):
        sys.exit(f"error: the losses differ by more than {TOLERANCE:.2%}")


if __name__ == "__main__":
    main()
