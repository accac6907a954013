"""Exports a model, and hands it to the C++ program beside this file."""

import os
import shlex
import subprocess
from pathlib import Path

import torch

from examples.running import perceptron, run, start
from tools.checks.workspace import BAZEL, QUIET_BAZEL


def main() -> None:
    steps = start(__doc__, steps=600)
    any_batch_size = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(
        torch.export.export(perceptron(2, 64, 64, 3), (torch.rand(4, 2),), dynamic_shapes=any_batch_size),
        "model.pt2",
    )
    subprocess.run([*BAZEL, "build", *QUIET_BAZEL, "//examples/cpp_api:spirals"], check=True)
    program = Path(os.environ["BATON_BIN"]).parent / "examples/cpp_api/spirals"
    run(f"{shlex.quote(str(program))} model.pt2 {steps}")


if __name__ == "__main__":
    main()
