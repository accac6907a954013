"""A file of each released format version still opens and trains. The files in stored/ never change."""

import json
import shutil
from pathlib import Path

import pytest

from tests.parity.command import baton, read_run

VERSIONS = sorted(Path(__file__).with_name("stored").iterdir())


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
class TestStoredFiles:
    def train(self, stored, out):
        expected = json.loads((stored / "expected.json").read_text())
        flags = expected["flags"] | {"data": stored / "data.safetensors", "out": out, "resume": True}
        reply = baton("run", stored / "model.baton", **flags).succeeded()
        assert read_run(out).losses == pytest.approx(expected["losses"], rel=2e-4)
        return reply

    def test_the_artifact_trains_and_can_be_inspected(self, stored, tmp_path):
        self.train(stored, tmp_path / "run")
        assert "2 stages" in baton("inspect", stored / "model.baton").succeeded().output

    def test_the_checkpoint_resumes(self, stored, tmp_path):
        assert "going on from" in self.train(stored, shutil.copytree(stored / "run", tmp_path / "run")).output
