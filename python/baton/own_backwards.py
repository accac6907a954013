"""Finds the autograd.Functions of transformers that an export may lose, since they only save memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any
from unittest.mock import MagicMock, patch

import torch
from torch import Tensor

# A backward that clips or masks only shows on small or large values.
SCALES = (1e-3, 1.0, 1e3)


def is_derivative_of_forward(function: Any) -> bool:
    """For an activation: one tensor in, and one of its shape out."""
    generator = torch.Generator().manual_seed(0)
    for scales in product(SCALES, SCALES):
        x, gradient = (
            scale * torch.randn(2, 8, 16, generator=generator, dtype=torch.float64) for scale in scales
        )
        x.requires_grad_()
        try:
            own, derived = (
                torch.autograd.grad(output, x, gradient)[0]
                for output in (function.apply(x), function.forward(MagicMock(), x))
            )
        except (RuntimeError, TypeError, ValueError, IndexError):
            return False
        if not torch.allclose(own, derived, rtol=1e-6, atol=1e-6 * scales[1]):
            return False
    return True


@contextmanager
def clearing_activations(suspects: list[str]) -> Iterator[None]:
    """Around an export on the meta device, which has no gradients of its own to compare."""
    apply: Any = vars(torch.autograd.Function)["apply"]
    is_activation: dict[type, bool] = {}

    def noting_apply(function: type, *arguments: Any, **keywords: Any) -> Any:
        takes_one = len(arguments) == 1 and isinstance(arguments[0], Tensor) and not keywords
        is_activation[function] = takes_one and is_activation.get(function, True)
        return apply.__get__(None, function)(*arguments, **keywords)

    with patch.object(torch.autograd.Function, "apply", classmethod(noting_apply)):
        yield
    for function, takes_one in is_activation.items():
        if (
            takes_one
            and function.__module__.startswith("transformers.")
            and is_derivative_of_forward(function)
        ):
            suspects[:] = [each for each in suspects if each != f"the backward of {function.__qualname__}"]
