"""Rotary embeddings whose frequencies follow the batch's length, where transformers branches on that."""

import bisect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from baton.families.patching import around, replaced

LONGEST = 1 << 31


def kinds_of(module: nn.Module) -> dict[str | None, str]:
    """Those that switch, by the type of layer."""
    kinds = vars(module).get("rope_type", {}) if type(module).__module__.startswith("transformers.") else {}
    by_layer = {None: kinds} if isinstance(kinds, str) else kinds
    return {layer: kind for layer, kind in by_layer.items() if kind == "longrope" or "dynamic" in kind}


def named(name: str, layer: str | None) -> str:
    return f"{layer}_{name}" if layer else name


def frequencies_at(module: Any, layer: str | None, length: int | Tensor, device: torch.device) -> Tensor:
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    compute = ROPE_INIT_FUNCTIONS[kinds_of(module)[layer]]
    frequencies: Tensor = compute(module.config, device, seq_len=length, layer_type=layer)[0]
    return frequencies


def without_branch(
    module: Any, forward: Callable[..., Any], x: Tensor, position_ids: Tensor, layer_type: str | None = None
) -> Any:
    keywords = {"layer_type": layer_type} if layer_type else {}
    if layer_type not in kinds_of(module):
        return forward(x, position_ids, **keywords)
    length, name = position_ids.max() + 1, named("inv_freq", layer_type)
    plain = getattr(module, named("original_inv_freq", layer_type))
    if kinds_of(module)[layer_type] == "longrope":
        settings = module.config.rope_parameters
        limit = (settings[layer_type] if layer_type else settings)["original_max_position_embeddings"]
        chosen = torch.where(length > limit, frequencies_at(module, layer_type, limit + 1, x.device), plain)
    else:
        # They stay stretched for the longest batch until a short one comes. Longer means lower.
        stretched = torch.minimum(getattr(module, name), frequencies_at(module, layer_type, length, x.device))
        chosen = torch.where(length < module.original_max_seq_len, plain, stretched)
        getattr(module, name).copy_(chosen)
    fixed = {layer_type: "default"} if layer_type else "default"
    with replaced(module._buffers, name, chosen), replaced(vars(module), "rope_type", fixed):
        return forward(x, position_ids, **keywords)


def falling_frequency(module: Any, layer: str | None, length: int) -> float:
    """Negated, so that it rises with the length."""
    return -float(frequencies_at(module, layer, length, torch.device("cpu"))[-1])


def catch_up(module: Any, *_: object) -> None:
    """Training changes dynamic RoPE's frequencies, but not the length that transformers notes for them."""
    for layer, kind in kinds_of(module).items():
        if kind == "longrope" or torch.compiler.is_exporting():
            continue
        now = getattr(module, named("inv_freq", layer))
        lengths = range(module.original_max_seq_len, LONGEST)
        key = partial(falling_frequency, module, layer)
        excess = bisect.bisect_left(lengths, -float(now[-1]) * (1 + 1e-6), key=key)
        setattr(module, named("max_seq_len_cached", layer), lengths[excess])


def without_trace(module: Any, forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Only the frequencies of dynamic RoPE stay changed, as in the export."""
    with ExitStack() as undoing:
        for layer, kind in kinds_of(module).items():
            for name in (named(each, layer) for each in ("long_inv_freq", "max_seq_len_cached")):
                undoing.enter_context(replaced(vars(module), name, vars(module).get(name)))
            if kind == "longrope":
                name = named("inv_freq", layer)
                undoing.enter_context(replaced(module._buffers, name, module._buffers[name]))
        catch_up(module)
        return forward(*arguments, **keywords)


def rotary_patches(model: nn.Module, *, exports: bool) -> Iterator[AbstractContextManager[None]]:
    for module in filter(kinds_of, model.modules()):
        yield around(module, "forward", partial(without_branch if exports else without_trace, module))
