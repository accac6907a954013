"""Trains a small transformer on the bytes of a text, as two replicas of two stages under torchrun."""

from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn

from examples.running import run, start, trace

LENGTH, WIDTH, BYTES = 64, 96, 256


class ByteModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.positions = nn.Embedding(BYTES, WIDTH), nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True, norm_first=True)
            for _ in range(4)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, BYTES))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.embed(x) + self.positions
        future = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        for block in self.blocks:
            hidden = block(hidden, future, is_causal=True)
        scores: Tensor = self.head(hidden)
        return scores.transpose(1, 2)


def main() -> None:
    steps = start(__doc__, steps=300)
    Path("text.txt").write_text("\n".join(dict.fromkeys(topics.values())), encoding="utf-8")
    tokens = torch.zeros(2, LENGTH, dtype=torch.long)
    trace(ByteModel(), tokens, tokens)
    data = f"--data text.txt --seq-len {LENGTH}"
    run(f"baton compile model.pt {data} --batch-size 32 --stages 2 --replicas 2")
    training = (
        f"--optimizer adamw --lr 0.003 --warmup 20 --lr-schedule cosine --no-decay '*bias' --steps {steps}"
    )
    launcher = "torchrun --standalone --nproc-per-node 4 --no-python"
    run(f"{launcher} baton run model.baton {data} {training} --val-split 0.05 --overwrite")


if __name__ == "__main__":
    main()
