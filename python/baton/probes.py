"""Small batches on which an export is compared with the live model."""

from collections.abc import Iterator

from torch import nn
from torch.export import ExportedProgram

from baton.binding import Arrays, samples_in
from baton.exporting import example_for
from baton.form import PRESENT, Axis, shapes_of
from baton.guards import guards_of, input_sizes

# Above this many tokens, one sequence takes as much memory as the check should.
LONG_SEQUENCE = 1024
SHORTEST_CUT = 8


def open_axes(program: ExportedProgram) -> list[Axis]:
    """Those that can be cut. Placeholders must stay with their images."""
    if PRESENT in input_sizes(program):
        return []
    return [
        (name, axis)
        for name, sizes in input_sizes(program).items()
        for axis, size in enumerate(sizes)
        if axis > 0 and not isinstance(size, int)
    ]


def shortened(arrays: Arrays, axes: list[Axis], longest: int, *, from_end: bool = False) -> Arrays:
    """All axes lose the same number of tokens, so that labels still fit their inputs."""
    excess = max([longest, *(arrays[name].size(axis) for name, axis in axes)]) - longest
    result = dict(arrays)
    for name, axis in axes:
        if (size := arrays[name].size(axis) - excess) >= min(SHORTEST_CUT, longest):
            result[name] = result[name].narrow(axis, excess if from_end else 0, size).contiguous()
    return result


def is_long(arrays: Arrays) -> bool:
    return any(array.ndim in (2, 3) and array.size(1) > LONG_SEQUENCE for array in arrays.values())


def probes(
    model: nn.Module, program: ExportedProgram, batch: Arrays, batch_size: int, length: int
) -> Iterator[Arrays]:
    """The smallest first, and at last the whole batch. The export's guards hold for each."""
    guards, axes = guards_of(program), open_axes(program)
    seen = []
    for arrays in (shortened(batch, axes, length), shortened(batch, axes, length, from_end=True), batch):
        for count in (*([1] * is_long(arrays)), batch_size, samples_in(batch)):
            probe = example_for(model, arrays, count)
            key = shapes_of(probe), [array.flatten()[:1].tolist() for array in probe.values()]
            if key not in seen and guards.broken(key[0]) is None:
                seen.append(key)
                yield probe
                if arrays is not batch:
                    break
