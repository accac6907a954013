"""Answers a keyword of PyTorch or transformers with Baton's way to say it."""

from collections.abc import Iterable

from baton.error import Error

REMEDIES = {
    ("gradient_accumulation_steps", "accumulate_grad_batches"): (
        "make the batch as large as one update needs, and Baton cuts it; microbatches= says into how many"
    ),
    (
        "per_device_train_batch_size",
        "train_batch_size",
    ): "pass batch_size=, which counts the samples of all ranks",
    ("learning_rate",): "pass lr=",
    ("num_train_epochs", "num_epochs", "max_epochs"): "pass epochs=",
    ("max_steps",): "pass steps=",
    ("max_grad_norm", "max_norm", "gradient_clip_val"): "pass clip_norm=",
    ("warmup_steps", "num_warmup_steps", "warmup_ratio"): "pass warmup=, in steps",
    ("lr_scheduler_type", "lr_scheduler"): "pass lr_schedule=, or an object as scheduler=",
    ("optim",): "pass optimizer=",
    ("adam_beta1", "adam_beta2"): "pass betas=(0.9, 0.999)",
    ("adam_epsilon",): "pass eps=",
    ("bf16", "fp16", "mixed_precision", "amp"): "pass precision='bf16' or 'fp16'",
    ("gradient_checkpointing", "activation_checkpointing"): "pass recompute='full', or a budget as memory=",
    ("output_dir",): "pass out=",
    ("save_steps",): "pass save_every=",
    ("save_total_limit",): "pass keep=",
    ("resume_from_checkpoint",): "pass resume=True, with the same out=",
    ("eval_dataset",): "pass val_data=",
    ("eval_steps",): "pass val_every=",
    ("logging_steps",): "pass log_every=",
    ("label_smoothing_factor",): "pass label_smoothing=",
    ("max_seq_length",): "pass max_length=",
    ("shuffle",): "Baton shuffles unless it gets no_shuffle=True",
    ("world_size", "num_processes", "nproc_per_node"): "pass devices=",
    ("fsdp", "deepspeed", "zero_stage"): "pass replicas= and shard='optimizer', 'gradients' or 'full'",
    ("pipeline_parallel_size", "pp_size"): "pass stages=",
    ("tensor_parallel_size", "tp_size"): "pass tensor_parallel=",
    ("data_parallel_size", "dp_size"): "pass replicas=",
    ("n_microbatches", "num_microbatches"): "pass microbatches=",
}


def refuse_foreign(keywords: Iterable[str]) -> None:
    for keyword in keywords:
        for names, remedy in REMEDIES.items():
            if keyword in names:
                raise Error(f"Baton has no keyword {keyword}", remedy)
