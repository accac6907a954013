"""The shapes that a program is compiled for, as far as batches have shown them."""

from dataclasses import dataclass, field

from baton.binding import Arrays, samples_in
from baton.error import Error
from baton.guards import Guards, Shapes

Axis = tuple[str, int]
# Marks the slots of each sample that hold an image, or a part of one.
PRESENT = "image_slots"
# An export takes a size of one for a constant.
FEWEST_SLOTS = 2


@dataclass
class Form:
    sample: Arrays
    batch_size: int
    varying: set[Axis] = field(default_factory=set)
    longest: int = 0
    longest_of_file: dict[Axis, int] = field(default_factory=dict)
    # What the compiled program has room for along the varying axes. None leaves that to the program.
    room: int | None = None
    guards: Guards | None = None
    # The length at which the ranks cut sequences, and the sizes to which they pad every batch.
    cut_at: int | None = None
    padded: dict[Axis, int] = field(default_factory=dict)
    # The arrays whose second axis counts slots, and how many of those the program has room for.
    slots: tuple[str, ...] = ()
    slot_room: int = 0

    def take_in(self, arrays: Arrays, place: str) -> None:
        for name, array in arrays.items():
            first = self.sample[name]
            if (array.dtype, array.ndim) != (first.dtype, first.ndim):
                raise Error(
                    f"'{name}' of {place} is {array.dtype}{list(array.shape)}, "
                    f"but it was {first.dtype}{list(first.shape)} before",
                    "give each array the same type and the same axes in every batch",
                )
        self.batch_size = max(self.batch_size, samples_in(arrays))
        self.varying |= self.differences(arrays)
        self.longest = max([self.longest, *self.lengths(self.sample), *self.lengths(arrays)])
        if self.slots:
            self.slot_room = max(
                self.slot_room, arrays[PRESENT].size(1), 1 << int(arrays[PRESENT].sum(1).max()).bit_length()
            )
        # The compiler takes two axes for one length if they are equal in the sample.
        if self.merit(arrays) > self.merit(self.sample):
            self.sample = arrays

    def fits(self, arrays: Arrays) -> bool:
        if any(
            (a.dtype, a.ndim) != (self.sample[name].dtype, self.sample[name].ndim)
            for name, a in arrays.items()
        ):
            return False
        lengths = self.lengths(arrays)
        ties = set(zip(self.lengths(self.sample), lengths, strict=True))
        return (
            samples_in(arrays) <= self.batch_size
            and self.differences(arrays) <= self.varying
            and (not self.slots or arrays[PRESENT].size(1) <= self.slot_room)
            and (self.room is None or max(lengths, default=0) <= self.room)
            and len(ties) == len(set(self.lengths(self.sample)))
            and self.broken_guard(arrays) is None
        )

    def fix_batch_size(self) -> None:
        """The compiler may find a graph right for one size where the export has not, as with chunk(2)."""
        assert self.guards
        code = f"L['{next(iter(self.sample))}'].size()[0] == {self.batch_size}"
        self.guards = Guards([*(each for each in self.guards.codes if each != code), code])

    def broken_guard(self, arrays: Arrays) -> str | None:
        return self.guards.broken(self.as_trained(shapes_of(arrays))) if self.guards else None

    def as_trained(self, shapes: Shapes) -> Shapes:
        """The shapes that a batch has in the ranks."""
        cut = (
            {(name, axis): min(shapes[name][axis], self.cut_at) for name, axis in self.varying}
            if self.cut_at
            else {}
        )
        return resized(shapes, cut | self.padded)

    def sample_as_trained(self) -> Arrays:
        result = dict(self.sample)
        for name, shape in self.as_trained(shapes_of(self.sample)).items():
            if list(shape) == list(result[name].shape):
                continue
            corner = tuple(map(slice, map(min, shape, self.sample[name].shape)))
            result[name] = self.sample[name].new_zeros(shape)
            result[name][corner] = self.sample[name][corner]
        return result

    def grown_to(self, length: int) -> dict[Axis, int]:
        """The sample's lengths, once the longest is that one and the others have grown with it."""
        sizes = self.lengths(self.sample)
        return {
            axis: size + length - max(sizes) for axis, size in zip(sorted(self.varying), sizes, strict=True)
        }

    def pad_all_batches(self) -> None:
        most = self.cut_at or self.room
        self.padded = self.grown_to(most) if most and not self.longest_of_file else {}
        for axis in self.varying & self.longest_of_file.keys():
            self.padded[axis] = most or self.longest_of_file[axis]

    def differences(self, arrays: Arrays) -> set[Axis]:
        return {
            (name, axis)
            for name, array in arrays.items()
            for axis in range(1, array.ndim)
            if array.shape[axis] != self.sample[name].shape[axis] and not (axis == 1 and name in self.slots)
        }

    def lengths(self, arrays: Arrays) -> list[int]:
        return [arrays[name].shape[axis] for name, axis in sorted(self.varying)]

    def merit(self, arrays: Arrays) -> tuple[int, bool, bool, int]:
        """An export takes a size of one for a constant."""
        lengths = self.lengths(arrays)
        return (
            len(set(lengths)),
            1 not in lengths,
            bool(self.slots and arrays[PRESENT].any()),
            samples_in(arrays),
        )

    def open_token_axes(self) -> None:
        """For samples that are known to vary, even if no batch has shown it yet."""
        if not self.varying:
            whole = {
                name: array
                for name, array in self.sample.items()
                if not array.is_floating_point() and name not in self.slots
            }
            grids = {array.shape for array in whole.values() if array.ndim == 2}
            self.varying = {(name, 1) for name, array in whole.items() if array.shape[:2] in grids}

    def make_room(self, limit: int | None) -> None:
        """At least twice the longest sample so far, so that few runs have to compile again."""
        room = 2 << (self.longest - 1).bit_length()
        if limit is not None:
            # Some models count a few positions that no token can have, as RoBERTa's 514.
            room = min(room, 1 << (limit.bit_length() - 1))
        self.room = max(room, self.longest)

    def shrink_room(self) -> None:
        """To the longest length at which the export holds. The compiler traces it there."""
        assert self.room and self.guards
        whole = {(name, 0): self.batch_size for name in self.sample}
        for length in range(self.room, max(self.lengths(self.sample)) - 1, -1):
            if self.guards.broken(resized(shapes_of(self.sample), whole | self.grown_to(length))) is None:
                self.room = length
                return


def resized(shapes: Shapes, sizes: dict[Axis, int]) -> Shapes:
    return {
        name: [sizes.get((name, axis), size) for axis, size in enumerate(shape)]
        for name, shape in shapes.items()
    }


def shapes_of(arrays: Arrays) -> Shapes:
    return {name: list(array.shape) for name, array in arrays.items()}


def shapes_text(arrays: Arrays) -> str:
    return ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
