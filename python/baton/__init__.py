"""Trains a live PyTorch module on any layout. The compiler and the ranks run as processes of their own."""

from typing import TYPE_CHECKING, Any

from baton.commands import check, compile, evaluate, plan
from baton.engine import Engine
from baton.error import Error
from baton.results import Plan, Run, Step
from baton.training import train

if TYPE_CHECKING:
    from baton.trainer import Trainer as Trainer

__all__ = ["Engine", "Error", "Plan", "Run", "Step", "check", "compile", "evaluate", "plan", "train"]


def __getattr__(name: str) -> Any:
    """Only `Trainer` needs transformers, which takes seconds to import."""
    if name != "Trainer":
        raise AttributeError(f"module 'baton' has no attribute '{name}'")
    from baton.trainer import Trainer

    return Trainer
