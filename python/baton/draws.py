"""The global random generators, from which loaders shuffle and augment."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def state_of_draws(generators: Sequence[torch.Generator] = ()) -> dict[str, Any]:
    """As JSON can hold it."""
    kind, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": [kind, np.asarray(keys).tolist(), *rest],
        "torch": [
            each.get_state().numpy().tobytes().hex() for each in (torch.default_generator, *generators)
        ],
    }


def restore_draws(state: dict[str, Any], generators: Sequence[torch.Generator] = ()) -> None:
    version, words, spare = state["python"]
    random.setstate((version, tuple(words), spare))
    np.random.set_state(tuple(state["numpy"]))
    for generator, text in zip((torch.default_generator, *generators), state["torch"], strict=False):
        generator.set_state(torch.frombuffer(bytearray.fromhex(text), dtype=torch.uint8))


def seed_draws(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


@contextmanager
def kept_draws(generators: Sequence[torch.Generator] = ()) -> Iterator[None]:
    """What happens inside leaves no trace on a loader's order."""
    state = state_of_draws(generators)
    try:
        yield
    finally:
        restore_draws(state, generators)


def seed_like_other_ranks() -> None:
    # PyTorch starts from a random seed of 64 bits, so a small one is the script's own.
    if torch.initial_seed() >= 2**32:
        torch.default_generator.manual_seed(0)
    random.seed(torch.initial_seed())
    np.random.seed(torch.initial_seed())
