"""Recurrent nets."""

from functools import partial

import torch
from torch import nn

from tests.zoo.architecture import architecture
from tests.zoo.tasks import CLASSES, VOCABULARY, Text, hugging_face, images, next_words, sentences, words

recurrent = partial(architecture, "Recurrent", lr=0.05)


class LstmLanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 12)
        self.lstm = nn.LSTM(12, 16, num_layers=2, batch_first=True)
        self.head = nn.Linear(16, VOCABULARY)

    def forward(self, x):
        return self.head(self.lstm(self.embedding(x))[0]).transpose(1, 2)


class GruClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 12)
        self.gru = nn.GRU(12, 16, bidirectional=True)
        self.head = nn.Linear(32, CLASSES)

    def forward(self, x):
        last = self.gru(self.embedding(x.T))[1]
        return self.head(torch.cat([last[0], last[1]], dim=1))


@recurrent("torch.nn", next_words, lengths=(("x", "target"),))
def lstm():
    return LstmLanguageModel()


@recurrent("torch.nn", words, microbatches=4, lengths=(("x",),))
def gru():
    return GruClassifier()


@recurrent("timm", images, stages=2)
def sequencer():
    from timm.models.sequencer import Sequencer2d

    sizes = {"patch_sizes": (8,), "embed_dims": (12,), "hidden_sizes": (6,), "mlp_ratios": (2.0,)}
    return Sequencer2d(CLASSES, img_size=32, layers=(1,), **sizes)


@recurrent(
    "transformers",
    partial(sentences, length=5),
    stages=2,
    lengths=(("input_ids", "attention_mask", "labels"),),
    is_causal=True,
)
def mamba():
    sizes = {"hidden_size": 12, "state_size": 3, "num_hidden_layers": 1}
    return Text(hugging_face("MambaForCausalLM", vocab_size=VOCABULARY, **sizes))
