"""Follows processes and runs from outside."""

import time
from contextlib import suppress

import psutil

PATIENCE_SECONDS = 60


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}"
        time.sleep(0.003)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def steps_done(out):
    with suppress(FileNotFoundError):
        return (out / "metrics.jsonl").read_bytes().count(b'"loss"')
    return 0
