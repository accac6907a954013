"""Traces the backward of an autograd.Function, of a custom operator and of a hook into an export."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import product
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._library.custom_ops import OPDEFS
from torch.autograd.function import _SingleLevelFunction
from torch.autograd.graph import _engine_run_backward
from torch.fx.experimental import proxy_tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten
from torch.utils.hooks import RemovableHandle

from baton.error import Error, summary_of
from baton.gradient_operators import CUSTOM_GRADIENT, GRADIENT_OF
from baton.source_lines import at, line_of, place_in

# A backward that clips or masks only shows on small or large values.
SCALES = (1e-3, 1.0, 1e3)


class Uncapturable(Error):
    """Its message has the whole cause."""


class Context:
    """What `ctx` offers."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(any(map(wants_gradient, tree_leaves(each))) for each in inputs)
        self.kept: Sequence[Any] = ()
        self.constant: Sequence[Tensor] = ()
        self.changes_input = False

    def save_for_backward(self, *tensors: Any) -> None:
        self.kept = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """Copies, since a backward may overwrite them, and here it runs before the rest of forward."""
        return tuple(each.detach().clone() if isinstance(each, Tensor) else each for each in self.kept)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self.constant = tensors

    def mark_dirty(self, *_tensors: Tensor) -> None:
        self.changes_input = True

    def save_for_forward(self, *_tensors: Tensor) -> None:
        pass

    def set_materialize_grads(self, _value: bool) -> None:
        pass


def wants_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled()


def stand_for(tensor: Tensor, other: Tensor) -> None:
    """From here on, the export has `other` wherever `tensor` is used."""
    mode = proxy_tensor.get_proxy_mode()
    assert mode
    proxy = proxy_tensor.get_proxy_slot(other, mode.tracer).proxy
    mode.tracer.tensor_tracker.pop(tensor)
    proxy_tensor.track_tensor(tensor, proxy, constant=None, tracer=mode.tracer)


def with_backward(result: Any, inputs: Sequence[Any], context: Context, backward: Callable[..., Any]) -> Any:
    """`backward` takes a gradient for each item of `result`, and gives one for each of `inputs`."""

    def carries(value: Any) -> bool:
        is_real = isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())
        return is_real and all(value is not each for each in context.constant)

    leaves, nest = tree_flatten(result)
    outputs = [each.detach() for each in leaves if carries(each)]
    if not outputs:
        return tree_map(lambda each: each.detach() if isinstance(each, Tensor) else each, result)
    placeholders = [GRADIENT_OF(each) for each in outputs]
    waiting = iter(placeholders)
    given = tree_unflatten(
        [
            next(waiting).clone()
            if carries(each)
            else torch.zeros_like(each)
            if isinstance(each, Tensor)
            else None
            for each in leaves
        ],
        nest,
    )
    found = backward(*given) if isinstance(given, tuple) else backward(given)
    pairs = [
        (tensor, gradient.detach().sum_to_size(tensor.shape).to(tensor.dtype))
        for own, gradients in zip(inputs, found if isinstance(found, tuple) else (found,), strict=False)
        for tensor, gradient in zip(tree_leaves(own), tree_leaves(gradients), strict=False)
        if wants_gradient(tensor) and gradient is not None
    ]
    if pairs:
        outputs = CUSTOM_GRADIENT(outputs, placeholders, *map(list, zip(*pairs, strict=True)))
    waiting = iter(outputs)
    return tree_unflatten(
        [
            next(waiting) if carries(each) else each.detach() if isinstance(each, Tensor) else each
            for each in leaves
        ],
        nest,
    )


def run_forward(function: Any, context: Context, arguments: Sequence[Any]) -> Any:
    if function.setup_context is _SingleLevelFunction.setup_context:
        return function.forward(context, *arguments)
    result = function.forward(*arguments)
    function.setup_context(context, tuple(arguments), result)
    return result


@cache
def only_saves_memory(function: Any) -> bool:
    """Whether it is an activation of transformers whose backward is its derivative."""
    if not function.__module__.startswith("transformers."):
        return False
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.enable_grad():
        generator = torch.Generator().manual_seed(0)
        for scales in product(SCALES, SCALES):
            x, gradient = (
                scale * torch.randn(2, 8, 16, generator=generator, dtype=torch.float64) for scale in scales
            )
            context = Context([x.requires_grad_()])
            try:
                output = run_forward(function, context, [x])
                (derived,) = _engine_run_backward(
                    (output,), (gradient,), False, False, (x,), False, accumulate_grad=False
                )
                (own,) = tree_leaves(function.backward(context, gradient))
            except (RuntimeError, TypeError, ValueError, IndexError):
                return False
            if not torch.allclose(own, derived, rtol=1e-6, atol=1e-6 * scales[1]):
                return False
    return True


