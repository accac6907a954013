"""Fine-tunes SmolLM2 in two stages, compares the first losses with PyTorch's, and generates."""

import math
import shlex
import sys
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from examples.hollow import export_hollow
from examples.running import curve, print_losses, python_reference, run, start

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH_SIZE, LENGTH, LEARNING_RATE = 4, 64, 5e-5
HELD_OUT_ROWS, COMPARED_STEPS, TOLERANCE = 8, 10, 1e-2
PROMPT = 'The "with" statement is used to'


def train_with_baton(folder: str, rows: Tensor, steps: int) -> list[float]:
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder, use_cache=False))
    export_hollow(model, "hollow.pt2", LENGTH, ("input_ids", "labels"))
    save_file({"input_ids": rows}, "train.safetensors")
    run(
        f"baton train hollow.pt2 --init-from {shlex.quote(folder)} --data train.safetensors "
        f"--bind labels=input_ids --batch-size {BATCH_SIZE} --stages 2 --no-shuffle "
        f"--optimizer adamw --lr {LEARNING_RATE} --steps {steps} --overwrite"
    )
    return curve("run", "loss")


def load(path: str) -> Any:
    """In float32, since PyTorch takes minutes for a step in bf16 on a CPU without instructions for it."""
    return AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)


def train_with_masters(model: Any, rows: Tensor, steps: int) -> list[float]:
    """The model computes with its weights rounded to bf16, and the optimizer updates a float32 copy."""
    pairs = [(weight, weight.detach().clone()) for weight in model.train().parameters()]
    optimizer = torch.optim.AdamW([master for _, master in pairs], lr=LEARNING_RATE)
    losses = []
    for batch in rows.split(BATCH_SIZE)[:steps]:
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        for weight, master in pairs:
            master.grad, weight.grad = weight.grad, None
        optimizer.step()
        for weight, master in pairs:
            weight.detach().copy_(master.bfloat16())
        losses.append(loss.item())
    return losses


def main() -> None:
    steps = start(__doc__, steps=30)
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    rows = python_reference(AutoTokenizer.from_pretrained(folder), LENGTH)
    held_out, rows = rows[:HELD_OUT_ROWS], rows[HELD_OUT_ROWS:]

    losses = train_with_baton(folder, rows, steps)[:COMPARED_STEPS]
    pairs = list(
        zip(
            losses,
            train_with_masters(load(folder), rows, len(losses)),
            strict=True,
        )
    )
    print_losses(pairs)

    base, tuned = load(folder), load("run/model")
    with torch.no_grad():
        before, after = (model(input_ids=held_out, labels=held_out).loss for model in (base, tuned))
    print(f"loss on held-out text: {before:.3f} before, {after:.3f} after")
    tokenizer = AutoTokenizer.from_pretrained("run/model")
    tokens = tuned.generate(**tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=40, do_sample=False)
    print(tokenizer.decode(tokens[0]))
    if not all(math.isclose(loss, expected, rel_tol=TOLERANCE) for loss, expected in pairs):
        sys.exit(f"error: the losses differ by more than {TOLERANCE:.0%}")


if __name__ == "__main__":
    main()
