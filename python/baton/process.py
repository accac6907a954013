"""Runs the `baton` program, and turns its messages into warnings and exceptions."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from baton.error import Error
from baton.programs import program
from baton.progress import tell
from baton.spelling import check_words

REFUSED = 2


def environment(**more: str) -> dict[str, str]:
    return os.environ | {"BATON_JSON_MESSAGES": "1"} | more


class Messages:
    """The program's standard error. Warnings are shown as they come, and so is what a library prints."""

    def __init__(self) -> None:
        self.unfinished = b""
        self.errors: list[dict[str, str]] = []

    def take(self, more: bytes) -> None:
        *lines, self.unfinished = (self.unfinished + more).split(b"\n")
        for line in lines:
            try:
                message = json.loads(line)
            except ValueError:
                message = None
            match message:
                case {"error": _, "help": _}:
                    self.errors.append(message)
                case {"warning": text} | {"progress": text}:
                    tell(text.removesuffix("\n"))
                case {"stopped": _}:
                    pass
                case _:
                    tell(line.decode(errors="replace"))

    def failure(self, status: int) -> Exception:
        if not self.errors:
            return RuntimeError(f"baton ended with status {status}")
        error = Error(self.errors[0]["error"], self.errors[0]["help"])
        return error if status == REFUSED else RuntimeError(str(error))


def call(words: Sequence[str | Path], accepted: Sequence[int] = (0,)) -> subprocess.CompletedProcess[str]:
    check_words(words)
    reply = subprocess.run(
        [program(), *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env=environment(),
    )
    messages = Messages()
    messages.take(reply.stderr.encode())
    if reply.returncode not in accepted:
        raise messages.failure(reply.returncode)
    return reply
