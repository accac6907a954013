"""Small models, and data for them."""

from itertools import pairwise

import torch
from torch import nn


def labelled(*shape, label="target"):
    return lambda rows: {"x": torch.randn(rows, *shape), label: torch.randint(10, (rows,))}


VECTORS, PAIRS, IMAGES = labelled(12), labelled(12, label="y"), labelled(1, 28, 28)


def padded_tokens(rows):
    """Rows of different lengths, so micro-batches hold different numbers of counted tokens."""
    x = torch.randint(100, (rows, 16))
    mask = (torch.arange(16) < torch.randint(3, 17, (rows, 1))).long()
    return {"x": x, "mask": mask, "y": x.masked_fill(mask == 0, -100)}


class Mlp(nn.Module):
    def __init__(self, widths=(12, 24, 32, 24, 16, 10), between=nn.Tanh):
        super().__init__()
        layers = [module for a, b in pairwise(widths) for module in (nn.Linear(a, b), between())]
        self.layers = nn.Sequential(*layers[:-1])

    def forward(self, x):
        return self.layers(x.flatten(1))


def normalised():
    return Mlp((12, 16, 16, 16, 10), lambda: nn.Sequential(nn.BatchNorm1d(16), nn.Tanh()))


def dropping():
    return Mlp(between=lambda: nn.Sequential(nn.Tanh(), nn.Dropout(0.3)))


class EncoderDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 4, 3, padding="same"),
            nn.MaxPool2d(2),
            nn.Conv2d(4, 8, 3, padding="same"),
            nn.MaxPool2d(2),
        )
        self.decoder = nn.Sequential(nn.Flatten(), nn.Linear(392, 64), nn.ReLU(), nn.Linear(64, 10))

    def forward(self, x):
        return self.decoder(self.encoder(x))


class Wrapper(nn.Module):
    """Returns whatever `finish` makes of the logits and the labels."""

    def __init__(self, finish):
        super().__init__()
        self.model, self.finish = Mlp(), finish

    def forward(self, x, y):
        return self.finish(self.model(x), y)


class Wired(nn.Module):
    """Four layers `a` to `d` and a head, connected by `wiring`."""

    def __init__(self, wiring, frozen=""):
        super().__init__()
        self.a, self.b, self.c, self.d = (nn.Linear(12, 12) for _ in range(4))
        self.head, self.wiring = nn.Linear(12, 10), wiring
        for name in frozen:
            getattr(self, name).requires_grad_(False)

    def forward(self, x):
        return self.head(self.wiring(self, x))


def chain(m, x):
    return m.d(m.c(m.b(m.a(x).tanh()).tanh()).tanh())


def skip(m, x):
    early = m.a(x).tanh()
    return m.d(m.c(m.b(early).tanh()).tanh()) + early * x


class Looping(nn.Module):
    """A loop and a branch that constants decide, and optionally one branch that the data decides."""

    def __init__(self, on_data=False):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(12, 12) for _ in range(3))
        self.head, self.on_data = nn.Linear(12, 10), on_data

    def forward(self, x):
        for block in self.blocks:
            for _ in range(2):
                x = x + block(x).tanh() if x.dim() == 2 else x
        if self.on_data and bool(x.sum() > 0):
            x = -x
        return self.head(x)


class Gpt2(nn.Module):
    """Hugging Face's GPT-2, whose embedding and head are one weight. Returns the logits and the loss."""

    def __init__(self):
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        sizes = {"n_layer": 4, "n_embd": 32, "n_head": 2, "vocab_size": 100, "n_positions": 16}
        config = GPT2Config(**sizes, use_cache=False, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
        self.model = GPT2LMHeadModel(config)

    def forward(self, x, mask, y):
        result = self.model(input_ids=x, attention_mask=mask, labels=y)
        return result.logits, result.loss
