"""Measures compiling and training a model of a billion weights from a hollow file."""

import json
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file

from benchmarks.large_models import large_model
from benchmarks.measuring import call_baton, idle_run, time_training
from benchmarks.report import mebibytes, print_table, run_parts
from examples.hollow import export_hollow

MODEL = "Llama 3.2 1B"


def write_base(folder: Path) -> None:
    model = large_model(MODEL).to_empty(device="cpu")
    model.tie_weights()
    for weight in model.parameters():
        weight.detach().normal_(1 if weight.dim() == 1 else 0, 0.02)
    model.save_pretrained(folder, max_shard_size="1GB")


def adapters(folder: Path) -> None:
    length, batch_size = 64, 4
    write_base(folder / "base")
    model = get_peft_model(
        large_model(MODEL), LoraConfig(task_type="CAUSAL_LM", r=8, target_modules=["q_proj", "v_proj"])
    )
    export_hollow(model, folder / "hollow.pt2", length, ("input_ids", "labels"))
    start = {
        name: 0.01 * torch.randn(weight.shape) * ("lora_A" in name)
        for name, weight in model.named_parameters()
        if weight.requires_grad
    }
    save_file(start, folder / "adapters.safetensors")
    save_file(
        {"input_ids": torch.randint(model.config.vocab_size, (64, length))}, folder / "data.safetensors"
    )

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
            *(mebibytes([figure]) for figure in (stage["peak_bytes"], process, private)),
            f"{private / stage['peak_bytes'] - 1:+.0%}",
            f"{private / process - 1:+.0%}",
            mebibytes([peak]),
        ]
        for index, (stage, process, private, peak) in enumerate(
            zip(
                plan["stages"],
                plan["process_bytes"],
                training.private_bytes,
                training.peak_bytes,
                strict=True,
            )
        )
    ]
    planned = ["Planned tensors", "Planned process"]
    measured = ["Private memory", "Over the tensors", "Over the process", "Peak, with mapped files"]
    print_table(["Rank", *planned, *measured], rows)
    idle = idle_run(folder / "idle").private_bytes[:1]
    print(f"\nA rank with no tensors to speak of has {mebibytes(idle)} of private memory.")


if __name__ == "__main__":
    run_parts("pretrained", __doc__, [adapters])
