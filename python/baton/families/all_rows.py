"""Runs the code around a vision tower on all slots and all tokens, where it would select or split them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

# The sizes of the images, in a list that an export cannot have.
SIZES: list[int] = []


def mask_in(index: Any) -> Tensor | None:
    """Of `x[mask]` and `x[mask, :]`."""
    first, *rest = index if isinstance(index, tuple) and index else (index,)
    is_mask = isinstance(first, Tensor) and first.dtype == torch.bool
    return (
        first if is_mask and all(isinstance(each, slice) and each == slice(None) for each in rest) else None
    )


def varies(tensor: Tensor) -> bool:
    return tensor.ndim > 0 and isinstance(tensor.size(0), torch.SymInt)


def merged(values: Tensor, mask: Tensor, rows: Tensor) -> Tensor:
    """`rows` has one for each element of the mask, and not only for the true ones."""
    return torch.where(mask[(..., *[None] * (values.ndim - mask.ndim))], rows.reshape(values.shape), values)


class AllRows(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.is_on = False
        # Stands for a permutation that the batch has had already.
        self.identity = torch.empty(0)

    @contextmanager
    def applied(self) -> Iterator[None]:
        own: Any = FakeTensor.tolist

        # No mode sees this method of a fake tensor.
        def tolist(sizes: Tensor) -> Any:
            return SIZES if self.is_on and varies(sizes) else own(sizes)

        # That check would compare the placeholders with the features of all tokens.
        with (
            self,
            patch.object(FakeTensor, "tolist", tolist),
            patch.dict(os.environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1"),
        ):
            yield

    def switching(self, is_on: bool) -> Callable[..., Any]:
        """A wrapper for `around`."""

        def call(method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            before, self.is_on = self.is_on, is_on
            try:
                return method(*arguments, **keywords)
            finally:
                self.is_on = before

        return call

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        own = getattr(self, "on_" + getattr(func, "__name__", "").strip("_"), None) if self.is_on else None
        result = own(*args, **(kwargs or {})) if own else NotImplemented
        return func(*args, **(kwargs or {})) if result is NotImplemented else result

    def on_getitem(self, values: Tensor, index: Any) -> Any:
        if (index[0] if isinstance(index, tuple) and index else index) is self.identity:
            return values
        return NotImplemented if (mask := mask_in(index)) is None else values.flatten(0, mask.ndim - 1)

    def on_setitem(self, values: Tensor, index: Any, rows: Any) -> Any:
        if (mask := mask_in(index)) is None or not isinstance(rows, Tensor) or not varies(rows):
            return NotImplemented
        values.copy_(merged(values, mask, rows))
        return None

    def on_masked_scatter(self, values: Tensor, mask: Tensor, rows: Tensor) -> Any:
        return merged(values, mask, rows)

    def on_argsort(self, order: Tensor, *_: Any, **_keywords: Any) -> Any:
        return order if order is self.identity else NotImplemented

    def on_split(self, rows: Tensor, sizes: Any = None, *_: Any, **_keywords: Any) -> Any:
        return (rows,) if sizes is SIZES else NotImplemented

    def on_unbind(self, rows: Tensor, dim: int = 0) -> Any:
        return (rows,) if dim == 0 and varies(rows) else NotImplemented

    def on_len(self, rows: Tensor) -> Any:
        """As `list` asks for it."""
        return 1 if varies(rows) else NotImplemented

    def on_conv3d(
        self, patches: Tensor, weight: Tensor, bias: Tensor | None, _stride: Any, padding: Any, *_: Any
    ) -> Any:
        """A filter as large as its input is a matmul, which is much faster."""
        if patches.shape[1:] != weight.shape[1:] or any(padding):
            return NotImplemented
        return F.linear(patches.flatten(1), weight.flatten(1), bias)[..., None, None, None]
