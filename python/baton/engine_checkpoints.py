"""An Engine's checkpoint: a run's, and beside it what only the optimizer object has."""

import json
import shutil
from pathlib import Path
from typing import Any

import safetensors

from baton.data import write_arrays
from baton.error import Error, summary_of
from baton.live import LiveModel, Pieces, flat_pieces, read_pieces, unnoticed
from baton.optim.tracing import set_setting
from baton.process import call

GROUPS, FROZEN_STATE = "optimizer.json", "frozen-state.safetensors"
OWN_FILES = ("manifest.json", "rank-*.safetensors", GROUPS, FROZEN_STATE)
# How a run names the optimizers whose state is that of torch.optim's.
NAMES_OF_FLAGS = {
    "sgd": "SGD",
    "sgd with --momentum": "SGD",
    "adam": "Adam",
    "adamw": "AdamW",
    "adafactor": "Adafactor",
}


def draft_of(folder: Path) -> Path:
    """The ranks write there, so that an earlier checkpoint stays whole until the new one is."""
    for each in (folder, draft := folder.with_name(f".{folder.name}.partial")):
        foreign = [file for file in each.glob("*") if not any(map(file.match, OWN_FILES))]
        if each.is_file() or (each == folder and foreign):
            raise Error(
                f"{foreign[0] if foreign else each} is no part of a checkpoint", "save to a folder of its own"
            )
    return draft


def commit(draft: Path, folder: Path, live: LiveModel) -> None:
    assert live.optimizer
    with unnoticed():
        frozen = {
            held.names[0]: live.optimizer.pieces(held.tensor)
            for key, held in live.held.items()
            if key not in live.trained
        }
        if pieces := flat_pieces(frozen):
            write_arrays(pieces, draft / FROZEN_STATE)
    (draft / GROUPS).write_text(json.dumps({"version": 1, "groups": live.optimizer.numbers()}))
    earlier = folder.with_name(f".{folder.name}.earlier")
    if folder.exists():
        shutil.rmtree(earlier, ignore_errors=True)
        folder.rename(earlier)
    draft.rename(folder)
    shutil.rmtree(earlier, ignore_errors=True)


def load(folder: Path, live: LiveModel, scratch: Path) -> int:
    """Returns its step."""
    file = scratch / "loaded.safetensors"
    call(["export", folder, "--state", f"--output={file}"])
    with safetensors.safe_open(file, "pt") as opened:
        settings = opened.metadata()
    pieces = read_pieces(file)
    file.unlink()
    if (folder / FROZEN_STATE).exists():
        for name, kinds in read_pieces(folder / FROZEN_STATE).items():
            pieces[name] |= kinds
    groups = read_groups(folder / GROUPS)
    for kinds in pieces.values():
        # Before version 3, every weight had the count of the run's steps that were not skipped.
        if "second_moment" in kinds:
            kinds.setdefault("whole.step", int(settings["step"]) - pieces[""]["counters"][2])
    check_fit(folder, pieces, settings["--optimizer"], groups, live)
    live.load(pieces)
    if live.optimizer:
        for group, numbers in zip(live.optimizer.optimizer.param_groups, groups, strict=False):
            for key, value in numbers.items():
                set_setting(live.optimizer.optimizer, group, key, value)
    return int(settings["step"])


def read_groups(file: Path) -> list[dict[str, float]]:
    try:
        groups = json.loads(file.read_bytes())["groups"] if file.exists() else []
        return [{key: value + 0 for key, value in group.items()} for group in groups]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise Error(
            f"cannot read the optimizer's groups in {file}: {summary_of(error)}",
            "restore it from a copy, or remove it to keep the hyperparameters that the optimizer has",
        ) from error


def check_fit(folder: Path, pieces: Pieces, optimizer: str, groups: list[Any], live: LiveModel) -> None:
    def refuse(what: str) -> None:
        raise Error(
            f"the checkpoint {folder} {what}", "make them alike, or take only the weights with `baton export`"
        )

    shapes = {name: held.tensor.shape for held in live.held.values() for name in held.names}
    values = {name: kinds["value"] for name, kinds in pieces.items() if "value" in kinds}
    for name, value in values.items():
        if shapes.get(name) != value.shape:
            own = f"as {list(shapes[name])}" if name in shapes else "lacks it"
            refuse(f"has '{name}' as {list(value.shape)}, and the model {own}")
    for held in (live.held[key] for key in live.trains_now()):
        if not values.keys() & held.names:
            refuse(f"lacks '{held.names[0]}'")
    if live.optimizer and NAMES_OF_FLAGS.get(optimizer, optimizer) != live.optimizer.name:
        refuse(f"is of the optimizer {optimizer}, and not of {live.optimizer.name}")
    if live.optimizer and groups and len(groups) != len(live.optimizer.optimizer.param_groups):
        refuse(f"has {len(groups)} parameter groups")
