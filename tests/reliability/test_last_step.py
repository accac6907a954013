"""Whatever ends a run, its last good step is saved."""

import os
import resource
import signal
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

from tests.parity.command import baton, command_line, finish, read_metrics, read_run, started
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.parity.exporting import save_arrays
from tests.parity.models import Mlp, normalised
from tests.parity.trial import GRID, SPLIT, TWO, Trial
from tests.parity.waiting import steps_done, wait_until

ENDLESS = {"steps": 10**9, "lr": 1e-4}


def saved(out):
    """The losses, and the weights of the newest checkpoint."""
    baton("export", out, output=out.parent / "exported").succeeded()
    losses = [record["loss"] for record in read_metrics(out) if "loss" in record]
    newest = max(out.glob("checkpoints/*/manifest.json")).parent
    assert newest.name == f"step-{len(losses):08}"
    return Outcome(losses, load_file(out.parent / "exported"))


@pytest.mark.parametrize(
    "layout",
    [{"stages": 2, "microbatches": 1}, {"stages": 1, "replicas": 2, "shard": "full"}, SPLIT],
    ids=str,
)
def test_gradients_that_are_not_finite_leave_the_weights_and_buffers_of_the_step_before(tmp_path, layout):
    trial = Trial(tmp_path, normalised())
    flags = {"optimizer": "adam", "lr": 1e-2, "eps": 1e-2}
    expected = trial.eager(**flags, steps=2)
    trial.arrays["x"][23, 0] = torch.nan
    trial.replace_data()
    reply = trial.train(**layout | {"microbatches": 1}, **flags, batch_norm="whole")
    assert reply.status == 1
    assert "step 3 has gradients that are not finite" in reply.errors
    assert "saved up to step 2" in reply.errors
    assert_same_training(trial.model.state_dict(), expected, saved(trial.out))
    assert not (trial.out / "weights.safetensors").exists()


