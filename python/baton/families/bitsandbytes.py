"""Lets layers in bitsandbytes' 4 bits export as plain ones, whose weights the ranks read packed."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

from baton.error import Error
from baton.families.patching import replaced
from baton.flags import Flags


def quantized_layers(model: nn.Module) -> dict[str, Any]:
    layers = sys.modules.get("bitsandbytes.nn")
    if layers is None or not isinstance(model, nn.Module):
        return {}
    for name, module in model.named_modules():
        if isinstance(module, layers.Linear8bitLt):
            raise Error(
                f"{name} is in bitsandbytes' 8 bits, which also round the activations",
                "load the model with load_in_4bit=True, or load it plain and pass quantize='int8'",
            )
    found = {name: each for name, each in model.named_modules() if isinstance(each, layers.Linear4bit)}
    for name, layer in found.items():
        if getattr(layer.weight, "quant_state", None) is None:
            raise Error(f"{name} is not quantized yet", "move the model to its device first, with model.to()")
    return found


def decoding_forward(layer: Any, x: Tensor) -> Tensor:
    dtype = layer.compute_dtype or x.dtype
    bias = None if layer.bias is None else layer.bias.to(dtype)
    return F.linear(x.to(dtype), layer.weight.to(dtype), bias).to(x.dtype)


@contextmanager
def as_plain_layer(layer: Any) -> Iterator[None]:
    weight, kind, device = layer.weight, type(layer), layer.weight.device
    outline = torch.empty(
        weight.quant_state.shape, dtype=layer.compute_dtype or weight.quant_state.dtype, device="meta"
    )
    layer.__class__ = type(kind.__name__, (nn.Linear,), {"forward": decoding_forward})
    # The ranks have copies of their own, and have planned for all of a GPU's memory.
    weight.data = weight.data.cpu()
    try:
        with replaced(layer._parameters, "weight", nn.Parameter(outline, requires_grad=False)):
            yield
    finally:
        layer.__class__ = kind
        weight.data = weight.data.to(device)


@contextmanager
def quantized_in_a_file(model: nn.Module, flags: Flags) -> Iterator[None]:
    """Meanwhile those weights are on the meta device, and `flags` name the file that has them."""
    with ExitStack() as undoing:
        if layers := quantized_layers(model):
            tensors = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
            for name, layer in layers.items():
                tensors |= layer.state_dict(prefix=f"{name}." if name else "")
                undoing.enter_context(as_plain_layer(layer))
            file = Path(undoing.enter_context(TemporaryDirectory(prefix="baton-")), "quantized.safetensors")
            # The layers share their tables, which safetensors refuses.
            save_file(
                {name: each.to("cpu", copy=name.endswith("quant_map")) for name, each in tensors.items()},
                file,
            )
            flags.init_from = [str(file), *(flags.init_from or ())]
        yield
