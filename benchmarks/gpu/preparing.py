"""Compiles what a part of the benchmark runs. The artifacts are hollow, and so small."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu.parts import Part
from benchmarks.gpu.workloads import PIPELINE_MICROBATCHES, Workload, workloads_for
from benchmarks.measuring import call_baton
from examples.hollow import export_hollow


def compile_workload(workload: Workload, ranks: int, artifact: Path) -> None:
    """Its plan goes beside it, as JSON."""
    flags = ["--device=cuda", "--device-description=h100", "--precision=bf16", "--optimizer=adamw"]
    flags += [f"--input={array}=i64[n,{workload.length}]" for array in workload.arrays]
    flags += [f"--stages={ranks}", f"--batch-size={workload.rows if ranks == 1 else workload.pipeline_rows}"]
    flags += [f"--microbatches={PIPELINE_MICROBATCHES}"] * (ranks > 1)
    with tempfile.TemporaryDirectory() as scratch:
        export_hollow(workload.model("meta"), Path(scratch, "model.pt2"), workload.length, workload.arrays)
        call_baton("compile", Path(scratch, "model.pt2"), *flags, "-o", artifact)
    artifact.with_suffix(".json").write_text(call_baton("inspect", artifact, "--json").output)


def prepare(part: Part, folder: Path, devices: list[str]) -> None:
    for device in devices:
        (folder / device).mkdir(parents=True)
        for name in part.workloads:
            compile_workload(workloads_for(device)[name], part.ranks, folder / device / f"{name}.baton")
    if part.cases:
        flags = [f"--bundle={folder / 'cases'}", *(f"--except={pattern}" for pattern in part.other_cases)]
        subprocess.run(
            [sys.executable, "-m", "tests.gpu.parity", *part.cases, *flags, "--only-prepare"], check=True
        )
