"""Small mixtures of experts: transformers' own, and one whose routing a test decides."""

import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

from tests.pretrained.hub import SIZES

EXPERTS, WIDTH = 4, 12
SHARDED = {"stages": 1, "replicas": 2, "expert_parallel": 2, "microbatches": 2}
BALANCED = {"output_router_logits": True, "router_aux_loss_coef": 0.5}


def config(kind="mixtral", **changes):
    sizes = SIZES | {
        "num_hidden_layers": 2,
        "num_key_value_heads": 2,
        "num_experts_per_tok": 2,
        "pad_token_id": None,
    }
    experts = (
        {"num_experts": EXPERTS, "moe_intermediate_size": 16}
        if kind == "qwen2_moe"
        else {"num_local_experts": EXPERTS}
    )
    return hf.AutoConfig.for_model(kind, **sizes | experts | changes, initializer_range=0.1, use_cache=False)


class Causal(nn.Module):
    def __init__(self, kind="mixtral", masks=True, **changes):
        super().__init__()
        self.model, self.masks = hf.AutoModelForCausalLM.from_config(config(kind, **changes)), masks

    def forward(self, input_ids, attention_mask, labels):
        return self.model(
            input_ids=input_ids, attention_mask=attention_mask if self.masks else None, labels=labels
        ).loss


def grouped(x, weight, ends):
    """transformers defines the operator when it is imported."""
    import transformers.integrations.moe  # noqa: F401

    return torch.ops.transformers.grouped_mm_fallback(x, weight, ends)


class Routed(nn.Module):
    """The layer of docs/experts.md. `sway` is added to the scores, and `inside` sees sorted rows."""

    def __init__(self, sway=0.0, inside=F.gelu, scale=None, shift=0):
        super().__init__()
        self.first, self.router, self.head = (
            nn.Linear(12, WIDTH),
            nn.Linear(WIDTH, EXPERTS),
            nn.Linear(WIDTH, 10),
        )
        self.up = nn.Parameter(0.3 * torch.randn(EXPERTS, WIDTH, 20))
        self.down = nn.Parameter(0.3 * torch.randn(EXPERTS, 20, WIDTH))
        self.register_buffer("sway", torch.zeros(EXPERTS) + torch.tensor(sway))
        self.inside, self.scale, self.shift = inside, scale, shift

    def forward(self, x):
        x = self.first(x)
        scores = self.router(x)
        chosen = (scores + self.sway).topk(2).indices
        weights = scores.softmax(1).gather(1, chosen)
        chosen = chosen + self.shift if self.shift else chosen
        order = chosen.flatten().argsort()
        ends = chosen.flatten().float().histc(EXPERTS, 0, EXPERTS - 1).cumsum(0, dtype=torch.int32)
        up = self.up * self.scale if self.scale else self.up
        y = grouped(self.inside(grouped(x[order // 2], up, ends)), self.down, ends)
        return self.head(x.index_add(0, order // 2, y * weights.flatten()[order, None]))
