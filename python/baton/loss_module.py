"""Lets the parameters and the changing buffers of a loss module count as the model's."""

from collections import ChainMap
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from baton.binding import Loss
from baton.meta_device import tensors_of
from baton.watching import left_unchanged


class WithLoss:
    """A view of the model, with the loss as one more child. The model itself stays as it is."""

    loss_child: dict[str, nn.Module]
    loss_name: str
    loss_module: nn.Module


def with_loss_module(model: nn.Module, loss: Loss) -> nn.Module:
    if not isinstance(loss, nn.Module) or not isinstance(model, nn.Module):
        return model
    known = set(map(id, tensors_of(model).values()))
    own = [tensor for tensor in tensors_of(loss).values() if id(tensor) not in known]
    if not own:
        return model
    name = "loss"
    while hasattr(model, name):
        name += "_"
    # Class weights and other constants stay out of the results.
    child = {name: loss} if any(tensor.requires_grad for tensor in own) else {}
    members: dict[str, Any] = {
        "_modules": property(lambda _: ChainMap[str, Any](child, model._modules)),
        name: property(lambda _: loss),
        "forward": staticmethod(model.forward),
        "__call__": staticmethod(model.__call__),
        "loss_child": child,
        "loss_name": name,
        "loss_module": property(lambda _: loss),
    }
    view: nn.Module = object.__new__(type(type(model).__name__, (WithLoss, type(model)), members))
    object.__setattr__(view, "__dict__", vars(model))
    return view


def take_in_changing_loss(model: nn.Module, run_forward: Callable[[], object]) -> None:
    """Makes the loss a child of such a view if that call changes one of its tensors."""
    if (
        not isinstance(model, WithLoss)
        or model.loss_child
        or type(model.loss_module).__module__.startswith("torch.")
    ):
        return
    loss = model.loss_module
    before = {name: (tensor, tensor.data_ptr(), tensor.clone()) for name, tensor in tensors_of(loss).items()}
    with torch.no_grad(), left_unchanged(loss):
        run_forward()
        after = tensors_of(loss)
        if any(
            after[name] is not tensor or tensor.data_ptr() != address or not tensor.equal(value)
            for name, (tensor, address, value) in before.items()
        ):
            model.loss_child[model.loss_name] = loss
