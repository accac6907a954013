"""Calls `baton` as a user does, and reads what it leaves."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from safetensors.torch import load_file

from tests.parity.eager import Outcome

TIMEOUT_SECONDS = 120


@dataclass
class Reply:
    command: str
    status: int
    output: str
    errors: str

    def __str__(self):
        return f"exit {self.status}: {self.errors[-1500:].strip()}\nfrom: {self.command}"

    @property
    def text(self):
        return self.output + self.errors

    def succeeded(self):
        assert self.status == 0, str(self)
        return self

    def refused(self, *words):
        """Asserts that the user is blamed, in a message that holds all `words`."""
        assert self.status == 2, f"expected exit 2, got {self}"
        missing = [word for word in words if word.lower() not in self.errors.lower()]
        assert not missing, f"the message lacks {missing}; {self}"
        return self


def command_line(*arguments, **flags):
    """Spells `batch_size=8` as `--batch-size 8`. True is a bare flag, a list repeats it, None omits it."""
    words = ["baton", *map(str, arguments)]
    for name, values in flags.items():
        for value in values if isinstance(values, list) else [values]:
            if value is not None:
                words += ["--" + name.replace("_", "-")] + ([] if value is True else [str(value)])
    return words


@contextmanager
def started(*arguments, **flags):
    """Starts `baton` in a process group of its own, and ends whatever is left of that group afterwards."""
    with subprocess.Popen(
        command_line(*arguments, **flags),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
        # A test run that was started in the background would pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(process, timeout=TIMEOUT_SECONDS):
    command = shlex.join(process.args)
    try:
        output, errors = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        raise AssertionError(f"no end after {timeout} s\nfrom: {command}") from None
    return Reply(command, process.returncode, output, errors)


def baton(*arguments, **flags):
    with started(*arguments, **flags) as process:
        return finish(process)


def read_metrics(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def read_run(out):
    steps = [record for record in read_metrics(out) if "loss" in record]
    assert [record["step"] for record in steps] == list(range(1, len(steps) + 1)), f"steps are {steps}"
    return Outcome([record["loss"] for record in steps], load_file(out / "weights.safetensors"))
