"""The parts of the GPU benchmark. Each fits into one short visit to a GPU."""

from dataclasses import dataclass

TELLING = (
    *("one-gpu", "llama-bf16", "gpt2-bf16", "gpt2-fp16", "llama-shard-full", "masters", "dropout"),
    *(
        "fused-dropout",
        "loss-in-blocks",
        "kept-scores",
        "windows-and-labelled-padding",
        "lengths-bf16",
        "experts-bf16",
    ),
    *("tensor-parallel-bf16", "batch-norm-whole", "validation-and-checkpoints", "replicas-bf16"),
)
SANITIZED = ("one-gpu", "head-in-blocks", "sanitized-*")


@dataclass(frozen=True)
class Part:
    workloads: tuple[str, ...] = ()
    ranks: int = 1
    # Patterns of gpu-test's cases, and of those among them to leave out.
    cases: tuple[str, ...] = ()
    other_cases: tuple[str, ...] = ()
    sanitizes: bool = False


# In the order of their worth.
PARTS = {
    "one-rank": Part(workloads=("gpt2-124m", "llama-1b")),
    "parity": Part(cases=TELLING),
    "lora": Part(workloads=("lora-8b",)),
    "sanitizer": Part(cases=SANITIZED, sanitizes=True),
    "pipelines": Part(workloads=("gpt2-124m", "llama-1b"), ranks=2),
    "more-parity": Part(cases=("*",), other_cases=(*TELLING, *SANITIZED, "zoo-*")),
    "zoo": Part(cases=("zoo-*",)),
}
