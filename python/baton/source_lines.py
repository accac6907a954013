"""Finds the line of the user's model behind an exception or a guard."""

import traceback
from collections.abc import Iterable
from pathlib import Path
from traceback import FrameSummary
from types import FrameType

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


def module_among(frames: Iterable[FrameType], model: torch.nn.Module) -> str:
    """The first whose method is running there, in words."""
    names = {id(module): name for name, module in model.named_modules()}
    found = (names.get(id(frame.f_locals.get("self"))) for frame in frames)
    return next(filter(None, found), "the model")


def module_of(error: BaseException, model: torch.nn.Module) -> str:
    return module_among(reversed([frame for frame, _ in traceback.walk_tb(error.__traceback__)]), model)


def place_in(model: torch.nn.Module) -> tuple[str, str]:
    """The module and the line that are running now."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return module_among(frames, model), line_among(traceback.extract_stack())


def at(line: str) -> str:
    """The end of a message."""
    return f"\n  at {line}" if line else ""
