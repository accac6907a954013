"""Times GPT-2 and Llamas on GPUs beside PyTorch, or packs that with gpu-test for another machine."""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from benchmarks.gpu.bundle import write_bundle
from benchmarks.gpu.counting import print_counts
from benchmarks.gpu.parts import PARTS
from benchmarks.gpu.preparing import prepare
from benchmarks.report import chosen


def run_here(name: str, device: str, python: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        prepare(PARTS[name], Path(scratch), [device])
        flags = ["--device", device, "--minutes", "30", "--out", scratch]
        return subprocess.call([python, "-m", "benchmarks.gpu.race", name, scratch, *flags])


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev --cuda benchmark gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="a CPU trains miniatures")
    parser.add_argument(
        "--bundle", type=Path, metavar="DIR", help="write DIR/PART/run.py and all that it needs"
    )
    parser.add_argument("--count", action="store_true", help="count kernels and bytes instead, without a GPU")
    options = parser.parse_args()
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    if options.count:
        print_counts()
        return
    packages, names = os.environ.get("BATON_CUDA_PACKAGES"), chosen(parser, options.parts, PARTS)
    if not packages and (options.bundle or options.device == "cuda"):
        parser.error("that needs the build for GPUs: put --cuda before `benchmark`")
    if options.bundle:
        write_bundle(names, options.bundle)
        return
    # The peers need the Python that has PyTorch for CUDA.
    python = Path(packages).parents[2] / "bin/python" if packages else Path(sys.executable)
    timed = options.parts or [name for name in names if PARTS[name].workloads]
    sys.exit(max(run_here(name, options.device, python) for name in timed))


if __name__ == "__main__":
    main()
