"""Times a contrastive loss beside sentence-transformers, and DPO beside TRL, on the same cores.

All run in float32, each in a process of its own. The peers have a caching allocator and fused AdamW, and TRL
does not recompute. Memory is the most that a contender's processes hold together while it trains, as their
proportional set sizes. Flags that are not listed here go to Baton.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import psutil
import torch
import transformers as hf

from benchmarks.measuring import caching_allocator, keep_to_cores, median_step, proportional_bytes
from benchmarks.peers import CORES
from benchmarks.report import print_machine, print_table

EMBEDDER, CHAT_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS, MINI_BATCH, PAIRS, RANK, RATE = 256, 32, 4, 8, 1e-4
WORDS = [word for word in " ".join(dict.fromkeys(topics.values())).split() if word.isalpha()]


def passage(draw: random.Random, words: float) -> str:
    """From Python's language reference, of a log-normal length."""
    count = round(words * min(2.0, draw.lognormvariate(0, 0.3)))
    start = draw.randrange(len(WORDS) - count)
    return " ".join(WORDS[start : start + count])


def text_batches(steps: int) -> list[list[list[str]]]:
    draw = random.Random(0)
    return [[[passage(draw, words) for _ in range(TEXTS)] for words in (8, 32)] for _ in range(steps)]


def preferences(steps: int) -> list[dict[str, str]]:
    draw = random.Random(0)
    lengths = {"prompt": 90, "chosen": 60, "rejected": 60}
    return [{name: passage(draw, words) for name, words in lengths.items()} for _ in range(steps * PAIRS)]


def log(out: Path, loss: float) -> None:
    with (out / "metrics.jsonl").open("a") as file:
        print(json.dumps({"loss": loss, "lr": RATE}), file=file)


def contrast_with_baton(steps: int, out: Path, words: list[str]) -> None:
    import baton
    from examples.embeddings.train import Retriever

    tokenizer = hf.AutoTokenizer.from_pretrained(EMBEDDER)
    batches = [
        {
            name: tokenizer(texts, padding=True, return_tensors="pt")
            for name, texts in zip(("queries", "passages"), both, strict=True)
        }
        for both in text_batches(steps)
    ]
    layout = words or [f"--microbatches={TEXTS // MINI_BATCH}"]
    baton.train(Retriever().train(), batches, optimizer="adamw", lr=RATE, out=out, quiet=True, words=layout)


def contrast_with_peer(steps: int, out: Path, _words: list[str]) -> None:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import CachedMultipleNegativesRankingLoss

    model = SentenceTransformer(EMBEDDER).train()
    loss_of = CachedMultipleNegativesRankingLoss(model, mini_batch_size=MINI_BATCH)
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, fused=True)
    for features in [[model.preprocess(texts) for texts in both] for both in text_batches(steps)]:
        optimizer.zero_grad()
        loss = loss_of(features, None)
        loss.backward()
        optimizer.step()
        log(out, loss.item())


def prefer_with_baton(steps: int, out: Path, words: list[str]) -> None:
    from baton.finetune.cli import main

    data = out.with_suffix(".jsonl")
    data.write_text("".join(json.dumps(record) + "\n" for record in preferences(steps)))
    flags = f"--lora {RANK} --lr {RATE} --batch-size {PAIRS} --dtype float32 --no-shuffle --quiet".split()
    main([CHAT_MODEL, f"--data={data}", f"--out={out}", *flags, *words])


def prefer_with_peer(steps: int, out: Path, _words: list[str]) -> None:
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    from baton.finetune.adapters import fill_adapters, with_adapters
    from baton.finetune.options import parse

    def log_step(
        _: Any, _arguments: Any, _state: Any, _control: Any, logs: dict[str, float], **_others: Any
    ) -> None:
        if "loss" in logs:
            log(out, logs["loss"])

    # Both start from the same adapters, and see the same tokens.
    tokenizer = hf.AutoTokenizer.from_pretrained(CHAT_MODEL)
    base = hf.AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    model = with_adapters(base, RANK, parse([CHAT_MODEL, "--plan"]))
    fill_adapters(model, seed=0)
    records = preferences(steps)
    for record in records:
        chat = [{"role": "user", "content": record["prompt"]}]
        record["prompt"] = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    settings = DPOConfig(
        str(out),
        per_device_train_batch_size=PAIRS,
        num_train_epochs=1,
        learning_rate=RATE,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        train_sampling_strategy="sequential",
        save_strategy="no",
    )
    callback = type("StepLog", (hf.TrainerCallback,), {"on_log": log_step})
    DPOTrainer(
        model,
        args=settings,
        train_dataset=Dataset.from_list(records),
        processing_class=tokenizer,
        callbacks=[callback],
    ).train()


CONTENDERS: dict[str, dict[str, Callable[[int, Path, list[str]], None]]] = {
    "contrastive": {"Baton": contrast_with_baton, "sentence-transformers": contrast_with_peer},
    "dpo": {"Baton": prefer_with_baton, "TRL": prefer_with_peer},
}


@dataclass
class Result:
    step_seconds: float
    peak_bytes: int
    losses: list[float]


def measure(job: str, contender: str, steps: int, words: list[str]) -> Result:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        out = Path(folder, "out")
        out.mkdir()
        command = [
            sys.executable,
            "-m",
            __spec__.name,
            job,
            f"--steps={steps}",
            "--as",
            contender,
            str(out),
            *words,
        ]
        with nullcontext() if contender == "Baton" else caching_allocator():
            process = psutil.Popen(command, stdout=output, stderr=output)
        ends, peak, lines, next_look = list[float](), 0, list[str](), 0.0
        while process.poll() is None:
            time.sleep(0.02)
            with suppress(FileNotFoundError):
                lines = [
                    line for line in (out / "metrics.jsonl").read_text().split("\n")[:-1] if '"lr"' in line
                ]
            ends += [time.perf_counter()] * (len(lines) - len(ends))
            if 0 < len(ends) < steps and time.perf_counter() > next_look:
                peak = max(peak, proportional_bytes(process))
                next_look = time.perf_counter() + 1
        if process.returncode:
            output.seek(0)
            sys.exit(f"{contender} failed:\n{output.read()}")
    return Result(median_step(ends), peak, [json.loads(line)["loss"] for line in lines])


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="tools/dev benchmark objectives", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("job", choices=list(CONTENDERS))
    parser.add_argument("--steps", type=int, default=10, help="at least 2; 10 by default")
    parser.add_argument("--only", help="the one contender to run")
    parser.add_argument("--as", dest="contender", nargs=2, help=argparse.SUPPRESS)
    options, words = parser.parse_known_args()
    keep_to_cores(CORES)
    torch.set_num_threads(CORES)
    if options.contender:
        return CONTENDERS[options.job][options.contender[0]](options.steps, Path(options.contender[1]), words)
    if options.steps < 2:
        parser.error("a step is timed from the end of the first, so --steps must be at least 2")
    print_machine()
    names = [name for name in CONTENDERS[options.job] if options.only in (None, name)]
    results = {name: measure(options.job, name, options.steps, words) for name in names}
    lines = [
        [
            name,
            f"{each.step_seconds:.2f} s",
            f"{each.peak_bytes >> 20} MiB",
            " ".join(f"{loss:.4f}" for loss in each.losses),
        ]
        for name, each in results.items()
    ]
    return print_table([options.job, "Step", "Memory", "Losses"], lines)


if __name__ == "__main__":
    main()
