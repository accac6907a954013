"""Input that is too deep, too long or too many is refused by name, and a full /dev/shm is called that."""

import shutil
import subprocess
import zipfile

import pytest
from safetensors.torch import save_file

from tests.parity.command import baton, command_line
from tests.parity.models import Mlp
from tests.parity.trial import TWO, Trial

DEEP = "[" * 200_000 + "]" * 200_000


@pytest.mark.parametrize("flag", ["costs", "device_description"])
def test_deep_json_in_a_flags_file(trial, flag):
    (trial.folder / "deep.json").write_text(f'{{"version": {DEEP}}}')
    trial.assert_refused("deep.json", "nested", **{flag: trial.folder / "deep.json"})


def test_deep_json_in_weights(trial):
    weights, index = trial.folder / "deep.safetensors", trial.folder / "index.json"
    save_file(trial.model.state_dict(), weights, {"baton.preparation": f'{{"--resize": {DEEP}}}'})
    trial.assert_refused("deep.safetensors", "nested", init_from=weights)
    trial.call("eval", weights=weights).refused("deep.safetensors", "nested")
    index.write_text(f'{{"weight_map": {{"a": {DEEP}}}}}')
    trial.assert_refused("index.json", init_from=index)


def test_deep_json_in_an_exported_program(tmp_path):
    trial = Trial(tmp_path, Mlp(), form="pt2")
    with zipfile.ZipFile(trial.model_file) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(trial.model_file, "w") as archive:
        for name, record in records.items():
            archive.writestr(name, DEEP if name.endswith("models/model.json") else record)
    trial.assert_refused(trial.model_file.name, "nested")


def test_a_report_passes_over_deep_json(trial):
    trial.train().succeeded()
    for name in ("metrics.jsonl", "statistics.jsonl"):
        with (trial.out / name).open("a") as file:
            file.write(f'{{"peak_tensor_bytes": {DEEP}}}\n')
    (trial.out / "layout.json").write_text(f'{{"replicas": [{DEEP}, {DEEP}]}}')
    baton("report", trial.out, output=trial.folder / "report.html").succeeded()


LONG = {
    "key": ("flags.toml", lambda: "k" * 200_000 + " = 1", "unknown key"),
    "table": ("flags.toml", lambda: "[" + "k." * 100_000 + "k]", "names a table"),
    "config": ("flags.toml", lambda: "k" * 300_000, "256 KiB"),
    "line": ("rows.csv", lambda: "label,a\n1," + "7" * (33 << 20), "line 2 of"),
    "cells": ("rows.csv", lambda: "label" + ",a" * (1 << 20), "cells"),
    "cell": ("rows.csv", lambda: "label,a\n1," + "1.\u00a0" * (1 << 20), "64 KiB"),
    "record": ("rows.jsonl", lambda: '{"x": [' + "1," * (33 << 20), "64 MiB"),
}


@pytest.mark.parametrize("kind", LONG)
def test_what_is_too_long(tmp_path, kind):
    name, text, words = LONG[kind]
    (tmp_path / name).write_text(text())
    flag = "config" if name.endswith(".toml") else "data"
    reply = baton("sample", output=tmp_path / "seen", **{flag: tmp_path / name}).refused(name, words)
    assert len(reply.errors) < 1000


def test_a_record_may_hold_a_million_objects(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"x": [1, 2], "spans": [' + "{}," * 10**6 + "{}]}")
    assert (
        "x  i64[n,2]"
        in baton("sample", data=tmp_path / "rows.jsonl", output=tmp_path / "seen").succeeded().output
    )


def test_too_many_ranks(trial):
    many = {"replicas": 60_000, "batch_size": 60_000}
    trial.assert_refused("60000 ranks", "one host", **many)
    trial.call("check", **many).refused("60000 ranks", "one host")
    trial.call("compile", **many, output=trial.folder / "many").refused("60000 replicas", "baton plan")
    trial.call("plan", **many).succeeded()
    artifact = trial.compile(replicas=1025, batch_size=1025)
    baton("run", artifact, **trial.run_flags, out=trial.new_out()).refused("1025 ranks", "--nodes")


@pytest.mark.parametrize("command", ["train", "run"])
def test_a_full_dev_shm(trial, command):
    private = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    model, flags = (
        (trial.model_file, trial.flags(**TWO))
        if command == "train"
        else (trial.compile(**TWO), trial.run_flags)
    )
    script = 'mount -t tmpfs -o size=4k tmpfs /dev/shm && head -c 4096 /dev/zero > /dev/shm/all && exec "$@"'
    words = command_line(command, model, **flags, out=trial.new_out())
    reply = subprocess.run(
        [*private, "sh", "-c", script, "sh", *words], capture_output=True, text=True, timeout=120
    )
    assert (reply.returncode, "/dev/shm is full" in reply.stderr) == (2, True), reply.stderr
