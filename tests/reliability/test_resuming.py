"""A run goes on from where it was, whatever ended it."""

import resource
import signal
import subprocess

import psutil
import pytest
import torch
from safetensors.torch import load_file

from tests.parity.command import baton, command_line, finish, read_run, started
from tests.parity.models import Mlp
from tests.parity.trial import TWO, Trial
from tests.parity.waiting import steps_done, wait_until
from tests.reliability.killing import run_rounds

ADAM = {"optimizer": "adam", "lr": 1e-2, "eps": 1e-4}


def checkpoints(out):
    return sorted(path.parent for path in out.glob("checkpoints/*/manifest.json"))


def test_killed_runs_resume_to_the_same_bits(tmp_path):
    run_rounds(tmp_path, rounds=4)


def test_a_run_goes_on_from_four_stages_to_a_sharded_grid_to_one_process(trial):
    out = trial.new_out()
    layouts = [{"stages": 4}, {"stages": 2, "replicas": 2, "shard": "full"}, {"stages": 1}]
    for part, layout in enumerate(layouts, 1):
        reply = trial.train(out, **ADAM, **layout, steps=4 * part, save_every=4, resume=True).succeeded()
    assert "going on from" in reply.output
    trial.assert_result(reply, trial.eager(**ADAM, steps=12))


def test_a_damaged_newest_checkpoint_is_reported_and_the_one_before_is_used(trial):
    trial.outcome(**TWO, **ADAM, steps=4, save_every=2)
    older, newest = checkpoints(trial.out)
    share = next(newest.glob("*.safetensors"))
    share.write_bytes(share.read_bytes()[:-1] + b"\x7f")
    reply = trial.train(trial.out, **TWO, **ADAM, steps=6, resume=True)
    trial.assert_result(reply, trial.eager(**ADAM, steps=6))
    assert newest.name in reply.errors
    assert f"going on from {older}" in reply.output


def test_an_exported_checkpoint_starts_another_run(trial):
    first = trial.outcome(stages=2, replicas=2, shard="full", save_every=3)
    exported = trial.folder / "exported.safetensors"
    baton("export", trial.out, output=exported).succeeded()
    torch.testing.assert_close(load_file(exported), first.weights, rtol=0, atol=0)
    trial.model.load_state_dict(first.weights)
    trial.assert_exact(**TWO, init_from=exported)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_saves_all_ranks_at_one_step(trial, stop):
    artifact, flags = trial.compile(**TWO), trial.run_flags | ADAM | {"lr": 1e-4}
    with started("run", artifact, **flags | {"steps": 10**9}, out=trial.new_out()) as launcher:
        wait_until(lambda: steps_done(trial.out), "a step")
        launcher.send_signal(stop)
        assert "--resume" in finish(launcher).text
    flags["steps"] = steps_done(trial.out) + 5
    assert "going on" in baton("run", artifact, **flags, out=trial.out, resume=True).succeeded().output
    resumed = read_run(trial.out)
    baton("run", artifact, **flags, out=trial.new_out()).succeeded()
    assert resumed.losses == read_run(trial.out).losses


def test_max_restarts_goes_on_after_a_killed_rank_and_the_folder_stays_locked(trial):
    flags = trial.flags(**TWO, lr=1e-4, steps=10**9, save_every=50, max_restarts=1, out=trial.new_out())
    with started("train", trial.model_file, **flags) as launcher:
        wait_until(lambda: checkpoints(trial.out), "a checkpoint")
        trial.train(trial.out, **TWO, resume=True).refused("another run")
        psutil.Process(launcher.pid).children()[1].kill()
        killed_at = steps_done(trial.out)
        wait_until(lambda: steps_done(trial.out) > killed_at + 500, "the run to go on")
        launcher.terminate()
        assert "restart 1 of 1" in finish(launcher).errors
    steps = [
        int(line.split(b",")[0].split()[1])
        for line in (trial.out / "metrics.jsonl").read_bytes().splitlines()
    ]
    assert steps == list(range(1, len(steps) + 1))


def test_a_suspended_rank_ends_the_run_and_the_others_say_what_they_waited_for(trial):
    with started(
        "train", trial.model_file, **trial.flags(**TWO, lr=1e-4, steps=10**9, out=trial.new_out())
    ) as launcher:
        wait_until(lambda: steps_done(trial.out), "a step")
        psutil.Process(launcher.pid).children()[1].suspend()
        reply = finish(launcher)
    assert reply.status == 1
    assert "rank 1 was suspended" in reply.errors
    assert "rank 0" in reply.errors
    assert "waiting for rank 1" in reply.errors


def test_a_save_that_finds_no_room_harms_no_earlier_checkpoint(tmp_path):
    trial = Trial(tmp_path, Mlp((12, 1024, 1024, 10)))
    artifact, flags = (
        trial.compile(stages=1),
        trial.run_flags | ADAM | {"save_every": 1, "resume": True, "out": trial.new_out()},
    )
    baton("run", artifact, **flags | {"steps": 1}).succeeded()

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (6 << 20, 6 << 20))

    full = subprocess.run(
        command_line("run", artifact, **flags), preexec_fn=limit_files, capture_output=True, text=True
    )
    assert full.returncode == 1
    assert "could not save a checkpoint" in full.stderr
    trial.assert_result(baton("run", artifact, **flags), trial.eager(**ADAM))
