"""Trains `cuda` artifacts on the GPUs at hand, and compares them with eager PyTorch on the CPU."""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from safetensors.torch import load_file

from tests.parity.command import read_run
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome

TIMEOUT_SECONDS = 150
# The ranks take turns on the GPUs if there are too few. TF32 would round more than the reference does.
SETTINGS = {"BATON_SHARE_GPUS": "1", "NVIDIA_TF32_OVERRIDE": "0"}


def prepare(bundle):
    from tests.gpu.cases import write_small_cases, write_zoo_cases

    with tempfile.TemporaryDirectory() as scratch:
        write_small_cases(bundle, Path(scratch))
    write_zoo_cases(bundle)


def check(folder):
    case = json.loads((folder / "case.json").read_text())
    with tempfile.TemporaryDirectory() as out:
        command = [
            "baton-run",
            folder / "model.baton",
            "--data",
            folder / "data.safetensors",
            "--out",
            out,
            *case["words"],
        ]
        reply = subprocess.run(
            command, env=os.environ | SETTINGS, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
        # The runtime looks for a GPU only once it has found a CUDA kernel for every operator.
        if reply.returncode == 2 and "no GPU" in reply.stderr:
            return "have CUDA kernels, but found no GPU"
        assert reply.returncode == 0, reply.stderr[-1500:]
        expected = Outcome(case["losses"], load_file(folder / "expected.safetensors"))
        assert_same_training(
            load_file(folder / "before.safetensors"),
            expected,
            read_run(Path(out)),
            precision=case["precision"],
        )
    return "passed"


def verdict_on(folder):
    try:
        verdict = check(folder)
    except (AssertionError, subprocess.TimeoutExpired) as error:
        print(f"FAIL {folder.name}: {error}", flush=True)
        return "failed"
    print(f"{folder.name}: {verdict}", flush=True)
    return verdict


def main():
    parser = argparse.ArgumentParser(prog="tools/dev --cuda gpu-test", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the cases' names; all by default")
    parser.add_argument("--bundle", type=Path, help="keep the cases in this folder, or take them from it")
    parser.add_argument("--jobs", type=int, default=1, help="cases at a time (default: 1)")
    options = parser.parse_args()
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        bundle = options.bundle or Path(scratch, "bundle")
        if not bundle.exists():
            prepare(bundle)
        folders = sorted({folder for pattern in options.patterns for folder in bundle.glob(pattern)})
        counts = Counter({"passed": 0, "failed": 0})
        counts.update(pool.map(verdict_on, folders))
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    sys.exit(1 if counts["failed"] or not folders else 0)


if __name__ == "__main__":
    main()
