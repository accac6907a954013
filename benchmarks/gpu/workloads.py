"""What the GPU benchmark trains: under bf16 autocast with AdamW and the model's own dropout, for all."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

STORED_BATCHES = 8
PIPELINE_MICROBATCHES = 8


class Adapted(nn.Module):
    """A linear layer with LoRA's adapters, which are float32 as peft's are."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Any:
        return self.base(x) + 2 * self.up(self.down(x))


@dataclass(frozen=True)
class Workload:
    settings: dict[str, Any]
    length: int
    # Rows a step on one rank, and in a pipeline, if it has one.
    rows: int
    pipeline_rows: int = 0
    # The layers of the pipelining peer's first stage. The second also has the head.
    first_stage: int = 0
    # With a rank, the base is frozen in bf16, and each row is packed with several sequences.
    lora: int = 0
    learning_rate: float = 1e-4
    # What others have published for an H100: who, and their tokens a second.
    published: tuple[str, float] | None = None

    @property
    def arrays(self) -> tuple[str, ...]:
        return ("input_ids", "labels", "position_ids") if self.lora else ("input_ids", "labels")

    def model(self, device: torch.device | str) -> Any:
        torch.manual_seed(0)
        with torch.device(device):
            config = AutoConfig.for_model(**self.settings, use_cache=False)
            model = AutoModelForCausalLM.from_config(
                config, dtype=torch.bfloat16 if self.lora else torch.float32
            )
            if self.lora:
                model.requires_grad_(False)
                for name, module in list(model.base_model.named_modules()):
                    if isinstance(module, nn.Linear):
                        model.base_model.set_submodule(name, Adapted(module, self.lora))
        # GPT-2 has none, and the warning about that would break the graph of torch.compile.
        model.loss_type = "ForCausalLM"
        return model.train()

    def data(self, rows: int) -> dict[str, Tensor]:
        """A few tokens are common, so that the loss falls, and a wrong update shows in it."""
        generator = torch.Generator().manual_seed(0)
        shape = (STORED_BATCHES * rows, self.length)
        tokens = (self.settings["vocab_size"] ** torch.rand(shape, generator=generator)).long() - 1
        places = torch.arange(self.length).expand(shape)
        starts = (places * (torch.rand(shape, generator=generator) < 4 / self.length)).cummax(1).values
        arrays = {"input_ids": tokens, "labels": tokens.clone(), "position_ids": places - starts}
        return {name: arrays[name] for name in self.arrays}

    def operations_a_token(self) -> float:
        """6N + 12Lhs, as Megatron-LM and torchtitan count. A frozen weight takes 4."""
        model = self.model("meta")
        sizes = model.config
        weights = sum((6 if weight.requires_grad else 4) * weight.numel() for weight in model.parameters())
        return float(weights + 12 * sizes.num_hidden_layers * sizes.hidden_size * self.length)

    def in_miniature(self) -> "Workload":
        """For a CPU in the GPU's place."""
        sizes = {"vocab_size": 1001, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        return replace(
            self,
            settings=self.settings | sizes | heads,
            length=32,
            first_stage=1,
            learning_rate=1e-3,
            published=None,
        )


GPT2 = {"model_type": "gpt2", "vocab_size": 50257}
LLAMA = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
LARGE = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "tie_word_embeddings": False,
}
WORKLOADS = {
    "gpt2-124m": Workload(GPT2, length=1024, rows=16, pipeline_rows=64, first_stage=9),
    "llama-1b": Workload(LLAMA, length=2048, rows=4, pipeline_rows=8, first_stage=10),
    "lora-8b": Workload(LLAMA | LARGE, length=4096, rows=1, lora=8, published=("NeMo AutoModel", 12473)),
}


def workloads_for(device: str) -> dict[str, Workload]:
    return {name: each if device == "cuda" else each.in_miniature() for name, each in WORKLOADS.items()}
