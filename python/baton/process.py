"""Runs the `baton` program, and turns its endings into exceptions."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from baton.error import Error
from baton.programs import program
from baton.spelling import check_words

REFUSED = 2


def failure(status: int, complaints: str) -> Exception:
    text = complaints[max(0, complaints.find("error: ")) :].removeprefix("error: ").strip()
    if status != REFUSED:
        return RuntimeError(text or f"baton ended with status {status}")
    message, _, remedy = text.partition("\nhelp: ")
    return Error(message, remedy)


def call(words: Sequence[str | Path], accepted: Sequence[int] = (0,)) -> subprocess.CompletedProcess[str]:
    check_words(words)
    reply = subprocess.run(
        [program(), *words], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if reply.returncode not in accepted:
        raise failure(reply.returncode, reply.stderr)
    sys.stderr.write(reply.stderr)
    return reply
