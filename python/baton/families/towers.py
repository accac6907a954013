"""How the families give their images to a vision tower.

Each cuts a batch's images into slots, which are alike in shape: whole images, or merged patches.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from inspect import signature
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from baton.binding import Arrays
from baton.error import Error
from baton.families.patching import replaced
from baton.form import PRESENT

# The name makes transformers hand over the bounds of the images, and not loop over them.
SEGMENTED = "baton_flash"


@dataclass
class Slots:
    """`arrays` have a row for each. `rows` says which of all slots' features each placeholder takes."""

    arrays: Arrays
    rows: Tensor


@dataclass(frozen=True)
class Tower:
    """Images of one size, each with as many features: LLaVA, Gemma 3, PaliGemma and InternVL."""

    # The entries of a batch that it takes.
    keys: ClassVar[tuple[str, ...]] = ("pixel_values",)
    # The module with `get_image_features`.
    base: Any

    def takes(self, arrays: Arrays) -> bool:
        return arrays["pixel_values"].ndim == 4

    def features_of_images(self, arrays: Arrays) -> Tensor | int:
        """How many each image gives. Where only the tower knows, it is the number of images."""
        return len(arrays["pixel_values"])

    def features_of_a_slot(self, arrays: Arrays) -> int | None:
        return None

    def slots(self, arrays: Arrays, width: int) -> Slots:
        """`width` is the features of a slot."""
        return Slots(
            {"pixel_values": arrays["pixel_values"]}, torch.arange(len(arrays["pixel_values"]) * width)
        )

    def blank_image(self, shapes: dict[str, tuple[torch.dtype, tuple[int, ...]]]) -> Arrays:
        """As a batch would have it. `shapes` are without the first axis."""
        return {name: torch.ones(1, *shape, dtype=dtype) for name, (dtype, shape) in shapes.items()}

    def as_given(self, slots: Arrays, present: Tensor, rows: Tensor) -> Arrays:
        """The way back from slots by sample. `rows` number the features of all of them."""
        return {name: array[present] for name, array in slots.items()}

    def as_exported(self, slots: Arrays) -> Arrays:
        return {name: array.flatten(0, 1) for name, array in slots.items()}

    def positions(self, arrays: Arrays) -> Tensor | None:
        """Where they depend on the images: the model's `position_ids`, with the samples and tokens first."""
        return None

    def run(self, encode: Callable[..., Any], slots: Arrays, identity: Tensor) -> Any:
        """`encode` is `get_image_features`, with the arguments that the model gives it."""
        return encode()


