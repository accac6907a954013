"""Small models that take rows of any length."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.zoo.tasks import Text, hugging_face

VOCABULARY, WIDTH = 50, 16
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def llama(class_name="LlamaForCausalLM", **changes):
    return Text(
        hugging_face(class_name, **SIZES | {"num_key_value_heads": 2, "initializer_range": 0.2} | changes)
    )


class Attention(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.dropout, self.qkv, self.out = dropout, nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, mask):
        query, key, value = self.qkv(x).unflatten(2, (3, 2, WIDTH // 2)).permute(2, 0, 3, 1, 4).unbind()
        mixed = F.scaled_dot_product_attention(
            query, key, value, mask, self.dropout if self.training else 0.0
        )
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class Shifting(nn.Module):
    """A language model as people write them: it shifts its scores, and makes its mask from a triangle."""

    def __init__(self, dropout=0.0, vocabulary=VOCABULARY):
        super().__init__()
        self.embed, self.place = nn.Embedding(vocabulary, WIDTH), nn.Embedding(512, WIDTH)
        self.layers = nn.ModuleList([Attention(dropout), Attention(dropout)])
        self.drop, self.head = nn.Dropout(dropout), nn.Linear(WIDTH, vocabulary)

    def scores(self, input_ids, attention_mask):
        length = input_ids.size(1)
        mask = torch.ones(length, length, dtype=torch.bool).tril() & (attention_mask[:, None, None] > 0)
        x = self.drop(self.embed(input_ids) + self.place(torch.arange(length)))
        for layer in self.layers:
            x = layer(x, mask)
        return self.head(x)

    def loss(self, scores, labels):
        return F.cross_entropy(scores[:, :-1].flatten(0, 1), labels[:, 1:].flatten())

    def forward(self, input_ids, attention_mask, labels):
        return self.loss(self.scores(input_ids, attention_mask), labels)


class Predicting(Shifting):
    def forward(self, input_ids, attention_mask, labels):
        scores = self.scores(input_ids, attention_mask)
        return {"loss": self.loss(scores, labels), "scores": scores}