def apply_function(lost: list[str], function: Any, *arguments: Any, **keywords: Any) -> Any:
    context = Context(arguments)
    if (
        function.__module__.startswith("torch.")
        or not any(context.needs_input_grad)
        or only_saves_memory(function)
    ):
        return vars(torch._C._FunctionBase)["apply"].__get__(None, function)(*arguments, **keywords)
    result = run_forward(function, context, arguments)
    try:
        if not context.changes_input:
            return with_backward(result, arguments, context, partial(function.backward, context))
        why = "marks an input as dirty"
    except Exception as error:
        why = f"cannot be traced: {summary_of(error)}{at(line_of(error))}"
    lost.append(f"the backward of {function.__qualname__}, which {why}")
    return result


def apply_hooks(tensor: Tensor, hooks: Sequence[Callable[[Tensor], Tensor | None]], lost: list[str]) -> None:
    for hook in hooks if wants_gradient(tensor) else ():
        has_changed = False

        def backward(gradient: Tensor, hook: Any = hook) -> Tensor | None:
            nonlocal has_changed
            version = gradient._version
            result = hook(gradient)
            has_changed = result is not None or gradient._version != version
            return (gradient if result is None else result) if has_changed else None

        try:
            result = with_backward(tensor, [tensor], Context(()), backward)
        except Exception as error:
            name = getattr(hook, "__qualname__", hook)
            lost.append(f"the hook {name} on a tensor, which cannot be traced: {summary_of(error)}")
        if has_changed:
            stand_for(tensor, result)


def call_operator(model: nn.Module, definition: Any, *arguments: Any, **keywords: Any) -> Any:
    """A torch.library.custom_op, as the calls that it is made of."""
    formals = definition._opoverload._schema.arguments
    given = (
        {each.name: each.default_value for each in formals}
        | dict(zip((each.name for each in formals), arguments, strict=False))
        | keywords
    )
    inputs = tuple(given[each.name] for each in formals if not each.kwarg_only)
    named = {each.name: given[each.name] for each in formals if each.kwarg_only}
    context = Context(inputs)
    try:
        result = definition._init_fn(*inputs, **named)
        if definition._backward_fn is None or not any(context.needs_input_grad):
            return result
        if definition._setup_context_fn:
            more = {"keyword_only_inputs": named} if named else {}
            definition._setup_context_fn(ctx=context, inputs=inputs, output=result, **more)
        return with_backward(result, inputs, context, partial(definition._backward_fn, context))
    except Error:
        raise
    except Exception as error:
        module, line = place_in(model)
        raise Uncapturable(
            f"the operator {definition._qualname} in {module} is not made of PyTorch's own operators"
            f"\n  {summary_of(error)}{at(line_of(error) or line)}",
            "write it and its backward with torch functions, without NumPy, Triton or an extension",
        ) from None


@contextmanager
def capturing_gradients(model: nn.Module, lost: list[str]) -> Iterator[None]:
    """Around an export. `lost` gets, in words, what stays out of it."""

    def register_hook(tensor: Tensor, hook: Any) -> RemovableHandle:
        apply_hooks(tensor, [hook], lost)
        return RemovableHandle(OrderedDict())

    def refuse_gradient(*_arguments: Any, **_keywords: Any) -> None:
        module, line = place_in(model)
        raise Uncapturable(
            f"{module} takes a gradient inside forward, and training would need its gradient{at(line)}",
            "write that derivative out with torch functions, or take a finite difference in its place",
        )

    with ExitStack() as undoing:
        # Function.apply goes on to this one, also if the model has kept it as `reverse = Reverse.apply`.
        apply = classmethod(partial(apply_function, lost))
        undoing.enter_context(patch.object(_SingleLevelFunction, "apply", apply, create=True))
        undoing.enter_context(patch.object(Tensor, "register_hook", register_hook))
        undoing.enter_context(patch.object(torch.autograd, "_engine_run_backward", refuse_gradient))
        for definition in list(OPDEFS.values()):
            if definition._init_fn.__module__.partition(".")[0] not in ("torch", "transformers"):
                for entry in (definition._opoverload, definition._opoverload.overloadpacket):
                    undoing.enter_context(
                        patch.object(entry, "_op", partial(call_operator, model, definition))
                    )
        yield
