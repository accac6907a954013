"""Small models with losses of their own, and batches for them."""

import torch
import transformers
from torch import nn

PIPELINE = {"stages": 2, "microbatches": 3}
GRID = {"stages": 2, "replicas": 2, "microbatches": 2, "shard": "full"}
PAD = 7


class Net(nn.Module):
    """`function` takes the model and a batch's entries, and gives the loss."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        self.first = nn.Sequential(nn.Linear(12, 24), nn.Tanh(), nn.Linear(24, 16))
        self.second = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 10))
        for name, part in parts.items():
            is_buffer = isinstance(part, torch.Tensor) and not isinstance(part, nn.Parameter)
            self.register_buffer(name, part) if is_buffer else setattr(self, name, part)

    def both(self, x):
        return self.second(self.first(x))

    def forward(self, **batch):
        return self.function(self, **batch)


def labelled(*sizes):
    return [{"x": torch.randn(size, 12), "y": torch.randint(10, (size,))} for size in sizes or (10, 10, 7)]


def decoder(kind="Llama", **changes):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 96}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    config = getattr(transformers, f"{kind}Config")(
        **sizes | heads | {"pad_token_id": PAD, "initializer_range": 0.1, "use_cache": False} | changes
    )
    return transformers.AutoModelForCausalLM.from_config(config)


def answers(prompts, longest):
    """Each prompt, padded on the right after an answer of its own."""
    rows = [
        torch.cat([prompt, torch.randint(8, 96, (int(torch.randint(2, longest, ())),))]) for prompt in prompts
    ]
    tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)
    starts = torch.tensor([[len(prompt)] for prompt in prompts])
    ignored = (tokens == PAD) | (torch.arange(tokens.size(1)) < starts)
    return {
        "input_ids": tokens,
        "attention_mask": (tokens != PAD).long(),
        "labels": tokens.masked_fill(ignored, -100),
    }


def prompt(length):
    return torch.randint(8, 96, (length,))
