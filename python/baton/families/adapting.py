"""What changes in a model while it is exported, or run to check its export."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from baton.families.expert_adapters import adapter_patches
from baton.families.patching import replaced
from baton.families.rotary import rotary_patches
from baton.families.scans import scan_patches


def broadcasting(mask_function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """In place of vmap over a mask's four indices, which no file can hold."""

    def mask(sample: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        seen = mask_function(
            sample[:, None, None, None],
            head[None, :, None, None],
            query[None, None, :, None],
            key[None, None, None],
        )
        return seen.expand(sample.size(0), head.size(0), query.size(0), key.size(0))

    return mask


@contextmanager
def adapted(model: nn.Module) -> Iterator[None]:
    exports = torch.compiler.is_exporting()
    with ExitStack() as undoing:
        if exports and (masks := sys.modules.get("transformers.masking_utils")):
            undoing.enter_context(replaced(vars(masks), "_vmap_expansion_sdpa", broadcasting))
            undoing.enter_context(replaced(vars(masks), "TransformGetItemToIndex", nullcontext))
        for patches in (scan_patches, rotary_patches, adapter_patches):
            for patch in patches(model, exports=exports):
                undoing.enter_context(patch)
        yield
