"""Counts the kernels, bytes and multiplies of a step's forward and backward, in Baton and in torch.compile.

Inductor schedules the graph with its rules for Triton, on tensors that have no contents.
As in `baton inspect`, a kernel reads each operand once and writes each result once.
"""

import json
import tempfile
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import torch
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._inductor import config
from torch._inductor.compile_fx import _recursive_post_grad_passes, compile_fx, record_original_output_strides
from torch._inductor.debug import DebugContext
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._inductor.graph import GraphLowering
from torch._inductor.scheduler import NopKernelSchedulerNode, Scheduler
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensorMode

from benchmarks.gpu.preparing import compile_workload
from benchmarks.gpu.workloads import WORKLOADS, Workload
from benchmarks.report import print_table

aten = torch.ops.aten


@dataclass
class Counts:
    kernels: int = 0
    bytes: int = 0
    flops: int = 0


def count_baton(workload: Workload) -> Counts:
    with tempfile.TemporaryDirectory() as folder:
        compile_workload(workload, 1, Path(folder, "model.baton"))
        plan = json.loads(Path(folder, "model.json").read_text())
    return Counts(plan["launches"] * plan["microbatches"], plan["moved_bytes"], plan["matmul_flops"])


def add_graph(module: Any, inputs: Any, counts: Counts) -> None:
    for node in module.graph.nodes:
        if node.target in (aten.mm.default, aten.addmm.default, aten.bmm.default):
            counts.flops += 2 * node.meta["val"].numel() * node.args[-1].meta["val"].size(-2)
        if node.target is aten._scaled_dot_product_flash_attention_for_cpu_backward.default:
            query, key = (each.meta["val"] for each in node.args[1:3])
            counts.kernels += 2 if query.size(1) == key.size(1) else 4
    lowering = GraphLowering(module, inputs, shape_env=V.fake_mode.shape_env)
    with V.set_graph_handler(lowering), V.set_extern_kernel_nodes([]), DebugContext():
        lowering.run(*inputs)
        lowering.init_wrapper_code()
        for kernel in Scheduler(lowering.operations).nodes:
            moved = kernel.get_read_write_buffers_sizes()
            counts.kernels += moved > 0 and not isinstance(kernel, NopKernelSchedulerNode)
            counts.bytes += moved


def count_inductor(workload: Workload) -> Counts:
    counts = Counts()

    def count_graph(module: Any, inputs: Any, **_options: Any) -> Any:
        record_original_output_strides(module)
        mode = torch._guards.detect_fake_mode(inputs)
        with V.set_fake_mode(mode), torch.no_grad():
            view_to_reshape(module)
            _recursive_post_grad_passes(module, is_inference=False)
            add_graph(module, inputs, counts)
        return make_boxed_func(module.forward)

    # A CPU has no fused attention with dropout. A GPU's moves the same bytes as without.
    settings = workload.settings | {"attn_pdrop": 0.0}
    model = Workload(settings, workload.length, workload.rows).model("meta")
    changes = {
        "cpu_backend": "triton",
        "force_disable_caches": True,
        "compile_threads": 1,
        "shape_padding": False,
    }
    with FakeTensorMode(allow_non_fake_inputs=True), config.patch(changes):
        for module in model.modules():
            for table in (module._parameters, module._buffers):
                for name, held in table.items():
                    if held is not None:
                        fake = torch.empty_like(held, device="cpu")
                        table[name] = torch.nn.Parameter(fake) if held.requires_grad else fake
        model.tie_weights()
        tokens = torch.zeros(workload.rows, workload.length, dtype=torch.long)

        @torch.compile(
            fullgraph=True,
            dynamic=False,
            backend=lambda graph, inputs: compile_fx(graph, inputs, count_graph),
        )
        def loss() -> Any:
            with torch.autocast("cpu", torch.bfloat16):
                return model(input_ids=tokens, labels=tokens).loss

        loss().backward()
    return counts


def print_counts() -> None:
    rows = []
    for name in ("gpt2-124m", "llama-1b"):
        own, peer = count_baton(WORKLOADS[name]), count_inductor(WORKLOADS[name])
        for label, each in (("Baton", own), ("torch.compile", peer)):
            rows.append(
                [f"{name}, {label}", f"{each.kernels}", f"{each.bytes / 1e9:.1f}", f"{each.flops / 1e12:.1f}"]
            )
        rows.append(["ratio", *(f"{a / b:.2f}" for a, b in zip(astuple(own), astuple(peer), strict=True))])
    print_table(["Forward and backward", "Kernels", "GB moved", "TFLOP of matmuls"], rows)
