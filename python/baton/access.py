"""Notices when the caller's code reads or writes a tensor, or an optimizer's state."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

# These need none of a tensor's elements.
METADATA = {
    *(
        "device",
        "dim",
        "dtype",
        "element_size",
        "grad",
        "grad_fn",
        "layout",
        "names",
        "nbytes",
        "ndim",
        "ndimension",
    ),
    *("nelement", "numel", "requires_grad", "shape", "size", "stride", "__hash__", "__len__", "_version"),
    *(
        "is_complex",
        "is_contiguous",
        "is_cpu",
        "is_cuda",
        "is_floating_point",
        "is_leaf",
        "is_meta",
        "is_sparse",
    ),
}

# Is told whether the access may need the elements, and must stop watching the tensor if so.
Reaction = Callable[[Tensor, bool], None]
REACTIONS: dict[int, Reaction] = {}


@cache
def watched_class(plain: Any) -> Any:
    def react(tensor: Tensor, needs_elements: bool = True) -> None:
        if id(tensor) in REACTIONS:
            return REACTIONS[id(tensor)](tensor, needs_elements)
        return unwatch(tensor)

    def torch_function(cls: type, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        attribute = func.__self__.__name__ if name in ("__get__", "__set__") else name
        freezes = name == "requires_grad_" or (name, attribute) == ("__set__", "requires_grad")
        if freezes or attribute not in METADATA:
            for tensor in tree_leaves((args, kwargs)):
                if is_watched(tensor):
                    vars(type(tensor))["react"](tensor, not freezes)
            if not any(map(is_watched, tree_leaves((args, kwargs)))):
                return func(*args, **(kwargs or {}))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    def copying(name: str) -> Callable[..., Any]:
        def method(self: Tensor, *arguments: Any) -> Any:
            react(self)
            return getattr(self, name)(*arguments)

        return method

    members = {name: copying(name) for name in ("__deepcopy__", "__reduce_ex__")}
    return type(plain)(
        plain.__name__,
        (plain,),
        members | {"__torch_function__": classmethod(torch_function), "react": react},
    )


def is_watched(value: object) -> bool:
    return isinstance(value, Tensor) and "react" in vars(type(value))


def watch(tensor: Tensor, reaction: Reaction) -> None:
    REACTIONS[id(tensor)] = reaction
    if not is_watched(tensor):
        tensor.__class__ = watched_class(type(tensor))


def unwatch(tensor: Tensor, only: Reaction | None = None) -> None:
    if only and REACTIONS.get(id(tensor)) != only:
        return
    REACTIONS.pop(id(tensor), None)
    if is_watched(tensor):
        tensor.__class__ = type(tensor).__bases__[0]


def claim(tensors: Iterable[Tensor], own: Reaction | None = None) -> None:
    """Has any other watcher make them current, and let go of them."""
    for tensor in tensors:
        if (reaction := REACTIONS.get(id(tensor), own)) != own and reaction:
            reaction(tensor, True)


def users_of_memory(tensor: Tensor) -> int:
    """The tensors that share its storage, with itself."""
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)) - 1


def checksum(tensor: Tensor, start: int = 0) -> int:
    flat = tensor.detach().cpu().resolve_conj().contiguous().view(-1)
    return zlib.crc32(flat.view(torch.uint8).numpy().data, start)


class WatchedState(defaultdict[Any, Any]):
    """Stands in for `optimizer.state`."""

    reaction: Callable[[], None] | None = None

    def __reduce_ex__(self, _protocol: object) -> Any:
        return defaultdict(dict, self.items()).__reduce__()


def reacting(name: str) -> Callable[..., Any]:
    def method(self: WatchedState, *arguments: Any) -> Any:
        if self.reaction:
            self.reaction()
        return getattr(defaultdict, name)(self, *arguments)

    return method


for _name in (
    *(
        "__contains__",
        "__delitem__",
        "__eq__",
        "__getitem__",
        "__iter__",
        "__len__",
        "__repr__",
        "__setitem__",
    ),
    *("clear", "copy", "get", "items", "keys", "pop", "popitem", "setdefault", "update", "values"),
):
    setattr(WatchedState, _name, reacting(_name))
