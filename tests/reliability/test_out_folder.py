"""A run destroys nothing in its folder before it has something better, and nothing of another's."""

import shutil

import pytest
import torch
from safetensors.torch import save_file

from tests.parity.command import baton, read_run
from tests.parity.models import Mlp
from tests.parity.trial import Trial
from tests.reliability.store import STORED


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_files_of_the_user_are_never_replaced_or_removed(trial):
    artifact, out = trial.compile(stages=1), trial.new_out()
    flags = trial.run_flags | {"out": out, "overwrite": True, "save_every": 1, "keep": 1}
    baton("run", artifact, **flags).succeeded()
    for name, text in [
        ("layout.json", "{}"),
        ("statistics.jsonl", "mine"),
        ("metrics.jsonl", '{"loss": 1}\n'),
        ("checkpoints/step-00000002/manifest.json", "{}"),
    ]:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text(text)
        baton("run", artifact, **flags).refused(name, "Baton did not write")
        assert (out / name).read_text() == text
        (out / name).unlink()
    for name in ("weights.safetensors", "best.safetensors"):
        save_file(trial.model.state_dict(), out / name, {"format": "pt"})
        baton("run", artifact, **flags, val_split=0.25).refused(name, "Baton did not write")
        (out / name).unlink()

    own = ["best.safetensors", "trained.onnx", "tensorboard/notes.baton", "model/config.json"]
    own += [f"checkpoints/step-{step:08}/model.pth" for step in (3, 500)]
    for name in own:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text("mine")
    baton("run", artifact, **flags | {"steps": 4}).succeeded()
    assert all((out / name).read_text() == "mine" for name in own)


def test_an_overwritten_run_is_kept_until_the_new_one_has_finished(trial):
    flags = {"val_data": shutil.copy(trial.data_file, trial.folder / "held.safetensors"), "stages": 2}
    trial.train(**flags, steps=9, save_every=3).succeeded()
    out, first = trial.out, contents(trial.out)
    good = trial.arrays["x"].clone()

    trial.arrays["x"][0] = torch.nan
    trial.replace_data()
    assert trial.train(out, **flags, overwrite=True).status == 1
    assert contents(out) == first

    trial.replace_data(x=good.index_fill(0, torch.tensor(20), torch.nan))
    assert "baton.earlier" in trial.train(out, **flags, overwrite=True).errors
    assert set(first.values()) <= set(contents(out).values())
    assert [folder.name for folder in (out / "checkpoints").iterdir()] == ["step-00000002"]

    trial.assert_result(trial.train(out, **flags, steps=2, resume=True), trial.eager(steps=2))
    assert not (out / "baton.earlier").exists()


def test_a_trained_onnx_file_is_replaced_only_if_a_run_wrote_it(tmp_path):
    trial = Trial(tmp_path, Mlp(), form="onnx-legacy")
    trial.train().succeeded()
    first = (trial.out / "trained.onnx").read_bytes()
    trial.train(trial.out, overwrite=True, lr=0.1).succeeded()
    assert (trial.out / "trained.onnx").read_bytes() != first
    shutil.copy(trial.model_file, trial.out / "trained.onnx")
    trial.train(trial.out, overwrite=True).refused("trained.onnx", "Baton did not write")


@pytest.mark.parametrize("name", ["v1-shard-none", "v2-shard-full"])
def test_the_folder_of_an_earlier_release_can_be_overwritten(tmp_path, name):
    stored = STORED / name
    out = shutil.copytree(stored / "run", tmp_path / "run")
    baton(
        "run", stored / "model.baton", data=stored / "data.safetensors", out=out, overwrite=True
    ).succeeded()
    assert len(read_run(out).losses) == 2
    assert not list(out.glob("checkpoints/*"))
