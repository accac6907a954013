"""The operators that an export has for scans, and what they compute.

compiler/ir/operator_ops.td describes them.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

# As runtime/engine/kernels/scans.cc has them.
LIBRARY = torch.library.Library("baton", "FRAGMENT")
LIBRARY.define(
    "linear_attention(Tensor query, Tensor key, Tensor value, Tensor log_decay, Tensor? beta, Tensor starts)"
    " -> Tensor"
)
LIBRARY.define(
    "selective_scan(Tensor input, Tensor delta, Tensor rate, Tensor key, Tensor query, Tensor starts)"
    " -> Tensor"
)
LIBRARY.define("causal_conv(Tensor input, Tensor weight, Tensor? bias, Tensor starts) -> Tensor")
LINEAR_ATTENTION = torch.ops.baton.linear_attention.default
SELECTIVE_SCAN = torch.ops.baton.selective_scan.default
CAUSAL_CONV = torch.ops.baton.causal_conv.default

for operator, like in ((LINEAR_ATTENTION, 2), (SELECTIVE_SCAN, 0), (CAUSAL_CONV, 0)):
    torch.library.register_fake(operator, lambda *x, like=like: x[like].new_empty(x[like].shape), lib=LIBRARY)


def linear_attention(
    query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, beta: Tensor | None, starts: Tensor
) -> Tensor:
    """In chunks, since autograd would otherwise keep a state for each token."""
    query, key = (each.repeat_interleave(value.size(2) // each.size(2), 2) for each in (query, key))
    state = value.new_zeros(len(value), value.size(2), key.size(3), value.size(3))
    operands = [query, key, value, log_decay, starts[..., None, None]]
    operands += [] if beta is None else [beta[..., None]]
    # A decay for each channel takes a cube of numbers for a chunk.
    chunk, outputs = 128 if log_decay.size(3) == 1 else 16, []
    for q, k, v, g, new, *rate in zip(
        *(each.transpose(1, 2).split(chunk, 2) for each in operands), strict=True
    ):
        decayed, sequence = g.cumsum(2), new.cumsum(2)
        sees = (sequence == sequence.mT).tril()[..., None]
        between = (decayed[:, :, :, None] - decayed[:, :, None]).masked_fill(~sees, -math.inf).exp()
        from_start = decayed.exp() * (sequence == 0)
        if rate:
            error = v - (k * from_start) @ state
            v = torch.linalg.solve_triangular(
                rate[0] * scores(k, k, between), rate[0] * error, upper=False, unitriangular=True
            )
        outputs.append((q * from_start) @ state + scores(q, k, between) @ v)
        state = state * from_start[:, :, -1, :, None] + (k * between[:, :, -1]).mT @ v
    return torch.cat(outputs, 2).transpose(1, 2).contiguous()


def scores(query: Tensor, key: Tensor, decay: Tensor) -> Tensor:
    if decay.size(-1) == 1:
        return query @ key.mT * decay[..., 0]
    return (query[:, :, :, None] * key[:, :, None] * decay).sum(-1)


def selective_scan(
    values: Tensor, delta: Tensor, rate: Tensor, key: Tensor, query: Tensor, starts: Tensor
) -> Tensor:
    state = values.new_zeros(())
    outputs = []
    for x, step, k, q, new in zip(
        *(each.unbind(1) for each in (values, delta, key, query, starts)), strict=True
    ):
        state = ((step[..., None] * rate).exp() * state).masked_fill(new[:, None, None], 0) + x[
            ..., None
        ] * k[:, None]
        outputs.append((state * q[:, None]).sum(-1))
    return torch.stack(outputs, 1)


def causal_conv(values: Tensor, weight: Tensor, bias: Tensor | None, starts: Tensor) -> Tensor:
    def windows(tensor: Tensor) -> Tensor:
        return F.pad(tensor, (0, 0, weight.size(1) - 1, 0)).unfold(1, weight.size(1), 1)

    sequence = starts.cumsum(1)[..., None]
    sums = (windows(values) * (windows(sequence) == sequence[..., None]) * weight.float()).sum(-1)
    return (sums if bias is None else sums + bias).to(values.dtype).contiguous()


class ScansInPyTorch(TorchFunctionMode):
    """Lets an export with these operators run, and have gradients."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        own = {LINEAR_ATTENTION: linear_attention, SELECTIVE_SCAN: selective_scan, CAUSAL_CONV: causal_conv}
        return own.get(func, func)(*args, **(kwargs or {}))
