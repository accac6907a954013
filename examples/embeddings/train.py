"""Tunes MiniLM to find a function's docstring from its name, with the other samples as negatives."""

import importlib
import inspect
import random
from typing import Any

import torch
import torch.nn.functional as F
import transformers as hf
from torch import Tensor, nn
from torch.utils.data import DataLoader

import baton
from examples.tracking import options_of

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MODULES = (
    "torch torch.nn.functional torch.linalg torch.special "
    "numpy numpy.linalg numpy.ma os math statistics operator"
)
HELD_OUT = 256
Features = dict[str, Tensor]


class Retriever(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = hf.AutoModel.from_pretrained(MODEL, add_pooling_layer=False)

    def embed(self, texts: Features) -> Tensor:
        mask = texts["attention_mask"][..., None]
        return F.normalize((self.encoder(**texts).last_hidden_state * mask).sum(1) / mask.sum(1), dim=-1)

    def forward(self, queries: Features, passages: Features) -> Features:
        scores = 20 * self.embed(queries) @ self.embed(passages).T
        own = torch.arange(len(scores))
        return {"loss": F.cross_entropy(scores, own), "recall": (scores.argmax(1) == own).float().mean()}


def documented_functions() -> list[tuple[str, str]]:
    """Each name, and the start of its docstring without that name."""
    pairs = {}
    for module in map(importlib.import_module, MODULES.split()):
        for name, function in vars(module).items():
            text = (inspect.isroutine(function) and inspect.getdoc(function)) or ""
            paragraphs = [each for each in text.split("\n\n") if not each.startswith(f"{name}(")]
            if paragraphs and len(paragraphs[0]) > 40 and not name.startswith("_"):
                pairs[name.strip("_")] = " ".join(paragraphs[0].replace(name, "it").split())
    return random.Random(0).sample(sorted(pairs.items()), len(pairs))


def main() -> None:
    options = options_of(__doc__, steps=20)
    tokenizer, model, pairs = hf.AutoTokenizer.from_pretrained(MODEL), Retriever(), documented_functions()

    def collate(samples: list[tuple[str, str]]) -> dict[str, Any]:
        return {
            name: tokenizer(list(texts), padding=True, truncation=True, max_length=64, return_tensors="pt")
            for name, texts in zip(("queries", "passages"), zip(*samples, strict=True), strict=True)
        }

    def print_recall(when: str) -> None:
        with torch.no_grad():
            recall = model.eval()(**collate(pairs[:HELD_OUT]))["recall"]
        print(f"{when}: {recall:.1%} of {HELD_OUT} new names find their text")

    print_recall("before")
    samples: Any = pairs[HELD_OUT:]
    loader = DataLoader(samples, 128, shuffle=True, drop_last=True, collate_fn=collate)
    baton.train(
        model.train(),
        loader,
        optimizer="adamw",
        lr=5e-5,
        steps=options.steps,
        replicas=2,
        microbatches=2,
        seed=0,
        out=options.out,
        overwrite=True,
    )
    print_recall("after")


if __name__ == "__main__":
    main()
