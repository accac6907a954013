"""A resumed run is the run that saved the checkpoint, or is refused."""

import numpy as np
import torch
from PIL import Image

from tests.parity.command import baton
from tests.parity.exporting import save_arrays
from tests.parity.models import Mlp, labelled
from tests.parity.trial import Trial


def test_one_changed_number_of_a_large_array(tmp_path):
    trial = Trial(tmp_path, Mlp((1024, 10)), labelled(1024), rows=5000)
    artifact, flags = trial.compile(stages=1), trial.run_flags | {"out": trial.new_out(), "resume": True}
    baton("run", artifact, **flags, save_every=3).succeeded()
    trial.arrays["x"][4001, 7] += 1
    trial.replace_data()
    baton("run", artifact, **flags | {"steps": 6}).refused("checksum of all of --data")


def test_one_changed_pixel_and_other_random_flips(tmp_path):
    def draw(index, level):
        folder = tmp_path / "images" / "ab"[index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((2, 2, 3), level, np.uint8)).save(folder / f"{index:02}.bmp")

    for index in range(80):
        draw(index, index)
    torch.jit.script(Mlp((12, 2))).save(tmp_path / "m.pt")
    flags = {"data": tmp_path / "images", "loss": "cross_entropy", "out": tmp_path / "run", "resume": True}
    baton("train", tmp_path / "m.pt", **flags, save_every=1).succeeded()
    draw(2, 255)
    baton("train", tmp_path / "m.pt", **flags, random_flip=True).refused("all of --data", "--random-flip")


def test_only_the_rate_the_clipping_and_the_length_may_change(trial):
    held = save_arrays(trial.arrays, trial.folder / "held.safetensors")
    artifact = trial.compile(stages=1)
    flags = trial.run_flags | {"optimizer": "adamw", "val_data": held, "out": trial.new_out(), "resume": True}
    baton("run", artifact, **flags, save_every=3).succeeded()
    changes = {"weight_decay": 0.5, "betas": "0.5,0.9", "warmup": 2, "lr_schedule": "cosine"}
    baton("run", artifact, **flags, **changes).refused(
        "--weight-decay", "--betas", "--warmup", "--lr-schedule"
    )
    other = save_arrays(trial.arrays | {"x": -trial.arrays["x"]}, trial.folder / "other.safetensors")
    baton("run", artifact, **flags | {"val_data": other}).refused("--val-data")
    baton("run", artifact, **flags | {"steps": 6, "lr": 0.01}, clip_norm=1, weight_decay=0.01).succeeded()
