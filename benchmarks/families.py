"""Times a hybrid and a vision-language model beside eager PyTorch, and plans both kinds at about 30B.

Each contender has its own process, on the same cores. The peer has a caching allocator and fused AdamW.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext, suppress
from typing import Any

import psutil
import torch
import transformers as hf
from torch import nn

import baton
from benchmarks.measuring import caching_allocator, keep_to_cores, median_step
from benchmarks.peers import CORES
from benchmarks.report import print_machine, print_table

STEPS, IMAGE = 8, 7
KEYS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
)
TOWER_KEYS = ("hidden_size", "intermediate_size", "depth", "num_heads")
DELTA_KEYS = (
    "linear_key_head_dim",
    "linear_value_head_dim",
    "linear_num_key_heads",
    "linear_num_value_heads",
)
SMALL, SMALL_TOWER, LARGE_TOWER = (576, 1536, 4, 9, 3, 64, 8192), (384, 1536, 4, 6), (1152, 4304, 27, 16)


def model_of(kind: str, text: tuple[int, ...], tower: tuple[int, ...], delta: tuple[int, ...] = ()) -> Any:
    rotated = text[5] // (8 if delta else 2)
    rope = {
        "rope_type": "default",
        "rope_theta": 1e6,
        "mrope_section": [rotated - 2 * (rotated // 3), *[rotated // 3] * 2],
    }
    settings: dict[str, Any] = dict(zip(KEYS, text, strict=True)) | dict(zip(DELTA_KEYS, delta, strict=False))
    settings["rope_parameters"] = rope | ({"partial_rotary_factor": 0.25} if delta else {})
    vision: dict[str, Any] = dict(zip(TOWER_KEYS, tower, strict=True)) | {"out_hidden_size": text[0]}
    vision |= (
        {} if delta else {"deepstack_visual_indexes": [tower[2] * third // 3 - 1 for third in (1, 2, 3)]}
    )
    config = hf.AutoConfig.for_model(kind, text_config=settings, vision_config=vision, image_token_id=IMAGE)
    return hf.AutoModelForImageTextToText.from_config(config).train()


def batch_of(
    samples: int, most_images: int, sides: tuple[int, int], words: tuple[int, int]
) -> dict[str, torch.Tensor]:
    """The images' sides are in tokens. The second half of the words are labelled."""
    rows, labels, grids = [], [], []
    for count in torch.randint(most_images + 1, (samples,)).tolist():
        own = torch.randint(sides[0], sides[1] + 1, (count, 2)).tolist()
        text = torch.randint(IMAGE + 1, 8192, (int(torch.randint(words[0], words[1] + 1, ())),))
        rows.append(
            torch.cat([*(torch.tensor([1, *[IMAGE] * (height * width)]) for height, width in own), text])
        )
        labels.append(
            rows[-1].masked_fill(torch.arange(len(rows[-1])) < len(rows[-1]) - len(text) // 2, -100)
        )
        grids += [[1, 2 * height, 2 * width] for height, width in own]
    tokens = nn.utils.rnn.pad_sequence(rows, True)
    batch = {
        "input_ids": tokens,
        "attention_mask": (tokens > 0).long(),
        "labels": nn.utils.rnn.pad_sequence(labels, True, -100),
    }
    if grids:
        batch |= {"image_grid_thw": torch.tensor(grids), "mm_token_type_ids": (tokens == IMAGE).long()}
        batch["pixel_values"] = torch.randn(int(batch["image_grid_thw"].prod(1).sum()), 1536)
    return batch


def train(job: str, contender: str, precision: Any) -> list[float]:
    """Returns the seconds to the end of each step, and then the last loss."""
    if job == "hybrid":
        model, batches = (
            model_of("qwen3_5", SMALL, SMALL_TOWER, (64, 64, 8, 8)),
            [batch_of(4, 0, (0, 0), (512, 512)) for _ in range(STEPS)],
        )
    else:
        model, batches = (
            model_of("qwen3_vl", SMALL, SMALL_TOWER),
            [batch_of(8, 2, (4, 12), (32, 160)) for _ in range(STEPS)],
        )
    start, ends = time.perf_counter(), list[float]()
    if contender == "Baton":
        run = baton.train(
            model,
            batches,
            optimizer="adamw",
            lr=1e-4,
            precision=precision,
            devices=CORES,
            quiet=True,
            on_step=lambda _: ends.append(time.perf_counter() - start),
        )
        return [*ends, run.losses[-1]]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    for batch in batches:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(**batch, use_cache=False).loss
        loss.backward()
        optimizer.step()
        ends.append(time.perf_counter() - start)
    return [*ends, loss.item()]


def plan(name: str) -> list[float]:
    """Returns the seconds and the parameters."""
    batch, start = batch_of(32, 2, (8, 24), (256, 1024)), time.perf_counter()
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("meta"):
        if name == "Qwen3.5 27B":
            model = model_of(
                "qwen3_5", (5120, 17408, 64, 24, 4, 256, 248320), LARGE_TOWER, (128, 128, 16, 48)
            )
        else:
            model = model_of("qwen3_vl", (5120, 25600, 64, 64, 8, 128, 151936), LARGE_TOWER)
    torch.set_default_dtype(torch.float32)
    result = baton.plan(
        model,
        [batch],
        device="cuda",
        device_description="h100",
        devices=8,
        max_length=4096,
        optimizer="adamw",
        memory="78GiB",
    )
    print(result.text, file=sys.stderr)
    return [time.perf_counter() - start, model.num_parameters()]


def apart(job: str, contender: str, precision: str) -> tuple[list[float], int]:
    """Also returns the most bytes that a plan's processes held together."""
    command = [sys.executable, "-m", __spec__.name, job, "--precision", precision, "--as", contender]
    with (
        tempfile.TemporaryDirectory() as folder,
        caching_allocator() if contender == "eager" else nullcontext(),
    ):
        process, peak = psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE), 0
        while job == "plans" and process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
                )
            time.sleep(0.05)
        return json.loads(process.communicate()[0].splitlines()[-1]), peak


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev benchmark families", description=__doc__)
    parser.add_argument("job", choices=["hybrid", "images", "plans"])
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--as", dest="contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    keep_to_cores(CORES)
    torch.set_num_threads(CORES)
    torch.manual_seed(0)
    if name := options.contender:
        return print(
            json.dumps(plan(name) if options.job == "plans" else train(options.job, name, options.precision))
        )
    print_machine()
    lines = []
    if options.job == "plans":
        for name in ("Qwen3.5 27B", "Qwen3-VL 32B"):
            (seconds, parameters), peak = apart("plans", name, options.precision)
            lines.append([name, f"{parameters / 1e9:.1f}B", f"{seconds:.0f} s", f"{peak / 2**30:.1f} GiB"])
        return print_table(["Shape", "Parameters", "Export and plan", "Memory"], lines)
    for name in ("Baton", "eager"):
        *ends, loss = apart(options.job, name, options.precision)[0]
        step = median_step(ends)
        lines.append([name, f"{step:.2f} s", f"{ends[0] - step:.1f} s", f"{loss:.4f}"])
    return print_table([options.job, "Step", "Start", "Last loss"], lines)


if __name__ == "__main__":
    main()
