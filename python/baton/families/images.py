"""Batches with images, as processors give them, in a form that has the samples first.

Each sample gets as many slots for its images as the fullest one needs. The compiler drops the empty ones.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from baton.batch_kinds import BatchKind, BatchKinds
from baton.binding import Arrays, Binding
from baton.error import Error
from baton.families.all_rows import AllRows, merged
from baton.families.patching import around
from baton.families.towers import TOWERS, Slots, Tower
from baton.form import FEWEST_SLOTS, PRESENT
from baton.nests import Leaf

# For each token, which of its sample's features it takes.
ROWS = "image_rows"
POSITIONS = "image_positions"
# They mark the placeholders, so a batch without images may leave them out.
TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")
# These outputs have no samples.
OF_THE_BATCH = ("image_hidden_states", "rope_deltas")
AS_PROCESSED = "give the tokens and the images as the processor made them, and do not truncate placeholders"


@dataclass(frozen=True)
class ImageKind(BatchKind):
    tower: Tower = field(kw_only=True)
    # The features of a slot.
    width: int = field(kw_only=True)
    # Of the tower's arrays, without the axes that count images or patches.
    shapes: tuple[tuple[str, tuple[torch.dtype, tuple[int, ...]]], ...] = field(kw_only=True)

    @cached_property
    def blank(self) -> Slots:
        return self.tower.slots(self.tower.blank_image(dict(self.shapes)), self.width)

    @property
    def slots(self) -> tuple[str, ...]:
        return (PRESENT, *self.blank.arrays)

    @cached_property
    def text_names(self) -> tuple[str, ...]:
        return tuple(leaf.name for leaf in self.leaves if leaf.name not in self.tower.keys)

    @property
    def has_own_positions(self) -> bool:
        return type(self.tower).positions is not Tower.positions and "position_ids" not in self.text_names

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.slots, ROWS, *[POSITIONS] * self.has_own_positions, *self.text_names)

    def by_sample(self, arrays: Arrays) -> Arrays:
        tokens = arrays["input_ids"]
        is_placeholder = tokens == self.tower.base.config.image_token_id
        slots = self.tower.slots(arrays, self.width) if "pixel_values" in arrays else self.blank
        owners = is_placeholder.nonzero()[:, 0]
        rows = slots.rows[: len(owners)]
        filled = len(slots.arrays["pixel_values"]) if "pixel_values" in arrays else 0
        counts = (
            torch.zeros(filled, dtype=torch.long)
            .index_copy(0, rows // self.width, owners)
            .bincount(minlength=len(tokens))
        )
        room = max(FEWEST_SLOTS, int(counts.max()))
        # The compiler takes two equal sizes for one length.
        present = torch.arange(room + (room == tokens.size(1))) < counts[:, None]
        firsts = counts.cumsum(0) - counts
        # An empty slot repeats a real one, so that nothing in it can overflow.
        sources = (firsts[:, None] + torch.arange(present.size(1))) * present
        own = {PRESENT: present} | {name: array[sources] for name, array in slots.arrays.items()}
        own[ROWS] = torch.zeros_like(tokens, dtype=torch.long).masked_scatter(
            is_placeholder, rows - firsts[owners] * self.width
        )
        if self.has_own_positions and (positions := self.tower.positions(arrays)) is not None:
            own[POSITIONS] = positions.contiguous()
        for leaf in (leaf for leaf in self.leaves if leaf.name in self.text_names):
            array = (
                arrays[leaf.name]
                if leaf.name in arrays
                else torch.zeros_like(tokens, dtype=dict(self.shapes)[leaf.name][0])
            )
            own[leaf.name] = array.repeat(len(tokens)) if leaf.is_number else array
        if is_multimodal(own.get("position_ids")):
            own["position_ids"] = own["position_ids"].permute(1, 2, 0).contiguous()
        return own

    def telling_first(self, arrays: Arrays) -> Tensor:
        return arrays[PRESENT].any(1).argsort(descending=True, stable=True)

    def entries(self, arrays: Arrays) -> dict[str, Any]:
        slots, present = {name: arrays[name] for name in self.blank.arrays}, arrays[PRESENT]
        own = {name: arrays[name] for name in self.text_names if name in arrays}
        if is_multimodal(own.get("position_ids")):
            own["position_ids"] = own["position_ids"].permute(2, 0, 1)
        if torch.compiler.is_exporting():
            return super().entries(own | self.tower.as_exported(slots))
        if not present.any():
            return super().entries(own) | dict.fromkeys(self.tower.keys)
        rows = (
            arrays[ROWS]
            + torch.arange(len(present), device=present.device)[:, None] * present.size(1) * self.width
        )
        rows = rows[own["input_ids"] == self.tower.base.config.image_token_id]
        return super().entries(own | self.tower.as_given(slots, present, rows))

    @contextmanager
    def around_call(self, arrays: Arrays) -> Iterator[None]:
        base, mode = self.tower.base, AllRows()
        if not torch.compiler.is_exporting():
            with around(base, "forward", by_sample_only):
                yield
            return
        text = base.get_decoder() if hasattr(base, "language_model") else base.text_model
        with ExitStack() as undoing:
            for module, method, wrapper in (
                (base, "forward", partial(self.forward, arrays, mode)),
                (base, "get_image_features", partial(self.features_by_token, arrays, mode)),
                (base, "inputs_merger", self.merge),
                (text, "forward", mode.switching(False)),
                (text, "_deepstack_process", mode.switching(True)),
            ):
                if hasattr(module, method):
                    undoing.enter_context(around(module, method, wrapper))
            undoing.enter_context(mode.applied())
            yield

    def forward(
        self, arrays: Arrays, mode: AllRows, forward: Callable[..., Any], *given: Any, **keywords: Any
    ) -> Any:
        if POSITIONS in arrays:
            keywords["position_ids"] = arrays[POSITIONS].permute(2, 0, 1)
        return by_sample_only(partial(mode.switching(True), forward), *given, **keywords)

    def features_by_token(
        self, arrays: Arrays, mode: AllRows, encode: Callable[..., Any], *given: Any, **keywords: Any
    ) -> Any:
        """A row for every token, where the model has one for each placeholder."""
        present = arrays[PRESENT]

        def by_token(features: Any) -> Any:
            if not isinstance(features, Tensor):
                return [by_token(each) for each in features]
            by_slot = features.reshape(*present.shape, -1, features.size(-1))
            if by_slot.size(2) != self.width:
                raise Error(
                    f"the model makes {by_slot.size(2)} features of each image, and the batch has "
                    f"{self.width} placeholder tokens for each",
                    AS_PROCESSED,
                )
            by_sample = by_slot.masked_fill(~present[..., None, None], 0).flatten(1, 2)
            return by_sample.gather(1, arrays[ROWS][..., None].expand(-1, -1, features.size(-1)))

        output = self.tower.run(partial(encode, *given, **keywords), arrays, mode.identity)
        output.pooler_output = by_token(output.pooler_output)
        if stacked := getattr(output, "deepstack_features", None):
            output.deepstack_features = [each.flatten(0, 1) for each in by_token(stacked)]
        return output

    def merge(
        self, _own: object, input_ids: Tensor, inputs_embeds: Tensor, image_hidden_states: Tensor
    ) -> Tensor:
        is_placeholder = input_ids == self.tower.base.config.image_token_id
        return merged(inputs_embeds, is_placeholder, image_hidden_states.type_as(inputs_embeds))


def by_sample_only(forward: Callable[..., Any], *given: Any, **keywords: Any) -> Any:
    output = forward(*given, **keywords)
    return type(output)(**{name: value for name, value in output.items() if name not in OF_THE_BATCH})


def is_multimodal(positions: Tensor | None) -> bool:
    """Such positions have their samples second."""
    return positions is not None and positions.ndim == 3


def check_placeholders(placeholders: Tensor, features: Tensor) -> None:
    """Of each sample and of each image. transformers compares only the sums."""
    ends = torch.cat([features.new_zeros(1), features.cumsum(0)])
    counted = placeholders.cumsum(0)
    if len(wrong := (~torch.isin(counted, ends)).nonzero()):
        sample = int(wrong[0])
        first = int(torch.searchsorted(ends, counted[sample] - placeholders[sample]))
        rest = (
            f"the next images give {features[first : first + 8].tolist()} features"
            if first < len(features)
            else "no image is left"
        )
        raise Error(
            f"its sample {sample + 1} has {int(placeholders[sample])} placeholder tokens, but {rest}",
            AS_PROCESSED,
        )
    if counted[-1] != ends[-1]:
        raise Error(
            f"it has {int(counted[-1])} placeholder tokens, "
            f"but its {len(features)} images give {int(ends[-1])} features",
            AS_PROCESSED,
        )


class ImageKinds(BatchKinds):
    """After a batch with images, one without is of the same kind, so that one program trains both."""

    def __init__(self, base: nn.Module, bind: Callable[[Any], Binding]) -> None:
        super().__init__(bind)
        self.base: Any = base
        self.with_images: ImageKind | None = None

    def read(self, batch: Any, place: str) -> tuple[BatchKind, Arrays]:
        kind, arrays = super().read(batch, place)
        if "input_ids" not in arrays or arrays["input_ids"].ndim != 2:
            return kind, arrays
        try:
            return self.kind_with_images(kind, arrays) or kind, arrays
        except Error as error:
            raise Error(f"{place} cannot be trained: {error.message}", error.help) from None

    def kind_with_images(self, kind: BatchKind, arrays: Arrays) -> ImageKind | None:
        placeholders = (arrays["input_ids"] == self.base.config.image_token_id).sum(1)
        if "pixel_values" not in arrays:
            check_placeholders(placeholders, placeholders[:0])
            return (
                self.with_images
                if self.with_images and self.is_without_images(kind, self.with_images)
                else None
            )
        tower = next((each for kind in TOWERS if (each := kind(self.base)).takes(arrays)), None)
        others = {
            name: array.transpose(0, 1) if name == "position_ids" and is_multimodal(array) else array
            for name, array in arrays.items()
            if array.ndim > 0
        }
        if tower is None or any(
            name == "image_sizes" or len(array) != len(placeholders)
            for name, array in others.items()
            if name not in tower.keys
        ):
            return None
        shapes = tuple(
            (
                name,
                (
                    array.dtype,
                    ()
                    if name in TOKEN_TYPES
                    else tuple(array.shape[1 + (arrays["pixel_values"].ndim == 5) :]),
                ),
            )
            for name, array in sorted(arrays.items())
            if name in (*tower.keys, *TOKEN_TYPES)
        )
        features = tower.features_of_images(arrays)
        width = tower.features_of_a_slot(arrays)
        if width is None and self.with_images and self.with_images.shapes == shapes:
            width = self.with_images.width
        width = width or max(1, round(int(placeholders.sum()) / max(1, int(features))))
        check_placeholders(
            placeholders, torch.full((features,), width) if isinstance(features, int) else features
        )
        found = ImageKind(kind.binding, kind.outlines, tower=tower, width=width, shapes=shapes)
        if found != self.with_images:
            self.with_images = found
        return self.with_images

    @staticmethod
    def is_without_images(kind: BatchKind, full: ImageKind) -> bool:
        def rest(of: BatchKind) -> set[object]:
            optional = (*full.tower.keys, *TOKEN_TYPES)
            named = dict(zip(of.binding.names, of.outlines, strict=True))
            return {outline for name, outline in named.items() if name not in optional}

        return rest(kind) == rest(full) and all(
            Leaf(name) in full.outlines for name in TOKEN_TYPES if Leaf(name) in kind.outlines
        )


def kinds_for(model: nn.Module, bind: Callable[[Any], Binding]) -> BatchKinds:
    def joins_images_to_text(module: nn.Module) -> bool:
        config = vars(module).get("config")
        has_text = "language_model" in module._modules or "text_model" in module._modules
        return (
            hasattr(type(module), "get_image_features")
            and has_text
            and isinstance(getattr(config, "image_token_id", None), int)
        )

    bases = list(filter(joins_images_to_text, model.modules()))
    return ImageKinds(bases[0], bind) if len(bases) == 1 else BatchKinds(bind)
