"""An optimizer's state for one weight, under the kinds of a checkpoint."""

import json
from typing import Any
from urllib.parse import quote, unquote

import torch
from torch import Tensor

from baton.optim.symbols import Untraceable

State = dict[str, Any]
HALVES = (torch.float16, torch.bfloat16)
FUSED_KINDS = {"exp_avg": "first_moment", "momentum_buffer": "first_moment", "exp_avg_sq": "second_moment"}
NUMBER_TYPES = {"int": int, "float": float}


def master_type(dtype: torch.dtype, weight: Tensor) -> torch.dtype:
    """The ranks update a weight of half precision in float32."""
    return torch.float32 if dtype in HALVES and dtype == weight.dtype else dtype


def kind_of(key: str, value: Any, weight: Tensor, *, is_elementwise: bool) -> str:
    """A number's kind has its type, and a constant's its value."""
    if not isinstance(key, str) or not isinstance(value, Tensor | int | float | str | None):
        raise Untraceable(
            f"keeps a {type(value).__name__} in its state, as {key!r}",
            "keep only tensors, numbers and strings there, each under a name of its own",
        )
    name = quote(key, safe="")
    if isinstance(value, Tensor):
        return f"state.{name}" if is_elementwise and value.shape == weight.shape else f"whole.{name}"
    if isinstance(value, bool | str | None):
        return f"whole.{name}={quote(json.dumps(value), safe='')}"
    return f"whole.{name}={'int' if isinstance(value, int) else 'float'}"


def pieces_of(state: State, weight: Tensor, function: dict[str, Any]) -> dict[str, Tensor]:
    def tensor_of(value: Any) -> Tensor:
        is_number = isinstance(value, int | float)
        return (
            value
            if isinstance(value, Tensor)
            else torch.tensor(value if is_number else 0, dtype=torch.float64)
        )

    if "fused" in function:
        kinds = FUSED_KINDS | {"step": "whole.step"}
        return {
            kinds[key]: tensor_of(value) for key, value in state.items() if key in kinds and value is not None
        }
    return {
        kind_of(key, value, weight, is_elementwise=function["elementwise"]): tensor_of(value)
        for key, value in state.items()
    }


def state_from(pieces: dict[str, Tensor], weight: Tensor) -> State:
    """As an eager loop would leave it."""
    device = "cpu" if weight.is_meta else weight.device
    names = {
        "second_moment": "exp_avg_sq",
        "first_moment": "exp_avg" if len(pieces) > 1 else "momentum_buffer",
    }
    state: State = {}
    for kind, piece in pieces.items():
        name, _, suffix = names.get(kind, kind.partition(".")[2]).partition("=")
        if suffix:
            value = (
                NUMBER_TYPES[suffix](piece.item()) if suffix in NUMBER_TYPES else json.loads(unquote(suffix))
            )
        elif piece.ndim == 0 and kind not in names:
            value = piece.float() if "second_moment" in pieces else piece
        else:
            value = piece.to(
                device, weight.dtype if piece.dtype == master_type(weight.dtype, weight) else None
            )
        state[unquote(name)] = value
    return state
