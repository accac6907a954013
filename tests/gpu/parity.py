"""Trains `cuda` artifacts on the GPUs at hand, and compares them with eager PyTorch on the CPU."""

import argparse
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from itertools import product
from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.parity.command import read_run
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome

TIMEOUT_SECONDS = 150
# The ranks take turns on the GPUs if there are too few. TF32 would round more than the reference does.
SETTINGS = {"BATON_SHARE_GPUS": "1", "NVIDIA_TF32_OVERRIDE": "0"}
# LibTorch's kernels alone, and all that is faster.
FORMS = {"plain": ["--no-codegen"], "generated": ["--cuda-graphs"]}
SANITIZER = ["compute-sanitizer", "--target-processes=all", "--error-exitcode=9"]
SANITIZER += ["--kernel-name", "regex=^(kernel[0-9]|update[0-9]|head_)"]
# Each tensor is then an allocation of its own, and the check at the start runs every kernel.
SANITIZING = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "BATON_NO_CACHE": "1"}


def prepare(bundle, patterns=("*",), exceptions=()):
    from tests.gpu.cases import CASES, TRIALS, write_case, write_zoo_case
    from tests.zoo.catalogue import ZOO

    def is_wanted(name):
        return any(fnmatch(name, each) for each in patterns) and not any(
            fnmatch(name, each) for each in exceptions
        )

    with tempfile.TemporaryDirectory() as scratch:
        trials = {}
        for name in filter(is_wanted, CASES):
            kind = CASES[name].trial
            if kind not in trials:
                torch.manual_seed(0)
                trials[kind] = TRIALS[kind](Path(tempfile.mkdtemp(dir=scratch)))
            write_case(bundle / name, CASES[name], trials[kind])
    for name, architecture in ZOO.items():
        if is_wanted(f"zoo-{name}") and "pt2" in architecture.formats:
            write_zoo_case(bundle / f"zoo-{name}", architecture)


def assert_linear(before, actual):
    """The loss is linear in the weight, so it equals the weight times one step's change at a rate of 1.

    That holds only if the backward pass has the draws of the forward pass.
    """
    ((name, weight),) = before.items()
    terms = (weight - actual.weights[name]) * weight
    assert abs(terms.sum() - actual.losses[0]) < 0.05 * terms.norm(), f"{terms.sum()} for {actual.losses[0]}"


def check(folder, form, *more_words, launcher=(), settings=None):
    """Returns what the run said on stderr."""
    case = json.loads((folder / "case.json").read_text())
    with tempfile.TemporaryDirectory() as out:
        command = [
            *launcher,
            "baton-run",
            folder / "model.baton",
            "--data",
            folder / case["data"],
            "--out",
            out,
        ]
        reply = subprocess.run(
            [*command, *case["words"], *FORMS.get(form, []), *more_words],
            env=os.environ | SETTINGS | (settings or {}),
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert reply.returncode == 0, reply.stdout[-1500:] + reply.stderr[-1500:]
        # The run would be right all the same.
        assert not re.search("generated .* (disagrees|faults|could not)", reply.stderr), reply.stderr
        before, actual = load_file(folder / "before.safetensors"), read_run(Path(out))
        if case["losses"] is None:
            assert_linear(before, actual)
        else:
            expected = Outcome(case["losses"], load_file(folder / "expected.safetensors"))
            assert_same_training(before, expected, actual, precision=case["precision"])
    return reply.stderr


def verdict_on(folder, form, options):
    sanitizes = options.sanitize and not options.emulate
    tool = {"launcher": SANITIZER, "settings": SANITIZING} if sanitizes else {}
    try:
        check(folder, form, *(["--emulate-gpu"] if options.emulate else []), **tool)
    except (AssertionError, subprocess.TimeoutExpired) as error:
        print(f"FAIL {folder.name}, {form}: {error}", flush=True)
        return "failed"
    print(f"pass {folder.name}, {form}", flush=True)
    return "passed"


def main():
    parser = argparse.ArgumentParser(prog="tools/dev --cuda gpu-test", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the cases' names; all by default")
    parser.add_argument(
        "--except", dest="exceptions", action="append", default=[], help="prepare all but these"
    )
    parser.add_argument("--bundle", type=Path, help="keep the cases in this folder, or take them from it")
    parser.add_argument("--jobs", type=int, default=1, help="cases at a time (default: 1)")
    parser.add_argument("--emulate", action="store_true", help="run them on the CPU, with --emulate-gpu")
    parser.add_argument(
        "--sanitize", action="store_true", help="run the generated kernels under compute-sanitizer"
    )
    parser.add_argument("--only-prepare", action="store_true", help="fill the --bundle, and run nothing")
    options = parser.parse_args()
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        bundle = options.bundle or Path(scratch, "bundle")
        if not bundle.exists():
            prepare(bundle, options.patterns, options.exceptions)
        if options.only_prepare:
            return
        folders = sorted({folder for pattern in options.patterns for folder in bundle.glob(pattern)})
        if options.sanitize:
            subprocess.run([SANITIZER[0], "--version"], check=True)
        runs = product(folders, ["sanitized"] if options.sanitize else FORMS)
        counts = Counter(pool.map(lambda run: verdict_on(*run, options), runs))
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    sys.exit(1 if counts["failed"] or not folders else 0)


if __name__ == "__main__":
    main()
