"""Stores a run on a table, as the `baton` on PATH writes it.

tools/dev exec python -m tests.data.store
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch

from tests.parity.command import baton, read_run
from tests.parity.exporting import export
from tests.parity.models import Mlp

STORED = Path(__file__).with_name("stored")
WORDS = ("été", "ÉTÉ", "e\u0301te\u0301", "hiver")


def store(scratch):
    torch.manual_seed(0)
    STORED.mkdir()
    table, artifact, out = STORED / "table.csv", STORED / "model.baton", scratch / "part"
    rows = (f"{row},{row % 5},{torch.randn(()):.3f},{row % 2},{WORDS[row % 4]}\n" for row in range(16))
    table.write_text(",id,size,target,label\n" + "".join(rows))
    model = export(Mlp((4, 8, 4)), {"x": torch.randn(8, 4)}, "pt2", scratch)
    layout = {"stages": 2, "batch_size": 8, "no_codegen": True}
    baton("compile", model, data=table, loss="cross_entropy", output=artifact, **layout).succeeded()
    flags = {"optimizer": "adam", "lr": 0.01, "seed": 1, "steps": 6}
    baton("run", artifact, data=table, out=scratch / "whole", **flags).succeeded()
    baton("run", artifact, data=table, out=out, **flags | {"steps": 3}, save_every=3).succeeded()
    shutil.copytree(out / "checkpoints", STORED / "run/checkpoints")
    for name in ("metrics.jsonl", "weights.safetensors"):
        shutil.copy(out / name, STORED / "run")
    said = baton("eval", artifact, data=table, weights=out / "weights.safetensors").succeeded().output
    expected = {"flags": flags, "losses": read_run(scratch / "whole").losses, "evaluation": said.strip()}
    (STORED / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        store(Path(folder))
