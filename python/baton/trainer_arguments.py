"""Turns transformers' TrainingArguments into Baton's flags, and refuses those that it would ignore."""

import copy
import dataclasses
from typing import Any

import torch

from baton.error import Error
from baton.keywords import EngineFlags

SHARD = "pass parallel={'replicas': N, 'shard': 'full'}"
LEAVE_OUT = "leave it out: Baton compiles the model, and generates its own kernels"
# Each of these must have its default.
REMEDIES = {
    "fsdp": SHARD,
    "deepspeed": SHARD,
    "parallelism_config": "give the layout as parallel=",
    "torch_compile": LEAVE_OUT,
    "use_liger_kernel": LEAVE_OUT,
    "tf32": "leave it out, and use bf16=True",
    "bf16_full_eval": "leave it out: with bf16=True, evaluation has that precision too",
    "fp16_full_eval": "leave it out: with fp16=True, evaluation has that precision too",
    "gradient_checkpointing_kwargs": "leave it out: Baton plans what to recompute",
    "neftune_noise_alpha": "add the noise in the model's forward",
    "auto_find_batch_size": "pass parallel={'memory': ...}, and Baton chooses the micro-batches",
    "torch_empty_cache_steps": "leave it out: the ranks have allocators of their own",
    "full_determinism": "leave it out: docs/reliability.md says what is repeatable",
    "debug": "leave it out: Baton names the stage in which a number is not finite",
    **dict.fromkeys(
        (
            "ddp_backend",
            "ddp_broadcast_buffers",
            "ddp_bucket_cap_mb",
            "ddp_find_unused_parameters",
            "ddp_static_graph",
        ),
        "leave it out, and pass parallel={'replicas': N}",
    ),
}
# A norm that clips nothing, so that the ranks still compute it for the log.
NO_CLIPPING = 1e30


def flags_for(args: Any, parallel: EngineFlags) -> EngineFlags:
    for field in dataclasses.fields(args):
        value = getattr(args, field.name)
        if field.name in REMEDIES and (
            value or (value is False and field.default is None and field.name != "fsdp")
        ):
            raise Error(f"baton.Trainer would ignore {field.name}={value!r:.100}", REMEDIES[field.name])
    if args.world_size > 1:
        raise Error(
            f"a launcher has started {args.world_size} copies of the script, and baton.Trainer takes one",
            "start it with plain python, since it starts the ranks of parallel= itself",
        )
    flags: EngineFlags = {
        "clip_norm": args.max_grad_norm if args.max_grad_norm > 0 else NO_CLIPPING,
        "seed": args.seed,
    }
    if "clip_norm" in parallel:
        raise Error("clip_norm and max_grad_norm both say how to clip", "set max_grad_norm alone")
    if args.bf16 or args.fp16:
        flags["precision"] = "bf16" if args.bf16 else "fp16"
    if args.gradient_checkpointing:
        flags["recompute"] = "full"
    if args.device.type == "cuda":
        flags["device"] = "cuda"
    return flags | parallel


def on_the_cpu(args: Any) -> Any:
    """A copy for the script's own process, without what the ranks do."""
    args = copy.copy(args)
    args.bf16 = args.fp16 = args.gradient_checkpointing = args.dataloader_pin_memory = False
    args.mixed_precision = "no"
    if args.device != torch.device("cpu"):
        args.use_cpu = True
        del vars(args)["_setup_devices"]
    return args
