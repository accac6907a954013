"""Baton's operators in place of the scans that transformers spells out as loops."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baton.families.patching import around, modeling_files, replaced
from baton.scan_operators import CAUSAL_CONV, LINEAR_ATTENTION, SELECTIVE_SCAN

Original = Callable[..., Any]
# A cache asks for these, and the operators have no state to take or give.
STATES = (
    "initial_state",
    "initial_states",
    "output_final_state",
    "return_last_state",
    "return_final_states",
    "state",
    "return_state",
)


def starts_of(values: Tensor, given: dict[str, Any]) -> Tensor:
    """`values` has the sequences and their tokens first. Packed ones come as the GPU kernels take them."""
    positions = torch.arange(values.size(1), device=values.device)
    starts = (positions == 0).expand(values.size(0), -1)
    if (numbers := given.get("seq_idx")) is not None:
        starts = starts | (numbers != F.pad(numbers, (1, 0))[:, :-1])
    if (bounds := given.get("cu_seqlens")) is not None:
        starts = starts | (positions[:, None] == bounds).any(-1)
    return starts


def causal_conv(
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    **given: Any,
) -> Tensor:
    from transformers.activations import ACT2FN

    values = hidden_states.mT
    out: Tensor = CAUSAL_CONV(values, weight, bias, starts_of(values, given))
    return (ACT2FN[activation](out) if activation else out).mT


def delta_rule(
    query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, **given: Any
) -> tuple[Tensor, None]:
    def scaled(vectors: Tensor, scale: float) -> Tensor:
        if given.get("use_qk_l2norm_in_kernel"):
            return vectors * ((vectors * vectors).sum(-1, keepdim=True).add(1e-6).rsqrt() * scale)
        return vectors * scale

    out = LINEAR_ATTENTION(
        scaled(query.float(), query.size(-1) ** -0.5),
        scaled(key.float(), 1),
        value.float(),
        g.float() if g.ndim == 4 else g.float()[..., None],
        beta.float(),
        starts_of(value, given),
    )
    return out.type_as(query), None


def selective_scan(
    hidden_states: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, **given: Any
) -> Tensor:
    values, delta = hidden_states.mT, dt.mT
    if given.get("delta_bias") is not None:
        delta = delta + given["delta_bias"].type_as(delta)
    delta = (F.softplus(delta) if given.get("delta_softplus") else delta).float()
    out: Tensor = SELECTIVE_SCAN(
        delta * values, delta, A.float(), B.mT.float(), C.mT.float(), starts_of(values, {})
    ).type_as(values)
    if given.get("D") is not None:
        out = out + values * given["D"]
    return (out if given.get("z") is None else out * F.silu(given["z"].mT)).mT


def chunk_scan(hidden_states: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, **given: Any) -> Tensor:
    if given.get("dt_bias") is not None:
        dt = dt + given["dt_bias"].type_as(dt)
    dt = F.softplus(dt) if given.get("dt_softplus") else dt
    delta, values = dt.clamp(*given.get("dt_limit", (0, math.inf))).float()[..., None], hidden_states.float()
    out: Tensor = LINEAR_ATTENTION(
        C.float(), B.float(), values * delta, delta * A.float()[:, None], None, starts_of(values, given)
    )
    return out if given.get("D") is None else out + values * given["D"][:, None]


def decaying_sums(values: Tensor, log_decay: Tensor, starts: Tensor) -> Tensor:
    """Mamba's scan, with a state of one number."""
    ones = values.new_ones(*values.shape[:2], 1)
    sums: Tensor = SELECTIVE_SCAN(values, log_decay, values.new_ones(values.size(2), 1), ones, ones, starts)
    return sums


def rg_lru(
    _original: Original, hidden_states: Tensor, recurrent_gate: Tensor, reset: Tensor, **_: Any
) -> tuple[Tensor, None]:
    """RecurrentGemma's."""
    log_decay = recurrent_gate.float().clamp(min=torch.finfo(torch.float32).tiny).log()
    sums = decaying_sums(hidden_states.float(), log_decay, starts_of(hidden_states, {}) | reset[..., 0])
    return sums.type_as(hidden_states), None


