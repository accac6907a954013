"""A generated kernel that is wrong gives way to LibTorch's operations."""

import ctypes
import os
import struct

import pytest

from tests.parity.command import baton
from tests.parity.models import Wired
from tests.parity.trial import Trial

FACTOR = 1.2345678


def checksum(data):
    library = ctypes.CDLL(f"{os.environ['BATON_LIBRARIES']}/lib/libxxhash.so")
    library.XXH3_64bits.restype = ctypes.c_uint64
    return struct.pack("Q", library.XXH3_64bits(data, ctypes.c_size_t(len(data))))


def spoil(artifact, right, wrong):
    """Changes the program's machine code, and mends the checksums. The program is the first section."""
    old = artifact.read_bytes()
    assert right in old
    new = old.replace(right, wrong)
    start, size = struct.unpack_from("QQ", old, 24)
    manifest = old[start : start + size]
    words = struct.unpack(f"{size // 8}Q", manifest[: size // 8 * 8])
    end = next(64 + word for word in words if checksum(old[64 : 64 + word]) in manifest and word > 0)
    manifest = manifest.replace(checksum(old[64:end]), checksum(new[64:end]))
    header = old[:40] + checksum(manifest)
    artifact.write_bytes(
        header + checksum(header) + old[56:64] + new[64:end] + old[end:start] + manifest + old[start + size :]
    )


@pytest.fixture
def trial(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Trial(tmp_path, Wired(lambda m, x: m.b((m.a(x) * FACTOR).tanh() + x)))


def train(trial, artifact):
    reply = baton("run", artifact, **trial.run_flags, emulate_gpu=True, out=trial.new_out())
    return trial.assert_result(reply, trial.eager()).errors


@pytest.mark.parametrize(
    ("right", "wrong", "finding"),
    [
        (struct.pack("f", FACTOR), struct.pack("f", 1.25), "disagrees with LibTorch"),
        # From `pop rbx; pop r12` to an instruction that is none.
        (bytes.fromhex("5b415c"), bytes.fromhex("0f0b90"), "faults"),
    ],
    ids=["wrong", "faulting"],
)
def test_a_bad_kernel_is_replaced_and_named(trial, right, wrong, finding):
    artifact = trial.compile(device="cuda", stages=1, replicas=2)
    assert train(trial, artifact) == ""
    spoil(artifact, right, wrong)
    said = train(trial, artifact)
    assert said.count(finding) == 1
    assert "LibTorch's operations run instead" in said


def test_the_verdicts_are_cached(trial, monkeypatch):
    artifact = trial.compile(device="cuda")
    train(trial, artifact)
    (entry,) = (trial.folder / "cache/baton/kernels").iterdir()
    entry.write_text("s" + entry.read_text()[1:])
    assert "kernel0 of " in (said := train(trial, artifact))
    assert "is slower than LibTorch" in said
    monkeypatch.setenv("BATON_NO_CACHE", "1")
    assert train(trial, artifact) == ""
