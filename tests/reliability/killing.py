"""Kills a rank or the launcher at a random moment, resumes, and compares with a run that was left alone."""

import argparse
import random
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from tests.parity.command import baton, finish, read_run, started
from tests.parity.models import Mlp
from tests.parity.trial import Trial
from tests.parity.waiting import has_ended, steps_done, wait_until

STEPS = 120


def between():
    return torch.nn.Sequential(torch.nn.BatchNorm1d(64), torch.nn.Tanh(), torch.nn.Dropout(0.1))


def prepare(folder):
    """Returns an artifact with every kind of state, and flags under which it is nearly always saving."""
    trial = Trial(folder, Mlp((12, 64, 64, 10), between), batch=16, rows=80)
    artifact = trial.compile(stages=2, replicas="2,1", microbatches=2, batch_norm="microbatch")
    flags = {"data": trial.data_file, "optimizer": "adam", "lr_schedule": "cosine", "steps": STEPS}
    return artifact, flags | {"save_every": 2, "resume": True}


def kill_once(artifact, flags, out, draws):
    """Returns whether the victim was still at work."""
    with started("run", artifact, **flags, out=out) as launcher:
        moment = draws.randrange(STEPS - 10)
        wait_until(lambda: launcher.poll() is not None or steps_done(out) >= moment, "a step")
        time.sleep(draws.random() * 0.002)
        family = []
        with suppress(psutil.NoSuchProcess):
            family = [psutil.Process(launcher.pid), *psutil.Process(launcher.pid).children()]
            draws.choice(family).kill()
        status = finish(launcher).status
        wait_until(lambda: all(map(has_ended, family)), "all processes to end")
    return status != 0


def run_rounds(folder, rounds, seed=0):
    """Goes on until `rounds` kills have hit."""
    artifact, flags = prepare(folder)
    baton("run", artifact, **flags, out=folder / "whole").succeeded()
    expected, draws = read_run(folder / "whole"), random.Random(seed)
    while rounds > 0:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            out = Path(scratch)
            rounds -= kill_once(artifact, flags, out, draws)
            baton("run", artifact, **flags, out=out).succeeded()
            actual = read_run(out)
            assert actual.losses == expected.losses
            torch.testing.assert_close(actual.weights, expected.weights, rtol=0, atol=0)
            assert files_in(out) == files_in(folder / "whole")


def files_in(out):
    return sorted(path.relative_to(out) for path in out.rglob("*") if path.parent.name != "tensorboard")


def main():
    parser = argparse.ArgumentParser(prog="tools/dev kill-test", description=__doc__)
    parser.add_argument("rounds", type=int, nargs="?", default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.filterwarnings("ignore")
    with tempfile.TemporaryDirectory() as folder:
        run_rounds(Path(folder), options.rounds, options.seed)
    print(f"all {options.rounds} killed runs resumed to the same bits, and left nothing behind")


if __name__ == "__main__":
    main()
