"""Stands in for data where only `--input` gives the types."""

import re

import torch

from baton.error import Error
from baton.form import Form

TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "u8": torch.uint8,
    "bool": torch.bool,
}


def declared_form(inputs: list[str], batch_size: int) -> Form:
    """A word among the sizes is a length, and different words get different sizes."""
    form = Form({}, batch_size)
    lengths: dict[str, int] = {}
    for text in inputs:
        parts = re.fullmatch(r"(.+)=(\w+)\[\w+((?:,\w+)*)\]", text.replace(" ", ""))
        if not parts or parts[2] not in TYPES:
            raise Error(
                f"cannot read the input '{text}'", "write NAME=TYPE[DIMS], such as 'x=f32[n,3,32,32]'"
            )
        sides = parts[3].split(",")[1:]
        sizes = [
            int(side) if side.isdigit() else lengths.setdefault(side, 16 + 8 * len(lengths)) for side in sides
        ]
        form.sample[parts[1]] = torch.ones(2, *sizes, dtype=TYPES[parts[2]])
        form.varying |= {(parts[1], axis) for axis, side in enumerate(sides, start=1) if not side.isdigit()}
    return form
