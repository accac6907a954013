"""Finds the line of the user's model behind an exception or a guard."""

import traceback
from collections.abc import Iterable
from pathlib import Path
from traceback import FrameSummary

import torch

NOT_THE_MODEL = ("<", *(f"{Path(file).parent}/" for file in (torch.__file__, __file__)))


def is_in_model(file: str) -> bool:
    return not file.startswith(NOT_THE_MODEL) and Path(file).parent != Path(traceback.__file__).parent


def line_among(frames: Iterable[object]) -> str:
    """The innermost of the model's own, or nothing."""
    own = [frame for frame in frames if isinstance(frame, FrameSummary) and is_in_model(frame.filename)]
    return f"{own[-1].filename}:{own[-1].lineno}: {own[-1].line}" if own else ""


def line_of(error: BaseException) -> str:
    return line_among(traceback.extract_tb(error.__traceback__))


def at(line: str) -> str:
    """The end of a message."""
    return f"\n  at {line}" if line else ""
