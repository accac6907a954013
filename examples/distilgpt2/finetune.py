"""Fine-tunes the pretrained DistilGPT2 in two stages, and compares the first losses with eager PyTorch's."""

import argparse
import copy
import json
import math
import shlex
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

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


def read_rows(path: Path | None) -> Tensor:
    """Cuts the text into rows of tokens and shuffles them, so that both trainers can go through in order."""
    try:
        text = path.read_text(encoding="utf-8-sig") if path else "\n".join(dict.fromkeys(topics.values()))
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"error: cannot read {path}: {error}\nhelp: --text takes a UTF-8 file")
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(text, verbose=False)["input_ids"])
    count, least = len(tokens) // LENGTH, HELD_OUT_ROWS + BATCH_SIZE
    if count < least:
        sys.exit(f"error: {path} has {len(tokens)} tokens\nhelp: give a text of {least * LENGTH} or more")
    return tokens[: count * LENGTH].view(count, LENGTH)[torch.randperm(count)]


def train_with_baton(model: nn.Module, rows: Tensor, steps: int, out: Path) -> list[float]:
    out.mkdir(parents=True, exist_ok=True)
    save_file({"tokens": rows}, out / "train.safetensors")
    any_batch_size = ({0: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(model, (rows[:BATCH_SIZE].clone(),), dynamic_shapes=any_batch_size)
    torch.export.save(exported, out / "model.pt2")

    command = ["baton", "train", str(out / "model.pt2"), "--data", str(out / "train.safetensors")]
    command += ["--batch-size", str(BATCH_SIZE), "--stages", "2", "--no-shuffle", "--steps", str(steps)]
    command += ["--optimizer", "adamw", "--lr", str(LEARNING_RATE), "--out", str(out / "run"), "--overwrite"]
    print("$", shlex.join(command), flush=True)
    if status := subprocess.call(command):
        sys.exit(status)
    records = map(json.loads, (out / "run/metrics.jsonl").read_text().splitlines())
    return [record["loss"] for record in records if "loss" in record]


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="a UTF-8 file; by default Python's language reference")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--out", type=Path, default="runs/distilgpt2", help="earlier results are replaced")
    options = parser.parse_args()

    torch.manual_seed(0)
    rows = read_rows(options.text)
    held_out, rows = rows[:HELD_OUT_ROWS], rows[HELD_OUT_ROWS:]
    # Baton's random draws are its own, so the losses can be compared only without dropout.
    no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    model = NextTokenLoss(AutoModelForCausalLM.from_pretrained(MODEL, use_cache=False, **no_dropout)).train()

    losses = train_with_baton(model, rows, options.steps, options.out)[:COMPARED_STEPS]
    pairs = list(zip(losses, train_eagerly(copy.deepcopy(model), rows, len(losses)), strict=True))
    print("step     baton     eager")
    for step, (loss, expected) in enumerate(pairs, start=1):
        print(f"{step:4}  {loss:8.5f}  {expected:8.5f}")

    with torch.no_grad():
        before = model(held_out)
        model.load_state_dict(load_file(options.out / "run/weights.safetensors"))
        print(f"loss on held-out text: {before:.3f} before, {model(held_out):.3f} after")
    if not all(math.isclose(loss, expected, rel_tol=TOLERANCE) for loss, expected in pairs):
        sys.exit(f"error: the losses differ by more than {TOLERANCE:.2%}")


if __name__ == "__main__":
    main()
