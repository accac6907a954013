"""Files of each released format version still open and train. The files in stored/ never change."""

import json
import shutil

import pytest
from safetensors.torch import load_file

from tests.parity.command import baton, read_run
from tests.parity.comparison import COARSENESS
from tests.reliability.store import STORED


@pytest.mark.parametrize("stored", sorted(STORED.iterdir()), ids=lambda folder: folder.name)
class TestStoredFiles:
    def train(self, stored, out):
        expected = json.loads((stored / "expected.json").read_text())
        flags = expected["flags"] | {"data": stored / "data.safetensors", "out": out, "resume": True}
        reply = baton("run", stored / "model.baton", **flags).succeeded()
        tolerance = 2e-4 * COARSENESS[expected.get("precision", "fp32")]
        assert read_run(out).losses == pytest.approx(expected["losses"], rel=tolerance)
        return reply

    def test_the_artifact_trains_and_can_be_inspected(self, stored, tmp_path):
        self.train(stored, tmp_path / "run")
        assert "2 stages" in baton("inspect", stored / "model.baton").succeeded().output
        assert "$forward" in baton("inspect", stored / "model.baton", chunk=1).succeeded().output

    def test_the_checkpoint_is_exported_and_resumes(self, stored, tmp_path):
        baton("export", stored / "run", output=tmp_path / "exported").succeeded()
        assert "going on from" in self.train(stored, shutil.copytree(stored / "run", tmp_path / "run")).output
        assert load_file(tmp_path / "exported").keys() == read_run(tmp_path / "run").weights.keys()


def test_half_precision_weights_of_version_1_keep_small_updates(tmp_path):
    """Each step is below the spacing of bf16 for most weights."""
    weights = []
    for steps in (1, 200):
        stored, out = STORED / "v1-bf16-weights", tmp_path / str(steps)
        flags = {"data": stored / "data.safetensors", "optimizer": "adam", "lr": 2e-5, "steps": steps}
        baton("run", stored / "model.baton", out=out, **flags).succeeded()
        weights.append(read_run(out).weights["gate.weight"])
    assert weights[0].ne(weights[1]).float().mean() > 0.8
