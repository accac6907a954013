"""However a run ends, it leaves no process or shared memory behind and destroys no earlier result."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.parity.command import finish, started
from tests.parity.models import Mlp
from tests.parity.trial import THREE, TWO, Trial
from tests.parity.waiting import PATIENCE_SECONDS, has_ended, wait_until


@contextmanager
def endless_run(folder, transport="shm"):
    """Yields the launcher and its ranks in mid-training. Afterwards asserts that nothing is left of them."""
    trial = Trial(folder, Mlp())
    flags = trial.flags(**THREE, steps=10**9, lr=1e-4, transport=transport, out=trial.new_out())
    metrics = trial.out / "metrics.jsonl"
    with started("train", trial.model_file, **flags) as launcher:
        wait_until(
            lambda: launcher.poll() is not None or (metrics.exists() and metrics.stat().st_size), "a step"
        )
        assert launcher.poll() is None, str(finish(launcher))
        ranks = psutil.Process(launcher.pid).children(recursive=True)
        assert len(ranks) == 3
        shared = {
            Path(m.path) for rank in ranks for m in rank.memory_maps() if m.path.startswith("/dev/shm/")
        }
        yield launcher, ranks
        wait_until(lambda: all(map(has_ended, ranks)), "the ranks to end")
    assert not [path for path in shared if path.exists()]


@pytest.mark.parametrize("transport", ["shm", "gloo"])
def test_a_killed_rank_ends_the_run_and_is_named(tmp_path, transport):
    with endless_run(tmp_path, transport) as (launcher, ranks):
        sorted(ranks, key=lambda rank: rank.pid)[1].kill()
        reply = finish(launcher, PATIENCE_SECONDS)
        assert reply.status == 1, str(reply)
        assert "rank 1" in reply.errors


def test_ctrl_c_ends_all_ranks(tmp_path):
    with endless_run(tmp_path) as (launcher, _):
        os.killpg(launcher.pid, signal.SIGINT)
        assert finish(launcher, PATIENCE_SECONDS).status != 0


@pytest.mark.parametrize("cause", [signal.SIGTERM, signal.SIGKILL], ids=lambda cause: cause.name)
def test_the_ranks_do_not_outlive_the_launcher(tmp_path, cause):
    with endless_run(tmp_path) as (launcher, _):
        launcher.send_signal(cause)
        assert finish(launcher, PATIENCE_SECONDS).status != 0


def test_an_earlier_run_is_overwritten_only_on_request(tmp_path):
    trial = Trial(tmp_path, Mlp())
    trial.train(**TWO).succeeded()
    out = trial.out
    files = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    trial.train(**TWO, lr=0.01, out=out).refused(str(out), "--overwrite")
    assert {file: file.read_bytes() for file in out.rglob("*") if file.is_file()} == files
    trial.assert_exact(**TWO, lr=0.01, out=out, overwrite=True)
