"""The keywords that stand for flags. `tools/dev docs` generates this file."""

from collections.abc import Sequence
from os import PathLike
from typing import Literal, TypedDict

PathName = str | PathLike[str]


class CommonFlags(TypedDict, total=False):
    allow_rounding: bool | None
    batch_norm: Literal["whole", "microbatch"] | None
    batch_size: int | None
    chunks: int | None
    class_axis: Literal["1", "last"] | None
    context_parallel: int | None
    costs: PathName | None
    cpu: Literal["avx2", "avx512"] | None
    device: Literal["cpu", "cuda"] | None
    device_description: PathName | None
    devices: int | None
    devices_per_node: int | None
    exact_dropout: bool | None
    expert_parallel: int | None
    fixed_length: bool | None
    fused_dropout: bool | None
    gpu_kernels: bool | None
    ignore_index: int | None
    init_from: PathName | Sequence[PathName] | None
    keep_positions: bool | None
    label_smoothing: float | None
    loss_output: str | int | None
    max_length: int | None
    memory: str | None
    microbatches: int | None
    no_codegen: bool | None
    no_gpu_kernels: bool | None
    no_masters: bool | None
    pad: str | Sequence[str] | None
    pad_token: int | None
    precision: Literal["fp32", "bf16", "fp16"] | None
    presence_mask: str | Sequence[str] | None
    quantize: Literal["nf4", "int8"] | None
    recompute: Literal["none", "full", "auto"] | None
    replicas: int | Sequence[int] | str | None
    schedule: Literal["gpipe", "1f1b", "interleaved", "zb-h1", "zb-h2", "zb-v", "dualpipe-v", "auto"] | None
    sequence_chunks: int | None
    shard: Literal["none", "optimizer", "gradients", "full"] | None
    split_at: str | Sequence[str] | None
    stages: int | None
    tensor_parallel: int | None
    truncate: bool | None


class TrainFlags(CommonFlags, total=False):
    betas: float | Sequence[float] | str | None
    bind: str | Sequence[str] | None
    classes_as_text: bool | None
    classes_by_value: bool | None
    clip_norm: float | None
    config: PathName | None
    cuda_graphs: bool | None
    decay_every: int | None
    decay_factor: float | None
    drop_last: bool | None
    emulate_gpu: bool | None
    encoding: str | None
    epochs: int | None
    eps: float | None
    eval: bool | None
    feature_column: str | Sequence[str] | None
    forward_only: bool | None
    freeze: str | Sequence[str] | None
    grey: bool | None
    group: str | Sequence[str] | None
    ignore_column: str | Sequence[str] | None
    keep: int | None
    label_column: str | Sequence[str] | None
    log_every: int | None
    lr: float | None
    lr_schedule: str | None
    max_restarts: int | None
    momentum: float | None
    no_decay: str | Sequence[str] | None
    no_shuffle: bool | None
    node_rank: int | None
    nodes: int | None
    normalize: float | Sequence[float] | str | None
    only_trained: bool | None
    out: PathName | None
    output: PathName | None
    overwrite: bool | None
    patience: int | None
    predictions: PathName | None
    quiet: bool | None
    random_crop: int | None
    random_flip: bool | None
    random_resized_crop: float | None
    rendezvous: str | None
    resize: int | Sequence[int] | str | None
    resume: bool | None
    save_every: int | None
    save_minutes: float | None
    seed: int | None
    seq_len: int | None
    steps: int | None
    threads: int | None
    timeout: float | None
    token_type: str | None
    trace: PathName | None
    transport: str | None
    val_every: int | None
    val_split: float | None
    warmup: int | None
    weight_decay: float | None


class CompileFlags(CommonFlags, total=False):
    bind: str | Sequence[str] | None
    classes_as_text: bool | None
    classes_by_value: bool | None
    config: PathName | None
    encoding: str | None
    feature_column: str | Sequence[str] | None
    forward_only: bool | None
    freeze: str | Sequence[str] | None
    grey: bool | None
    ignore_column: str | Sequence[str] | None
    input: str | Sequence[str] | None
    label_column: str | Sequence[str] | None
    momentum: float | None
    normalize: float | Sequence[float] | str | None
    random_crop: int | None
    random_flip: bool | None
    random_resized_crop: float | None
    resize: int | Sequence[int] | str | None
    seq_len: int | None
    token_type: str | None
    val_data: PathName | None


class PlanFlags(CommonFlags, total=False):
    bind: str | Sequence[str] | None
    classes_as_text: bool | None
    classes_by_value: bool | None
    config: PathName | None
    encoding: str | None
    feature_column: str | Sequence[str] | None
    forward_only: bool | None
    freeze: str | Sequence[str] | None
    grey: bool | None
    ignore_column: str | Sequence[str] | None
    input: str | Sequence[str] | None
    label_column: str | Sequence[str] | None
    momentum: float | None
    normalize: float | Sequence[float] | str | None
    optimizer: Literal["sgd", "adam", "adamw", "muon", "adafactor"] | None
    random_crop: int | None
    random_flip: bool | None
    random_resized_crop: float | None
    resize: int | Sequence[int] | str | None
    seq_len: int | None
    token_type: str | None
    val_data: PathName | None


class CheckFlags(CommonFlags, total=False):
    bind: str | Sequence[str] | None
    classes_as_text: bool | None
    classes_by_value: bool | None
    config: PathName | None
    encoding: str | None
    feature_column: str | Sequence[str] | None
    forward_only: bool | None
    freeze: str | Sequence[str] | None
    grey: bool | None
    ignore_column: str | Sequence[str] | None
    input: str | Sequence[str] | None
    label_column: str | Sequence[str] | None
    momentum: float | None
    normalize: float | Sequence[float] | str | None
    optimizer: Literal["sgd", "adam", "adamw", "muon", "adafactor"] | None
    random_crop: int | None
    random_flip: bool | None
    random_resized_crop: float | None
    resize: int | Sequence[int] | str | None
    seed: int | None
    seq_len: int | None
    token_type: str | None
    val_data: PathName | None


class EvalFlags(CommonFlags, total=False):
    bind: str | Sequence[str] | None
    classes_as_text: bool | None
    classes_by_value: bool | None
    config: PathName | None
    cuda_graphs: bool | None
    emulate_gpu: bool | None
    encoding: str | None
    feature_column: str | Sequence[str] | None
    forward_only: bool | None
    freeze: str | Sequence[str] | None
    grey: bool | None
    ignore_column: str | Sequence[str] | None
    label_column: str | Sequence[str] | None
    node_rank: int | None
    nodes: int | None
    normalize: float | Sequence[float] | str | None
    predictions: PathName | None
    random_crop: int | None
    random_flip: bool | None
    random_resized_crop: float | None
    rendezvous: str | None
    resize: int | Sequence[int] | str | None
    seq_len: int | None
    threads: int | None
    timeout: float | None
    token_type: str | None
    transport: str | None
    weights: PathName | None


class EngineFlags(CommonFlags, total=False):
    clip_norm: float | None
    cuda_graphs: bool | None
    emulate_gpu: bool | None
    node_rank: int | None
    nodes: int | None
    only_trained: bool | None
    quiet: bool | None
    rendezvous: str | None
    seed: int | None
    threads: int | None
    timeout: float | None
    transport: str | None
