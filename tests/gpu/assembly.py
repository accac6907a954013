"""Assembles an artifact's generated kernels, none of which may spill a register."""

import os
import subprocess
from pathlib import Path

from tests.parity.command import baton


def assert_assembles(artifact):
    ptx = artifact.with_suffix(".ptx")
    ptx.write_text(baton("inspect", artifact, ptx=True).succeeded().output)
    assert ".entry" in ptx.read_text()
    for architecture in ("sm_80", "sm_90"):
        command = [
            Path(os.environ["BATON_TOOLCHAIN"], "bin/ptxas"),
            f"-arch={architecture}",
            "--warning-as-error",
            "--warn-on-spills",
            ptx,
        ]
        reply = subprocess.run([*command, "-o", ptx.with_suffix(".cubin")], capture_output=True, text=True)
        assert reply.returncode == 0, reply.stderr
