"""Measures planning, compiling and training models of billions of weights from hollow files."""

import json
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks.measuring import call_baton, idle_run, time_training
from benchmarks.report import mebibytes, print_table, run_parts
from examples.hollow import export_hollow

# Llama 3's shapes: the width, the MLP's width, the layers and the heads.
SHAPES = {"1.2B": (2048, 8192, 16, 32), "8B": (4096, 14336, 32, 32), "70B": (8192, 28672, 80, 64)}
VOCABULARY, ARRAYS = 128256, ("input_ids", "attention_mask", "labels")


def llama(name: str) -> Any:
    """On the meta device."""
    width, inner, layers, heads = SHAPES[name]
    config = LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=8,
        vocab_size=VOCABULARY,
        max_position_embeddings=4096,
        tie_word_embeddings=name == "1.2B",
        use_cache=False,
    )
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def plans(folder: Path) -> None:
    length, rows = 4096, []
    for name, devices in (("8B", 8), ("70B", 64)):
        export_hollow(llama(name), folder / "hollow.pt2", length)
        inputs = [word for array in ARRAYS for word in ("--input", f"{array}=i64[n,{length}]")]
        cluster = [
            "--device",
            "cuda",
            "--device-description",
            "h100",
            "--devices",
            devices,
            "--memory",
            "72GiB",
        ]
        call = call_baton(
            "plan",
            folder / "hollow.pt2",
            *inputs,
            *cluster,
            "--precision",
            "bf16",
            "--batch-size",
            4 * devices,
            "--json",
        )
        plan = json.loads(call.output)["plans"][-1]
        mesh = f"{plan['stages']} x {plan['replicas'][0]} x {plan['tensor_parallel']}"
        rows.append(
            [
                f"{name} on {devices} H100s",
                f"{call.seconds:.0f} s",
                mebibytes([call.peak_bytes]),
                f"{mesh}, --shard {plan['shard']}",
                f"{plan['tokens_per_second'] / devices:,.0f}",
                f"{plan['peak_share']:.0%}",
            ]
        )
    print_table(
        [
            f"Rows of {length} tokens",
            "Planning",
            "Its memory",
            "Stages x replicas x parts",
            "Expected tokens a second on each",
            "Of the peak",
        ],
        rows,
    )


def write_base(folder: Path) -> None:
    model = llama("1.2B").to_empty(device="cpu")
    model.tie_weights()
    for weight in model.parameters():
        weight.detach().normal_(1 if weight.dim() == 1 else 0, 0.02)
    model.save_pretrained(folder, max_shard_size="1GB")


def adapters(folder: Path) -> None:
    length, batch_size = 64, 4
    write_base(folder / "base")
    model = get_peft_model(
        llama("1.2B"), LoraConfig(task_type="CAUSAL_LM", r=8, target_modules=["q_proj", "v_proj"])
    )
    export_hollow(model, folder / "hollow.pt2", length, ("input_ids", "labels"))
    start = {
        name: 0.01 * torch.randn(weight.shape) * ("lora_A" in name)
        for name, weight in model.named_parameters()
        if weight.requires_grad
    }
    save_file(start, folder / "adapters.safetensors")
    save_file({"input_ids": torch.randint(VOCABULARY, (64, length))}, folder / "data.safetensors")

    data = ["--data", folder / "data.safetensors", "--bind", "labels=input_ids"]
    artifact = folder / "model.baton"
    compiling = call_baton(
        "compile", folder / "hollow.pt2", *data, "--batch-size", batch_size, "--stages", 4, "-o", artifact
    )
    print(f"\nThe 1.2B model compiles in {compiling.seconds:.1f} s and {mebibytes([compiling.peak_bytes])}.")
    plan = json.loads(call_baton("inspect", artifact, "--json").output)
    weights = [
        "--init-from",
        folder / "base",
        "--init-from",
        folder / "adapters.safetensors",
        "--only-trained",
    ]
    training = time_training(artifact, [*data, *weights, "--optimizer", "adamw"], seconds=0)
    rows = [
        [
            str(index),
            *(mebibytes([figure]) for figure in (rank["peak_bytes"], process, private)),
            f"{private / rank['peak_bytes'] - 1:+.0%}",
            f"{private / process - 1:+.0%}",
            mebibytes([peak]),
        ]
        for index, (rank, process, private, peak) in enumerate(
            zip(
                plan["ranks"], plan["process_bytes"], training.private_bytes, training.peak_bytes, strict=True
            )
        )
    ]
    planned = ["Planned tensors", "Planned process"]
    measured = ["Private memory", "Over the tensors", "Over the process", "Peak, with mapped files"]
    print_table(["Rank", *planned, *measured], rows)
    idle = idle_run(folder / "idle").private_bytes[:1]
    print(f"\nA rank with no tensors to speak of has {mebibytes(idle)} of private memory.")


if __name__ == "__main__":
    run_parts("pretrained", __doc__, [plans, adapters])
