"""Times QLoRA beside peft with bitsandbytes, trains a large quantized model here, and plans two for GPUs.

Memory is the most that a contender's processes hold together, as their proportional set sizes.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import peft
import psutil
import torch
import transformers as hf
from safetensors.torch import save_file

import baton
from benchmarks.measuring import caching_allocator, keep_to_cores, median_step, proportional_bytes
from benchmarks.peers import CORES
from benchmarks.report import print_machine, print_table

SMALL, RANK, RATE, VOCABULARY = "HuggingFaceTB/SmolLM2-135M-Instruct", 16, 1e-4, 128256
SHAPES = {"8B": (4096, 14336, 32, 32), "70B": (8192, 28672, 80, 64)}
CONTENDERS = {
    "qlora": ("Baton, NF4", "Baton, bf16", "peft, NF4 in float32", "peft, NF4 in bf16"),
    "large": ("Baton, 8B in NF4",),
}


def batches_of(steps: int, samples: int, length: int, vocabulary: int) -> list[dict[str, torch.Tensor]]:
    """No token is padding, and all are labelled, so that neither side can skip any."""
    return [
        dict.fromkeys(("input_ids", "labels"), each)
        for each in torch.randint(vocabulary, (steps, samples, length))
    ]


def adapted(model: Any) -> Any:
    model = peft.get_peft_model(model, peft.LoraConfig(r=RANK, target_modules="all-linear"))
    torch.manual_seed(0)
    for name, weight in list(model.named_parameters()):
        if weight.requires_grad:
            values = torch.randn(weight.shape) * (0.02 if "lora_A" in name else 0)
            model.get_submodule(name.removesuffix(".weight")).weight = torch.nn.Parameter(values)
    return model.train()


def llama(size: str, length: int = 8192) -> Any:
    keys = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    settings: dict[str, Any] = dict(zip(keys, SHAPES[size], strict=True))
    config = hf.LlamaConfig(
        **settings, num_key_value_heads=8, vocab_size=VOCABULARY, max_position_embeddings=length
    )
    with torch.device("meta"):
        return hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()


def write_random_nf4(model: Any, folder: Path) -> None:
    """A file for each weight, so that this process never holds the model."""
    from bitsandbytes.functional import QuantState, get_4bit_type

    shards: dict[str, str] = {}
    for name, weight in model.named_parameters():
        if "_proj" in name:
            scales = torch.full((weight.numel() // 64,), 0.03)
            state = QuantState(scales, weight.shape, get_4bit_type("nf4", "cpu"), 64, "nf4", weight.dtype)
            tensors = {f"{name}.{key}": each for key, each in state.as_dict(packed=True).items()}
            tensors[name] = torch.empty(weight.numel() // 16, dtype=torch.long).random_().view(torch.uint8)
        else:
            values = torch.empty_like(weight, device="cpu")
            tensors = {name: values.normal_(0, 0.02) if weight.ndim == 2 else values.fill_(1)}
        save_file(tensors, folder / f"{name}.safetensors")
        shards |= dict.fromkeys(tensors, f"{name}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


def train(job: str, contender: str, steps: int) -> list[float]:
    """Returns the seconds to the end of each step, and then the last loss."""
    start, ends = time.perf_counter(), list[float]()
    flags: dict[str, Any] = {"optimizer": "adamw", "lr": RATE, "quiet": True, "only_trained": True}
    flags["on_step"] = lambda _: ends.append(time.perf_counter() - start)
    if job == "large":
        data = batches_of(steps, 2, 64, VOCABULARY)
        run = baton.train(adapted(llama("8B")), data, init_from=["."], stages=2, **flags)
        return [*ends, run.losses[-1]]
    data = batches_of(steps, 8, 128, 49152)
    if contender.startswith("Baton"):
        model = adapted(hf.AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.bfloat16))
        flags |= {"quantize": "nf4" if "NF4" in contender else None, "devices": CORES}
        run = baton.train(model, data, check_export=False, **flags)
        return [*ends, run.losses[-1]]
    dtype = torch.bfloat16 if "bf16" in contender else torch.float32
    settings = hf.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )
    model = adapted(
        hf.AutoModelForCausalLM.from_pretrained(
            SMALL, dtype=dtype, quantization_config=settings, device_map="cpu"
        )
    )
    optimizer = torch.optim.AdamW(
        [each for each in model.parameters() if each.requires_grad], RATE, fused=True
    )
    for batch in data:
        optimizer.zero_grad()
        (loss := model(**batch, use_cache=False).loss).backward()
        optimizer.step()
        ends.append(time.perf_counter() - start)
    return [*ends, loss.item()]


def measure(job: str, contender: str, steps: int) -> list[str]:
    command = [sys.executable, "-m", __spec__.name, job, f"--steps={steps}", "--as", contender]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        if job == "large":
            write_random_nf4(llama("8B"), Path(folder))
        with nullcontext() if contender.startswith("Baton") else caching_allocator():
            process, peak = psutil.Popen(command, cwd=folder, stdout=output), 0
        while process.poll() is None:
            peak = max(peak, proportional_bytes(process))
            time.sleep(1)
        output.seek(0)
        *ends, loss = json.loads(output.readlines()[-1])
    step = median_step(ends)
    return [contender, f"{step:.2f} s", f"{ends[0] - step:.0f} s", f"{peak / 2**30:.1f} GiB", f"{loss:.4f}"]


def print_plans() -> None:
    gpus: dict[str, Any] = {"device": "cuda", "optimizer": "adamw", "batch_size": 1}
    for title, model, length, flags in (
        (
            "QLoRA of a 70B Llama",
            adapted(llama("70B")),
            2048,
            {"quantize": "nf4", "devices": 2, "memory": "23GiB"},
        ),
        (
            "All of an 8B Llama",
            llama("8B", 1 << 19),
            1 << 19,
            {"device_description": "h100", "devices": 8, "memory": "78GiB"},
        ),
    ):
        start, inputs = time.perf_counter(), [f"{name}=i64[n,{length}]" for name in ("input_ids", "labels")]
        plan = baton.plan(model, None, input=inputs, **gpus | flags)
        print(f"{title} on {length} tokens, simulated in {time.perf_counter() - start:.0f} s\n{plan.text}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev benchmark fitting", description=__doc__)
    parser.add_argument("job", choices=[*CONTENDERS, "plans"])
    parser.add_argument("--steps", type=int, default=4, help="at least 2; 4 by default")
    parser.add_argument("--as", dest="contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    keep_to_cores(CORES)
    torch.set_num_threads(CORES)
    torch.manual_seed(0)
    if options.contender:
        return print(json.dumps(train(options.job, options.contender, options.steps)))
    if options.job == "plans":
        return print_plans()
    print_machine()
    lines = [measure(options.job, name, options.steps) for name in CONTENDERS[options.job]]
    return print_table([options.job, "Step", "Start", "Memory", "Last loss"], lines)


if __name__ == "__main__":
    main()
