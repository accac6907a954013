"""What PyTorch's ONNX exporters drop, fold or merge, and what Baton gets back."""

import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator
from torch import nn

from tests.parity.models import normalised
from tests.parity.trial import TWO, Trial


def tokens(rows):
    return {"x": torch.randint(10, (rows, 3)), "y": torch.randint(10, (rows,))}


class Lossy(nn.Module):
    """Uses all that the default exporter keeps only in its notes."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 8, padding_idx=2)
        self.middle, self.head = nn.Linear(8, 8), nn.Linear(8, 10, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("scale", torch.randn(8))

    def forward(self, x, y):
        early = self.embedding(x).mean(1)
        late = self.middle(early).tanh() * self.scale * early.detach()
        return F.cross_entropy(self.head(late), y, label_smoothing=0.2)


def test_the_default_exporters_notes_restore_what_the_graph_lacks(tmp_path):
    trial = Trial(tmp_path, Lossy(), tokens, "onnx", pick=torch.sum)
    trial.assert_exact(**TWO)
    assert trial.outcome(**TWO).weights.keys() == trial.model.state_dict().keys()


def test_batch_norm_trains_although_the_default_exporter_writes_inference(tmp_path):
    trial = Trial(tmp_path, normalised(), form="onnx", batch=16, rows=48)
    trial.assert_exact(per_microbatch=True, stages=2, microbatches=2)


def sequences(rows):
    return {"x": torch.randn(rows, 3, 12), "target": torch.randint(10, (rows,))}


class PerToken(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.a, self.between, self.b = nn.Linear(12, 12), between, nn.Linear(12, 10, bias=False)

    def forward(self, x):
        return self.b(self.between(self.a(self.a(x).tanh()))).mean(1)


def folded(folder, model, dynamo):
    """A trial on the file that the exporter writes with its default settings."""
    trial = Trial(folder, model.eval(), sequences, "onnx-legacy")
    torch.onnx.export(model, (trial.arrays["x"][:8],), trial.model_file, input_names=["x"], dynamo=dynamo)
    return trial


@pytest.mark.parametrize("dynamo", [False, True])
def test_transposed_weights_are_saved_as_they_were_and_written_back_transposed(tmp_path, dynamo):
    trial = folded(tmp_path, PerToken(nn.Tanh()), dynamo)
    trial.assert_exact(**TWO)
    trial.model.load_state_dict(trial.outcome(**TWO).weights)
    (copy,) = trial.out.glob("*.onnx")
    onnx.checker.check_model(copy, full_check=True)
    x = trial.arrays["x"][:8]
    (logits,) = ReferenceEvaluator(onnx.load(copy)).run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.tensor(logits), trial.model(x))


def test_weights_that_the_optimizer_has_merged_are_refused(tmp_path):
    trial = folded(tmp_path, PerToken(nn.Sequential(nn.LayerNorm(12), nn.LayerNorm(12))), dynamo=True)
    trial.assert_refused("between.1.weight", "between.0.weight", "optimize=False")
