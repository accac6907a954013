"""The plans that PyTorch's tensor parallelism and FSDP2 need for the benchmarks' models."""

import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from benchmarks.models import Attention, GatedFeedForward, Residual, RotaryAttention


def mesh_of_all_ranks() -> DeviceMesh:
    return init_device_mesh("cpu", (dist.get_world_size(),))


def shard_fully(model: nn.Module, layers: list[nn.Module]) -> None:
    from torch.distributed.fsdp import fully_shard

    mesh = mesh_of_all_ranks()
    for module in (*layers, model):
        if list(module.parameters()):
            fully_shard(module, mesh=mesh)


def columns_and_rows(module: nn.Module) -> tuple[list[str], list[str]]:
    """The children that are split by their outputs, and by their inputs."""
    if isinstance(module, Attention):
        return ["inward"], ["outward"]
    if isinstance(module, RotaryAttention):
        return ["query", "key", "value"], ["outward"]
    if isinstance(module, GatedFeedForward):
        return ["gate", "up"], ["down"]
    if isinstance(module, Residual) and isinstance(module.branch[-1], nn.Linear):
        return ["branch.1"], ["branch.3"]
    return [], []


def split_tensors(model: nn.Module) -> None:
    """Megatron's plan for each block. The small embedding and head stay whole, which saves their messages.

    A rank reads its part of a fused weight as queries, keys and values, as if the rows had been reordered.
    """
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = mesh_of_all_ranks()
    for module in list(model.modules()):
        columns, rows = columns_and_rows(module)
        if columns:
            parallelize_module(module, mesh, {name: ColwiseParallel() for name in columns})
            parallelize_module(module, mesh, {name: RowwiseParallel() for name in rows})
        if isinstance(module, Attention):
            module.heads //= mesh.size()
