"""The two operators between which an export has a backward of the model's own, as ordinary calls."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

# As compiler/tracer/custom_gradient.cc has them.
LIBRARY = torch.library.Library("baton", "FRAGMENT")
LIBRARY.define("gradient_of(Tensor output) -> Tensor")
LIBRARY.define(
    "custom_gradient(Tensor[] outputs, Tensor[] placeholders, Tensor[] inputs, Tensor[] gradients) "
    "-> Tensor[]"
)
GRADIENT_OF = torch.ops.baton.gradient_of.default
CUSTOM_GRADIENT = torch.ops.baton.custom_gradient.default


def zeros_like(output: Tensor) -> Tensor:
    return torch.zeros_like(output)


def clones(outputs: Sequence[Tensor], *_: object) -> list[Tensor]:
    return [output.clone() for output in outputs]


for operator, kernel in ((GRADIENT_OF, zeros_like), (CUSTOM_GRADIENT, clones)):
    LIBRARY.impl(operator, kernel, "CompositeExplicitAutograd")


def has_custom_gradients(module: Any) -> bool:
    graphs = [each.graph for each in module.modules() if isinstance(each, fx.GraphModule)]
    return any(graph.find_nodes(op="call_function", target=CUSTOM_GRADIENT) for graph in graphs)


class Backward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Any, outputs: Sequence[Tensor], *_inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.run = run
        return tuple(clones(outputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.run(gradients)


class Interpreter(fx.Interpreter):
    """Runs such an export with the gradients that the compiler will give it."""

    def __init__(self, module: Any) -> None:
        super().__init__(module, garbage_collect_values=False)

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        found = super().get_attr(target, args, kwargs)
        return (
            Interpreter(found).run
            if isinstance(found, fx.GraphModule) and has_custom_gradients(found)
            else found
        )

    def run_node(self, node: fx.Node) -> Any:
        if node.target is not CUSTOM_GRADIENT:
            return super().run_node(node)
        (outputs, _, inputs, _), _ = self.fetch_args_kwargs_from_env(node)
        placeholders: Any = node.args[1]

        def run_backward(gradients: Sequence[Tensor]) -> Any:
            given = dict(zip(placeholders, gradients, strict=True))
            each = placeholders[0]
            while each is not node:
                self.env[each] = given[each].clone() if each in given else self.run_node(each)
                each = each.next
            return self.fetch_args_kwargs_from_env(node)[0][3]

        return Backward.apply(run_backward, outputs, *inputs)  # type: ignore[no-untyped-call]