class PaddedTower(Tower):
    """The same, with each sample's images padded by black ones: SmolVLM and Idefics 3."""

    keys = ("pixel_values", "pixel_attention_mask")

    def takes(self, arrays: Arrays) -> bool:
        return arrays["pixel_values"].ndim == 5 and hasattr(self.base, "inputs_merger")

    def features_of_images(self, arrays: Arrays) -> Tensor | int:
        return int(arrays["pixel_values"].flatten(2).any(2).sum())

    def features_of_a_slot(self, arrays: Arrays) -> int | None:
        config, (height, width) = self.base.config, arrays["pixel_values"].shape[-2:]
        size = config.vision_config.patch_size
        return int((height // size) * (width // size) // config.scale_factor**2)

    def slots(self, arrays: Arrays, width: int) -> Slots:
        is_real = arrays["pixel_values"].flatten(2).any(2)
        rows = torch.arange(int(is_real.sum()) * width)
        # The model then encodes one of the black images, so the tower has gradients of zero.
        is_real[0, 0] |= ~is_real.any()
        own = {name: arrays[name][is_real] for name in self.keys if name in arrays}
        return Slots(
            {name: array if name == "pixel_values" else array.bool() for name, array in own.items()}, rows
        )

    def blank_image(self, shapes: dict[str, tuple[torch.dtype, tuple[int, ...]]]) -> Arrays:
        return super().blank_image({name: (dtype, (1, *shape)) for name, (dtype, shape) in shapes.items()})

    def as_given(self, slots: Arrays, present: Tensor, rows: Tensor) -> Arrays:
        return slots | {"pixel_values": slots["pixel_values"] * present[..., None, None, None]}

    def as_exported(self, slots: Arrays) -> Arrays:
        return slots


class PooledTower(Tower):
    """Images as padded rows of patches, with a feature for each square of those: Gemma 4."""

    keys = ("pixel_values", "image_position_ids")

    def takes(self, arrays: Arrays) -> bool:
        return "image_position_ids" in arrays and hasattr(
            self.base.config.vision_config, "pooling_kernel_size"
        )

    @property
    def side(self) -> int:
        return int(self.base.config.vision_config.pooling_kernel_size)

    def features_of_images(self, arrays: Arrays) -> Tensor | int:
        return (arrays["image_position_ids"] != -1).all(-1).sum(-1) // self.side**2

    def features_of_a_slot(self, arrays: Arrays) -> int | None:
        return arrays["pixel_values"].size(1) // self.side**2

    def slots(self, arrays: Arrays, width: int) -> Slots:
        is_used = torch.arange(width) < torch.as_tensor(self.features_of_images(arrays))[:, None]
        return Slots({name: arrays[name] for name in self.keys}, is_used.flatten().nonzero().flatten())


class GridTower(Tower):
    """The patches of all images in one row, with each image's grid: Qwen2-VL to Qwen3.5."""

    keys = ("pixel_values", "image_grid_thw")
    # What transformers computes from the grids, with a row for each patch.
    BY_PATCH = ("position_ids", "interp_indices", "interp_weights")
    BOUNDS = ("cu_seqlens", "cu_window_seqlens")

    def takes(self, arrays: Arrays) -> bool:
        visual = getattr(self.base, "visual", None)
        return (
            "image_grid_thw" in arrays
            and hasattr(visual, "spatial_merge_size")
            and hasattr(self.base, "get_rope_index")
        )

    @property
    def side(self) -> int:
        return int(self.base.visual.spatial_merge_size)

    def features_of_images(self, arrays: Arrays) -> Tensor | int:
        grids, patches = arrays["image_grid_thw"], len(arrays["pixel_values"])
        if (grids < 1).any() or (grids[:, 1:] % self.side).any() or grids.prod(1).sum() != patches:
            raise Error(
                f"its image_grid_thw is {grids.tolist()!s:.200}, and its pixel_values has {patches} patches",
                f"give both as the processor made them; heights and widths are multiples of {self.side}",
            )
        return grids.prod(1) // self.side**2

    def features_of_a_slot(self, arrays: Arrays) -> int | None:
        return 1

    def slots(self, arrays: Arrays, width: int) -> Slots:
        from transformers.exporters.utils import precompute_export_inputs

        grids, patches = arrays["image_grid_thw"], arrays["pixel_values"]
        found: dict[str, Any] = {"grid_thw": grids}
        precompute_export_inputs(self.base.visual, found)
        counts = grids.prod(1) // self.side**2
        # The patches of each window come together.
        order = found.get("window_index", torch.arange(int(counts.sum())))
        by_patch = {"pixel_values": patches} | {
            f"patch_{name}": found[name] for name in self.BY_PATCH if name in found
        }
        own = {name: array.unflatten(0, (len(order), -1))[order] for name, array in by_patch.items()}
        for name in (name for name in self.BOUNDS if name in found):
            numbers = torch.bucketize(torch.arange(len(patches)), found[name].long(), right=True)
            own[f"patch_{name}"] = numbers.view(len(order), -1)
        own["image_grid_thw"] = grids.new_zeros(len(order), 3).index_copy(0, counts.cumsum(0) - counts, grids)
        return Slots(own, order.argsort())

    def blank_image(self, shapes: dict[str, tuple[torch.dtype, tuple[int, ...]]]) -> Arrays:
        (dtype, shape), (of_grids, _) = shapes["pixel_values"], shapes["image_grid_thw"]
        grid = torch.tensor([[1, self.side, self.side]], dtype=of_grids)
        return {"pixel_values": torch.ones(self.side**2, *shape, dtype=dtype), "image_grid_thw": grid}

    def as_given(self, slots: Arrays, present: Tensor, rows: Tensor) -> Arrays:
        grids = slots["image_grid_thw"][present]
        return {
            "pixel_values": slots["pixel_values"].flatten(0, 1)[rows].flatten(0, 1),
            "image_grid_thw": grids[grids.any(1)],
        }

    def as_exported(self, slots: Arrays) -> Arrays:
        return {
            "pixel_values": slots["pixel_values"].flatten(0, 2),
            "image_grid_thw": slots["image_grid_thw"].flatten(0, 1),
        }

    def positions(self, arrays: Arrays) -> Tensor | None:
        if "image_grid_thw" not in arrays:
            return torch.arange(arrays["input_ids"].size(1))[:, None].repeat(len(arrays["input_ids"]), 1, 3)
        parameters = signature(self.base.get_rope_index).parameters
        if "mm_token_type_ids" in parameters and "mm_token_type_ids" not in arrays:
            raise Error(
                "a batch has images, and no mm_token_type_ids", "pass on all that the processor gives"
            )
        positions: Tensor = self.base.get_rope_index(
            **{name: arrays[name] for name in parameters if name in arrays}
        )[0]
        return positions.permute(1, 2, 0)

    def run(self, encode: Callable[..., Any], slots: Arrays, identity: Tensor) -> Any:
        from transformers import AttentionInterface

        is_patch = slots[PRESENT][..., None].expand(-1, -1, self.side**2).flatten(1)

        @cache
        def mask_of(numbers: Tensor) -> Tensor:
            return (numbers[:, None, :, None] == numbers[:, None, None]) & is_patch[:, None, None]

        own = {
            name.removeprefix("patch_"): array for name, array in slots.items() if name.startswith("patch_")
        }
        keywords = {
            name: array.flatten(1) if name in self.BOUNDS else array.flatten(0, 2)
            for name, array in own.items()
        }
        extras: dict[str, Any] = {"max_seqlen": 1}
        if "cu_window_seqlens" in keywords:
            extras |= {"window_index": identity, "max_window_seqlen": 1}
        with ExitStack() as undoing:
            undoing.enter_context(
                replaced(AttentionInterface._global_mapping, SEGMENTED, partial(attention_by_sample, mask_of))
            )
            undoing.enter_context(
                replaced(vars(self.base.visual.config), "_attn_implementation_internal", SEGMENTED)
            )
            return encode(**keywords, **extras)


def attention_by_sample(
    mask_of: Callable[[Tensor], Tensor], _module: Any, query: Tensor, key: Tensor, value: Tensor, **given: Any
) -> tuple[Tensor, None]:
    """In place of bounds it gets the number of each patch's image or window, by sample."""
    numbers = given["cu_seq_lens_q"]
    query, key, value = (
        each.squeeze(0).unflatten(1, numbers.shape).transpose(0, 1) for each in (query, key, value)
    )
    out = F.scaled_dot_product_attention(
        query, key, value, mask_of(numbers), given["dropout"], scale=given["scaling"]
    )
    return out.transpose(1, 2).flatten(0, 1)[None], None


TOWERS = (GridTower, PooledTower, PaddedTower, Tower)
