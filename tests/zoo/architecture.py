"""How an architecture joins the zoo."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.parity.exporting import FORMATS


@dataclass(frozen=True)
class Architecture:
    build: Callable
    family: str
    library: str
    data: Callable
    stages: int = 3
    microbatches: int = 2
    lr: float = 0.01
    # Batch norm takes each micro-batch's statistics and updates its own. Otherwise those are fixed.
    batch_statistics: bool = False
    formats: tuple[str, ...] = FORMATS
    # Buffers that look like parameters in a file of the legacy ONNX exporter, which marks neither.
    unmarked_buffers: tuple[str, ...] = ()
    # Each group of arrays shares a length that may differ from row to row.
    lengths: tuple[tuple[str, ...], ...] = ()
    # The model itself takes no other, although its export does not say so.
    has_one_length: bool = False
    # A causal language model of transformers, which `baton.finetune` takes.
    is_causal: bool = False
    # It has an autograd.Function whose backward is that of its forward, which no file shows.
    needs_trust: bool = False

    @property
    def name(self):
        return self.build.__name__.replace("_", "-")


def architecture(family, library, data, **settings):
    """Decorates a function that builds the model. It imports its library itself: a cached run needs none."""
    return lambda build: Architecture(build, family, library, data, **settings)
