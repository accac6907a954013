"""Times fine-tuning on rows of different lengths in Baton, beside PyTorch's ways to use the same two cores.

Peers that are `padded` fill up each batch to its longest row. Those that are `packed` join its rows into
one, which only the Llama allows. All train the same float32 model on the same batches, with AdamW. Baton also
trains it in bf16.
"""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from torch.multiprocessing.spawn import spawn
from torch.nn.utils.rnn import pad_sequence

from benchmarks.measuring import (
    LEAST_TIMED_STEPS,
    caching_allocator,
    call_baton,
    keep_to_cores,
    time_training,
)
from benchmarks.peers import CORES, join_group, leave_group, seconds_a_step
from benchmarks.report import milliseconds, print_table, run_parts

# Baton is timed for the least number of steps, which so take each batch once.
BATCHES, ROUNDS, LEARNING_RATE, IGNORED = LEAST_TIMED_STEPS, 2, 1e-5, -100
SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
    "use_cache": False,
}
Row = dict[str, Any]


# Without these instructions, PyTorch is far slower in bf16 than in float32.
PEERS_TYPES = [torch.float32, *[torch.bfloat16] * torch.cpu._is_avx512_bf16_supported()]


def whole_llama() -> Any:
    return hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model("llama", **SMOLLM2))


def adapted_llama() -> Any:
    return get_peft_model(whole_llama(), LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))


def bert_base() -> Any:
    return hf.AutoModelForSequenceClassification.from_config(hf.AutoConfig.for_model("bert", num_labels=4))


@dataclass(frozen=True)
class Tuning:
    model: Callable[[], nn.Module]
    batch_size: int
    classifies: bool = False

    def rows(self) -> list[Row]:
        """Log-normal lengths around 60 tokens. A Llama learns from the second half of each row."""
        draw, rows = random.Random(1), []
        for _ in range(BATCHES * self.batch_size):
            length = min(192, max(16, round(draw.lognormvariate(4.1, 0.6))))
            tokens = [draw.randrange(1, 30_000) for _ in range(length)]
            labels = (
                draw.randrange(4) if self.classifies else [IGNORED] * (length // 2) + tokens[length // 2 :]
            )
            rows.append({"input_ids": tokens, "attention_mask": [1] * length, "labels": labels})
        return rows


def padded(rows: list[Row]) -> dict[str, Tensor]:
    def array(name: str) -> Tensor:
        cells = [torch.tensor(row[name]) for row in rows]
        fill = IGNORED if name == "labels" else 0
        return (
            pad_sequence(cells, batch_first=True, padding_value=fill)
            if cells[0].dim()
            else torch.stack(cells)
        )

    return {name: array(name) for name in rows[0]}


def packed(rows: list[Row]) -> dict[str, Tensor]:
    numbered = [row | {"position_ids": list(range(len(row["input_ids"])))} for row in rows]
    names = ("input_ids", "position_ids", "labels")
    return {name: torch.cat([torch.tensor(row[name]) for row in numbered])[None] for name in names}


class Loss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        loss: Tensor = self.model(input_ids=input_ids, attention_mask=attention_mask, labels=labels).loss
        return loss


def run_peer(rank: int, processes: int, tuning: Tuning, folder: Path, stored: torch.dtype) -> None:
    join_group(rank, processes, folder)
    model = tuning.model().to(stored).train()
    if processes > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer, rows, times = torch.optim.AdamW(trained, lr=LEARNING_RATE, fused=True), tuning.rows(), {}
    for collate in [padded] if tuning.classifies else [padded, packed]:
        starts = range(0, len(rows), tuning.batch_size)
        batches = [collate(rows[start + rank : start + tuning.batch_size : processes]) for start in starts]

        def step(batches: list[dict[str, Tensor]] = batches) -> None:
            batches.append(batches.pop(0))
            optimizer.zero_grad()
            model(**batches[0]).loss.backward()
            optimizer.step()

        step()
        label = f"{'ddp' if processes > 1 else 'eager'}, {collate.__name__}"
        times[label + (", stored in bf16" if stored == torch.bfloat16 else "")] = seconds_a_step(
            step, BATCHES
        )
    if rank == 0:
        (folder / "times.json").write_text(json.dumps(times))
    if processes > 1:
        leave_group()


def time_peers(tuning: Tuning, processes: int, folder: Path, stored: torch.dtype) -> dict[str, float]:
    (folder / "store").unlink(missing_ok=True)
    with caching_allocator():
        spawn(run_peer, (processes, tuning, folder, stored), processes)
    return dict(json.loads((folder / "times.json").read_text()))


def baton_timer(tuning: Tuning, folder: Path, stored: torch.dtype = torch.float32) -> Callable[[], float]:
    keep_to_cores(CORES)
    rows, data, model = tuning.rows(), folder / "rows.jsonl", folder / "model.pt2"
    artifact = folder / f"{stored}.baton"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    example = tuple(padded(rows[:2]).values())
    shapes = [dict.fromkeys(range(array.dim()), torch.export.Dim.DYNAMIC) for array in example]
    module = Loss(tuning.model()).to(stored).train()
    torch.export.save(torch.export.export(module, example, dynamic_shapes=shapes), model)
    call_baton(
        "compile", model, "--data", data, "--batch-size", tuning.batch_size, "--stages", CORES, "-o", artifact
    )
    flags = ["--data", data, "--optimizer", "adamw", "--lr", LEARNING_RATE, "--no-shuffle", "--only-trained"]
    return lambda: time_training(artifact, flags, seconds=0).step_seconds


def race(name: str, tuning: Tuning, folder: Path) -> None:
    timers = {
        "baton": baton_timer(tuning, folder),
        "baton, stored in bf16": baton_timer(tuning, folder, torch.bfloat16),
    }
    best: dict[str, float] = {}
    for _ in range(ROUNDS):
        times = {label: timer() for label, timer in timers.items()}
        for processes, stored in product((1, CORES), PEERS_TYPES):
            times |= time_peers(tuning, processes, folder, stored)
        best = {label: min(seconds, best.get(label, seconds)) for label, seconds in times.items()}
    lines = [
        [label, milliseconds(seconds), f"{seconds / best['baton']:.2f}"] for label, seconds in best.items()
    ]
    print_table([name, "Step", "Relative"], lines)


def llama(folder: Path) -> None:
    race("llama", Tuning(whole_llama, 8), folder)


def lora(folder: Path) -> None:
    race("lora", Tuning(adapted_llama, 8), folder)


def bert(folder: Path) -> None:
    race("bert", Tuning(bert_base, 8, classifies=True), folder)


if __name__ == "__main__":
    run_parts("tuning", __doc__, [llama, lora, bert])
