"""Tells whether a model's eval() mode needs a program of its own."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from baton.error import Error

aten = torch.ops.aten
DROPOUTS = (
    aten.dropout.default,
    aten.dropout_.default,
    aten.feature_dropout.default,
    aten.feature_dropout_.default,
)
RECURRENT = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)
ATTENTION = aten.scaled_dot_product_attention.default
# The arguments that the ranks set by themselves in evaluation.
SET_BY_RANKS = {
    aten.batch_norm.default: ("training", "momentum"),
    ATTENTION: ("dropout_p",),
    **dict.fromkeys(RECURRENT, ("train",)),
}


def arguments_of(node: Node) -> dict[str, Any]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return {"positional": node.args, **node.kwargs}
    formals = node.target._schema.arguments
    given = dict(zip((each.name for each in formals), node.args, strict=False)) | dict(node.kwargs)
    return {each.name: given.get(each.name, each.default_value) for each in formals}


def calls_of(program: ExportedProgram) -> Iterator[Node]:
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            yield from (node for node in module.graph.nodes if node.op == "call_function")


def listing(module: GraphModule, inputs: dict[str, str]) -> list[str]:
    """Its calls in order, without dropout and batch statistics."""
    names: dict[Node, str] = {}
    lines: list[str] = []
    for node in module.graph.nodes:
        if node.op == "placeholder":
            names[node] = inputs.get(node.name, f"input {len(names)}")
        elif node.op == "get_attr":
            names[node] = repr(listing(getattr(module, str(node.target)), {}))
        elif node.target in DROPOUTS or (
            node.target is aten.add_.Tensor and names[node.all_input_nodes[0]].endswith("num_batches_tracked")
        ):
            names[node] = names[node.all_input_nodes[0]]
        else:
            skipped = SET_BY_RANKS.get(node.target, ())
            arguments = {key: value for key, value in arguments_of(node).items() if key not in skipped}
            names[node] = f"value {len(lines)}"
            lines.append(f"{node.target} {map_arg(arguments, names.__getitem__)}")
    return lines


def is_same_but_for_dropout(training: ExportedProgram, evaluation: ExportedProgram) -> bool:
    listings = [
        listing(
            each.graph_module,
            {spec.arg.name: spec.target for spec in each.graph_signature.input_specs if spec.target},
        )
        for each in (training, evaluation)
    ]
    constants = training.constants.keys() & evaluation.constants.keys()
    pairs = [(training.constants[name], evaluation.constants[name]) for name in constants]
    return listings[0] == listings[1] and all(
        one is other
        or (
            isinstance(one, torch.Tensor)
            and isinstance(other, torch.Tensor)
            and not one.is_meta
            and one.equal(other)
        )
        for one, other in pairs
    )


def draws_mask(node: Node) -> bool:
    arguments = arguments_of(node)
    if node.target in (aten.bernoulli_.float, aten.bernoulli.p):
        return True
    if "dropout" in str(node.target) or node.target in RECURRENT:
        return bool(arguments.get("train") and arguments.get("p", arguments.get("dropout")))
    return node.target is ATTENTION and bool(arguments["dropout_p"])


def refuse_dropout(evaluation: ExportedProgram) -> None:
    for node in filter(draws_mask, calls_of(evaluation)):
        place = " ".join(line.strip() for line in node.meta.get("stack_trace", "").splitlines()[-2:])
        raise Error(
            f"the model has dropout in eval() mode too, which Baton's evaluation turns off\n  at {place}",
            "pass training=self.training there, or draw the mask as torch.rand_like(x) >= p",
        )


def draws_noise(program: ExportedProgram) -> bool:
    """Random numbers that evaluation leaves on."""
    return any(
        torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        and "dropout" not in str(node.target)
        and node.target not in (ATTENTION, *RECURRENT)
        for node in calls_of(program)
    )
