"""peft's LoRA on the matrices of experts, which it would add to the whole weights in each call."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from baton.families.patching import around, replaced

# By the id of a weight: the two matrices of each adapter, for each expert, and its scale.
Factors = dict[int, list[tuple[Tensor, Tensor, float]]]


@contextmanager
def activated(wrapper: Any, factors: Factors, _own: object, adapters: list[str]) -> Iterator[None]:
    layer, weight = wrapper.get_base_layer(), wrapper.get_param()
    adapters = [name for name in adapters if name in wrapper.lora_A]
    implementation = getattr(getattr(layer, "config", None), "_experts_implementation", None)
    if weight.ndim == 3 and implementation == "grouped_mm" and hasattr(layer, "is_transposed"):
        factors[id(weight)] = [wrapper.get_delta_factors(name) for name in adapters]
        yield
        del factors[id(weight)]
    else:
        with replaced(
            layer._parameters, wrapper.parameter_name, sum(map(wrapper.get_delta_weight, adapters), weight)
        ):
            yield


def grouped_linear(
    factors: Factors, own: Callable[..., Tensor], tokens: Tensor, weight: Tensor, ends: Tensor, **given: Any
) -> Tensor:
    """The tokens pass through both matrices, so no gradient is as large as the experts."""
    out = own(tokens, weight, ends, **given)
    # PyTorch's own refuses most ranks.
    multiply = torch.ops.transformers.grouped_mm_fallback
    for left, right, scale in factors.get(id(weight), ()):
        first, second = (left, right) if given["is_transposed"] else (right.mT, left.mT)
        out = out + multiply(multiply(tokens.type_as(first), first, ends) * scale, second, ends)
    return out


def adapter_patches(model: nn.Module, *, exports: bool) -> Iterator[AbstractContextManager[None]]:
    layers = sys.modules.get("peft.tuners.lora.layer")
    wrappers = (
        [each for each in model.modules() if isinstance(each, layers.ParamWrapper)]
        if layers and exports
        else []
    )
    factors: Factors = {}
    for wrapper in wrappers:
        yield around(wrapper, "_activate_lora", partial(activated, wrapper, factors))
    if wrappers and (experts := sys.modules.get("transformers.integrations.moe")):
        yield replaced(
            vars(experts), "_grouped_linear", partial(grouped_linear, factors, experts._grouped_linear)
        )
