"""The outputs of a forward pass, between the model's own nest and the ranks' flat names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, keystr, tree_flatten_with_path, tree_unflatten

from baton.error import Error


class FlatOutputs:
    """Calls `forward`, and keeps the form of what that returns."""

    def __init__(self, forward: Callable[..., Any], *, is_one_sample: bool) -> None:
        self.is_one_sample = is_one_sample
        self.forward = forward
        self.spec: TreeSpec
        # By flat name: its path, and a tensor's type and number of axes, or else the constant.
        self.leaves: dict[str, tuple[str, torch.dtype | None, Any]] = {}

    def __call__(self, *arguments: Any, **keywords: Any) -> dict[str, Tensor]:
        leaves, self.spec = tree_flatten_with_path(self.forward(*arguments, **keywords))
        self.leaves = {}
        tensors: dict[str, Tensor] = {}
        for index, (path, leaf) in enumerate(leaves):
            is_tensor = isinstance(leaf, Tensor)
            # The compiler keeps a loss exact even where it is no sum over the samples.
            is_first_number = (
                is_tensor and leaf.ndim == 0 and leaf.is_floating_point() and "loss" not in tensors
            )
            name = "loss" if is_first_number else f"output{index}"
            self.leaves[name] = (keystr(path), leaf.dtype, leaf.ndim) if is_tensor else ("", None, leaf)
            tensors |= {name: leaf[None] if self.is_one_sample and leaf.ndim else leaf} if is_tensor else {}
        return tensors

    def nested(self, found: dict[str, Tensor]) -> Any:
        def leaf(name: str, path: str, dtype: torch.dtype | None, rest: Any) -> Any:
            if dtype is None:
                return rest
            if name not in found:
                raise Error(
                    f"the model's output{path} is no single number, and has no samples on its first axis",
                    "return it with the samples first, or leave it out",
                )
            if found[name].ndim == 0:
                return found[name].to(dtype).reshape([1] * rest)
            return found[name][0] if self.is_one_sample else found[name]

        return tree_unflatten([leaf(name, *facts) for name, facts in self.leaves.items()], self.spec)
