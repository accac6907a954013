"""The module that is exported: the caller's, with its arguments by name and its loss function."""

import keyword
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from inspect import Parameter, Signature
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn

from baton.batch_kinds import BatchKind
from baton.binding import Loss
from baton.error import Error
from baton.families.adapting import adapted


def exported_names(kind: BatchKind, loss: Loss) -> tuple[str, ...]:
    """The program adds a loss that is given by name."""
    target = kind.binding.target
    if not isinstance(loss, str) or target is None:
        return kind.names
    if not kind.is_plain(target):
        raise Error(
            f"loss='{loss}' needs a target that is one array with a row for each sample, and first axes "
            f"that are multiples of its own; the batches have {kind.text()}",
            "give every array one entry for each sample, or pass the loss as a function",
        )
    return kind.names[:-1]


def with_loss(output: Any, loss: Any) -> dict[str, Tensor]:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise Error("the loss function returns no single number", "reduce it, as with .mean()")
    is_prediction = isinstance(output, Tensor) and output.ndim > 0
    return {"loss": loss, "output": output} if is_prediction else {"loss": loss}


def wrap(model: nn.Module, kind: BatchKind, loss: Loss) -> nn.Module:
    """It shares the model's tables instead of holding it as a child, so that no weight changes its name."""
    binding, names = kind.binding, exported_names(kind, loss)
    if odd := [name for name in names if not name.isidentifier() or keyword.iskeyword(name)]:
        raise Error(f"'{odd[0]}' cannot name an argument", "name the arrays as Python variables are named")

    def forward(_self: nn.Module, *values: Tensor) -> Any:
        arrays = dict(zip(names, values, strict=True))
        entries = kind.entries(arrays)
        with adapted(model), kind.around_call(arrays):
            output = (binding.call or model)(
                *(entries[name] for name in binding.in_order),
                **{key: entries[name] for key, name in binding.by_keyword},
            )
        return with_loss(output, loss(output, entries[binding.names[-1]])) if callable(loss) else output

    # An export names its inputs after these.
    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ("_self", *names)]
    vars(forward)["__signature__"] = Signature(parameters)
    wrapped: nn.Module = type(type(model).__name__, (nn.Module,), {"forward": forward})()
    vars(wrapped)["_modules"] = dict(model._modules)
    for table in ("_parameters", "_buffers", "_non_persistent_buffers_set"):
        vars(wrapped)[table] = vars(model)[table]
    return wrapped


class NoChance:
    """A layerdrop of 0. transformers branches on `torch.rand([]) < layerdrop`, which no export can."""

    def __gt__(self, _draw: object) -> bool:
        return False


@contextmanager
def ready_for_export(model: nn.Module, *, trains: bool, keeps_modes: bool = False) -> Iterator[None]:
    """A model in training mode keeps the parts that were put in eval(). No key-value cache is made."""
    with ExitStack() as undoing:
        for module in model.modules():
            undoing.callback(setattr, module, "training", module.training)
            config = vars(module).get("config")
            # A configuration checks the type of what is assigned to it.
            for settings in (vars(module), getattr(config, "__dict__", {})):
                if settings.get("layerdrop") == 0:
                    undoing.callback(settings.update, layerdrop=settings["layerdrop"])
                    settings["layerdrop"] = NoChance()
            if getattr(config, "use_cache", False) is True:
                undoing.enter_context(patch.object(config, "use_cache", False))
        if not trains or not (model.training or keeps_modes):
            model.train(trains)
        yield


def position_limit(model: nn.Module) -> int | None:
    """What a transformers model says of its longest sample."""
    config: Any = getattr(model, "config", None)
    limit = getattr(getattr(config, "text_config", config), "max_position_embeddings", None)
    return limit if isinstance(limit, int) and limit > 0 else None


def pad_token(model: nn.Module) -> int | None:
    """What a transformers model expects short sequences to be padded with."""
    config: Any = getattr(model, "config", None)
    if hasattr(config, "get_text_config") and getattr(config, "pad_token_id", None) is None:
        config = config.get_text_config()
    token, count = getattr(config, "pad_token_id", None), getattr(config, "vocab_size", None)
    return token if isinstance(token, int) and 0 <= token < (count or token + 1) else None


@contextmanager
def persistent_buffers(model: nn.Module) -> Iterator[None]:
    with ExitStack() as undoing:
        for names in (module._non_persistent_buffers_set for module in model.modules()):
            undoing.callback(names.update, set(names))
            names.clear()
        yield