def wkv(time_decay: Tensor, time_first: Tensor, key: Tensor, value: Tensor, **_: Any) -> tuple[Tensor, None]:
    """RWKV's is a quotient of two such scans. Their states are scaled by the largest term, which cancels."""
    rate, keys, values = -time_decay.float().exp(), key.float(), value.float()
    elapsed = rate * torch.arange(keys.size(1), device=keys.device)[:, None]
    largest = ((keys - elapsed).cummax(1).values + elapsed).detach()
    before = F.pad(largest, (0, 0, 1, 0), value=-1e30)[:, :-1]
    kept, added, starts = before + rate - largest, (keys - largest).exp(), starts_of(keys, {})
    scale = torch.maximum(before, keys + time_first).detach()

    def weighted(terms: Tensor | float) -> Tensor:
        earlier = F.pad(decaying_sums(added * terms, kept, starts), (0, 0, 1, 0))[:, :-1]
        return (before - scale).exp() * earlier + (keys + time_first - scale).exp() * terms

    return (weighted(values) / weighted(1.0)).type_as(key), None


def lightning_attention(
    module: Any, _original: Original, hidden_states: Tensor, attention_mask: Tensor | None = None, **_: Any
) -> tuple[Tensor, None]:
    """MiniMax's has its loop within forward."""
    projected = module.act_fn(module.qkv_proj(hidden_states))
    if attention_mask is not None:
        projected = projected * attention_mask[..., None].type_as(projected)
    query, key, value = projected.float().unflatten(-1, (-1, 3, module.head_dim)).unbind(3)
    log_decay = -module.slope_rate.float()[:, 0].expand(*value.shape[:3], 1)
    out = LINEAR_ATTENTION(query, key, value, log_decay, None, starts_of(value, {})).type_as(projected)
    return module.out_proj(module.output_gate(hidden_states).sigmoid() * module.norm(out.flatten(2))), None


# With the axis of the tokens in their operands.
FUNCTIONS: dict[str, tuple[Original, int]] = {
    "causal_conv1d_fn": (causal_conv, 2),
    "torch_chunk_gated_delta_rule": (delta_rule, 1),
    "chunk_kimi_delta_attention": (delta_rule, 1),
    "mamba_selective_scan": (selective_scan, 2),
    "mamba2_chunk_scan": (chunk_scan, 1),
    "rwkv_linear_attention": (wkv, 1),
}


def unless_cached(own: Original, original: Original, *operands: Any, **given: Any) -> Any:
    has_state = any(given.get(name) is not None and given[name] is not False for name in STATES)
    return (original if has_state else own)(*operands, **given)


def sequence_by_sequence(original: Original, axis: int, *operands: Any, **given: Any) -> Any:
    """transformers' own loops pass over the bounds of packed sequences, which its GPU kernels keep."""
    if given.get("seq_idx") is None and given.get("cu_seqlens") is None:
        return original(*operands, **given)

    def call_on(row: int, tokens: slice) -> Tensor:
        def part(value: Any) -> Any:
            has_tokens = isinstance(value, Tensor) and value.ndim > 2
            return (
                value[row : row + 1].transpose(1, axis)[:, tokens].transpose(1, axis) if has_tokens else value
            )

        others = {name: part(value) for name, value in given.items() if name not in ("seq_idx", "cu_seqlens")}
        result = original(*map(part, operands), **others)
        return result if isinstance(result, Tensor) else result[0]

    rows = []
    for row, marks in enumerate(starts_of(operands[0].transpose(1, axis), given)):
        bounds = pairwise([*marks.nonzero().flatten().tolist(), None])
        rows.append(torch.cat([call_on(row, slice(*each)) for each in bounds], axis))
    return (torch.cat(rows), None) if "beta" in given else torch.cat(rows)


def scan_patches(model: nn.Module, *, exports: bool) -> Iterator[AbstractContextManager[None]]:
    for names in modeling_files(model):
        for name in FUNCTIONS.keys() & names.keys():
            own, axis = FUNCTIONS[name]
            original = names[name]
            yield replaced(
                names,
                name,
                partial(unless_cached, own, original)
                if exports
                else partial(sequence_by_sequence, original, axis),
            )
    for module in model.modules() if exports else ():
        if type(module).__name__ == "RecurrentGemmaRglru":
            yield around(module, "_rnn_scan", rg_lru)
        elif type(module).__name__ == "MiniMaxLightningAttention":
            yield around(module, "forward", partial(lightning_attention, module))
