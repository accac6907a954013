"""Times `python -m baton.finetune` beside a script with transformers' Trainer, on the same cores.

Both put the same LoRA adapters on SmolLM2-135M-Instruct, load it in the same type, and take one pass over the
same chats in batches of 8 with the loss on the answers. The Trainer keeps its defaults, but for the command's
learning rate. Flags that are not listed here go to the command.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics
from statistics import mean
from typing import Any
from unittest.mock import patch

import torch
import transformers as hf
from huggingface_hub import snapshot_download
from huggingface_hub.constants import HF_HOME
from peft import LoraConfig, PeftModel, get_peft_model

from benchmarks.measuring import caching_allocator, keep_to_cores
from benchmarks.peers import CORES
from benchmarks.report import print_machine, print_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK, BATCH_SIZE, LEARNING_RATE, IGNORED = 8, 8, 2e-4, -100
Chat = list[dict[str, str]]


@dataclass
class Timing:
    command_seconds: float
    # When each step's line was first seen in the log, from the command's start.
    step_ends: list[float]
    longest_silence: float

    @property
    def step_seconds(self) -> float:
        return (self.step_ends[-1] - self.step_ends[0]) / (len(self.step_ends) - 1)


def make_chats(count: int) -> list[Chat]:
    """Passages of Python's language reference, of log-normal lengths. The answer is the second half."""
    draw, words, chats = random.Random(1), " ".join(dict.fromkeys(topics.values())).split(), []
    for _ in range(count):
        half = min(60, max(5, round(draw.lognormvariate(3.0, 0.6))))
        start = draw.randrange(len(words) - 2 * half)
        question, answer = (" ".join(words[at : at + half]) for at in (start, start + half))
        chats.append([{"role": "user", "content": question}, {"role": "assistant", "content": answer}])
    return chats


def encode(tokenizer: Any, chat: Chat) -> dict[str, list[int]]:
    prompt = len(tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True)["input_ids"])
    row = dict(tokenizer.apply_chat_template(chat))
    # The template ends with a line break, after the token that closes the turn.
    return row | {"labels": [IGNORED] * prompt + row["input_ids"][prompt:-1] + [IGNORED]}


def train_with_trainer(data: Path, out: Path, dtype: str | None) -> None:
    def log_step(_: Any, arguments: Any, state: Any, control: Any, **others: Any) -> None:
        with (out / "metrics.jsonl").open("a") as log:
            print(json.dumps({"step": state.global_step, "lr": LEARNING_RATE}), file=log)

    tokenizer = hf.AutoTokenizer.from_pretrained(MODEL)
    adapters = LoraConfig(task_type="CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    trainer = hf.Trainer(
        get_peft_model(hf.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype or "auto"), adapters),
        hf.TrainingArguments(str(out), num_train_epochs=1, learning_rate=LEARNING_RATE, use_cpu=True),
        data_collator=hf.DataCollatorForSeq2Seq(tokenizer),
        train_dataset=[encode(tokenizer, json.loads(line)["messages"]) for line in data.open()],
        callbacks=[type("StepLog", (hf.TrainerCallback,), {"on_step_end": log_step})],
    )
    trainer.train()
    trainer.save_model(out / "adapter")


def time_command(arguments: list[object], out: Path) -> Timing:
    log, ends, start = out / "metrics.jsonl", list[float](), time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stdout=output, stderr=output)
        heard = {0: start}
        while process.poll() is None:
            time.sleep(0.02)
            steps = log.read_text().count('"lr"') if log.exists() else 0
            ends += [time.perf_counter() - start] * (steps - len(ends))
            heard.setdefault(os.fstat(output.fileno()).st_size, time.perf_counter())
        if process.returncode:
            output.seek(0)
            sys.exit(f"{arguments[0]} failed:\n{output.read()}")
    silences = [later - earlier for earlier, later in pairwise([*heard.values(), time.perf_counter()])]
    return Timing(time.perf_counter() - start, ends, max(silences))


def held_out_loss(adapter: Path | None, chats: list[Chat]) -> float:
    tokenizer = hf.AutoTokenizer.from_pretrained(MODEL)
    model = hf.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    if adapter:
        model = PeftModel.from_pretrained(model, adapter)
    rows = [{name: torch.tensor([row]) for name, row in encode(tokenizer, chat).items()} for chat in chats]
    with torch.no_grad():
        return mean(float(model(**row).loss) for row in rows)


def race(steps: int, dtype: str | None, words: list[str], folder: Path) -> None:
    chats, data = make_chats((steps + 1) * BATCH_SIZE), folder / "chats.jsonl"
    held_out, chats = chats[:BATCH_SIZE], chats[BATCH_SIZE:]
    data.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    outs = {
        "baton.finetune": folder / "first",
        "the same again": folder / "again",
        "Trainer": folder / "peer",
    }
    *own_outs, peers_out = outs.values()
    both = ["--dtype", dtype] if dtype else []
    ours = ["baton.finetune", MODEL, "--data", data, "--lora", RANK, *words, *both]
    with patch.dict(os.environ, XDG_CACHE_HOME=str(folder / "cache"), HF_HOME=HF_HOME):
        timings = [time_command([*ours, "--out", out], out) for out in own_outs]
    with caching_allocator():
        timings.append(
            time_command(["benchmarks.finetuning", "--trainer", data, peers_out, *both], peers_out)
        )
    before = held_out_loss(None, held_out)
    losses = [held_out_loss(out / "adapter", held_out) for out in outs.values()]
    lines = [
        [
            name,
            f"{timing.step_seconds:.2f} s",
            *(
                f"{each:.1f} s"
                for each in (timing.step_ends[0], timing.command_seconds, timing.longest_silence)
            ),
            f"{loss:.3f}",
        ]
        for name, timing, loss in zip(outs, timings, losses, strict=True)
    ]
    titles = ["Step", "To the end of step 1", "Whole command", "Longest silence"]
    print_table([f"{steps} steps", *titles, f"Held-out loss, from {before:.3f}"], lines)
    if not losses[0] < before:
        sys.exit("error: the adapter that peft loaded does not lower the loss")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev benchmark finetuning", description=__doc__)
    parser.add_argument("--steps", type=int, default=40, help="at least 2; 40 by default")
    parser.add_argument("--dtype", choices=["float32"], help="for both, in place of the model's bfloat16")
    parser.add_argument("--trainer", nargs=2, type=Path, help=argparse.SUPPRESS)
    options, words = parser.parse_known_args()
    if options.trainer:
        train_with_trainer(options.trainer[0], options.trainer[1], options.dtype)
        return
    if options.steps < 2:
        parser.error("a step is timed from the end of the first, so --steps must be at least 2")
    keep_to_cores(CORES)
    hf.logging.disable_progress_bar()
    print_machine()
    snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as folder:
        race(options.steps, options.dtype, words, Path(folder))


if __name__ == "__main__":
    main()