@pytest.fixture
def images(tmp_path):
    """Returns the words of a run, whose 24 images are in the order of their names."""
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 255, (48, 2, 2, 3), np.uint8)):
        folder = tmp_path / ("images" if index < 24 else "held") / "ab"[index % 24 // 12]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index:02}.png")
    torch.jit.script(Mlp((12, 8, 2))).save(tmp_path / "m.pt")
    flags = ["--loss", "cross_entropy", "--batch-size", 4, "--no-shuffle", "--lr", 0.1]
    return ["train", tmp_path / "m.pt", "--data", tmp_path / "images", *flags]


def test_an_image_that_only_one_rank_reads_is_damaged(tmp_path, images):
    baton(*images, **GRID, steps=4, out=tmp_path / "whole").succeeded()
    (tmp_path / "images/b/19.png").write_bytes(b"\x89PNG")
    baton(*images, **GRID, out=tmp_path / "run").refused("19.png", "saved up to step 4")
    torch.testing.assert_close(saved(tmp_path / "run").weights, read_run(tmp_path / "whole").weights)


def test_a_validation_that_failed_is_made_up_for(tmp_path, images):
    flags = {"stages": 2, "val_data": tmp_path / "held", "epochs": 2, "resume": True}
    baton(*images, **flags, out=tmp_path / "whole").succeeded()
    image = tmp_path / "held/b/40.png"
    with started(*images, **flags | {"epochs": None, "steps": 10**9}, out=tmp_path / "run") as launcher:
        wait_until(lambda: steps_done(tmp_path / "run"), "a step")
        image.rename(tmp_path / "away")
        finish(launcher).refused("40.png", "saved up to step")
    (tmp_path / "away").rename(image)
    steps = len(saved(tmp_path / "run").losses)
    baton(*images, **flags | {"epochs": steps // 6 + 1}, out=tmp_path / "run").succeeded()
    validated = [record["step"] for record in read_metrics(tmp_path / "run") if "val_loss" in record]
    assert validated == list(range(6, steps + 7, 6))


def test_a_touch_stops_nothing_and_a_change_loses_nothing(trial):
    artifact, flags = trial.compile(**TWO), trial.run_flags | ENDLESS
    with started("run", artifact, **flags, out=trial.new_out()) as launcher:
        wait_until(lambda: steps_done(trial.out), "a step")
        os.utime(trial.data_file, (1, 1))
        touched_at = steps_done(trial.out)
        wait_until(lambda: steps_done(trial.out) > touched_at + 20, "more steps")
        first = trial.data_file.read_bytes()
        os.truncate(trial.data_file, 0)
        finish(launcher).refused("data.safetensors was changed during the run", "saved up to step")
    trial.data_file.write_bytes(first)
    stopped = saved(trial.out)
    baton("run", artifact, **flags | {"steps": len(stopped.losses)}, out=trial.new_out()).succeeded()
    torch.testing.assert_close(stopped.weights, read_run(trial.out).weights, rtol=0, atol=0)


def test_frozen_weights_are_never_saved_from_a_file_that_has_changed(trial):
    base = save_arrays(trial.model.state_dict(), trial.folder / "base.safetensors")
    artifact, first = trial.compile(**TWO, freeze="layers.0"), base.read_bytes()
    flags = trial.run_flags | ENDLESS | {"init_from": base, "out": trial.new_out(), "resume": True}
    with started("run", artifact, **flags) as launcher:
        wait_until(lambda: steps_done(trial.out), "a step")
        save_file(
            {name: value + 1 for name, value in trial.model.state_dict().items()}, trial.folder / "other"
        )
        with base.open("r+b") as file:
            file.write((trial.folder / "other").read_bytes())
        finish(launcher).refused("base.safetensors was changed", "saved up to step")
    flags["steps"] = steps_done(trial.out) + 1
    baton("run", artifact, **flags).refused("frozen base has changed")
    base.write_bytes(first)
    baton("run", artifact, **flags).succeeded()
    assert read_run(trial.out).weights["layers.0.weight"].equal(trial.model.layers[0].weight)


def test_a_long_run_saves_by_the_clock_and_on_every_signal_of_a_scheduler(trial):
    artifact = trial.compile(**TWO)
    flags = trial.run_flags | ENDLESS | {"out": trial.new_out(), "resume": True}
    with started("run", artifact, **flags, save_minutes=0.001) as launcher:
        wait_until(lambda: list(trial.out.glob("checkpoints/*/manifest.json")), "a checkpoint")
        launcher.terminate()
        finish(launcher)
    for stop in (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR2, signal.SIGXCPU):
        before = steps_done(trial.out)
        with started("run", artifact, **flags) as launcher:
            launcher.stdout.close()
            launcher.stderr.close()
            wait_until(lambda before=before: steps_done(trial.out) > before, "a step")
            launcher.send_signal(stop)
            assert launcher.wait(60) == 1
        assert (trial.out / f"checkpoints/step-{steps_done(trial.out):08}/manifest.json").exists()


@pytest.mark.parametrize("layout", [GRID | {"shard": "optimizer"}, SPLIT | {"label_smoothing": 0.1}], ids=str)
def test_a_batch_without_labels_takes_a_step_as_in_pytorch(trial, layout):
    trial.arrays["target"][8:16] = -100
    trial.replace_data()
    flags = layout | {"optimizer": "adamw", "lr": 1e-2, "eps": 1e-4, "weight_decay": 0.5, "clip_norm": 1}
    reply = trial.train(**flags, val_data=trial.data_file).succeeded()
    expected, actual = trial.eager(**flags), read_run(trial.out)
    assert np.isnan(expected.losses.pop(1))
    assert actual.losses.pop(1) is None
    assert_same_training(trial.model.state_dict(), expected, actual)
    assert "nan" not in reply.output


def test_the_norm_of_gradients_in_float16_does_not_overflow(tmp_path):
    class Wide(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.zeros(64, dtype=torch.float16))

        def forward(self, x):
            return (x * self.weight).float().sum(1).mean()

    # With the first loss scale, each gradient is 16,384 and their norm 131,072.
    trial = Trial(tmp_path, Wide(), lambda rows: {"x": torch.full((rows, 64), 0.25).half()}, pick=lambda x: x)
    weights = trial.outcome(steps=1, lr=1, clip_norm=1, no_masters=True).weights
    torch.testing.assert_close(weights["weight"], torch.full((64,), -0.125).half())


def test_a_result_that_cannot_fit_is_refused_before_the_first_step(trial):
    words = command_line("run", trial.compile(stages=1), **trial.run_flags, out=trial.new_out())
    limit = (4096, 4096)
    reply = subprocess.run(
        words,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
        capture_output=True,
        text=True,
    )
    assert (reply.returncode, steps_done(trial.out)) == (2, 0)
    assert "disk space" in reply.stderr
    trial.train(steps=10**15, save_every=1, keep=2**31 - 1).refused("disk space", "--keep 1")
