"""What the package's functions give back."""

import html
import math
from dataclasses import dataclass
from pathlib import Path


def with_nan(figures: dict[str, float | None]) -> dict[str, float]:
    """JSON has null for a figure that is not finite, such as the loss of a batch without labels."""
    return {name: math.nan if value is None else value for name, value in figures.items()}


@dataclass(frozen=True)
class Step:
    """What a callback is told. `metrics` is the step's line of metrics.jsonl."""

    number: int
    epoch: int
    loss: float
    metrics: dict[str, float]


@dataclass(frozen=True)
class Run:
    """`metrics` has a record for each step and each validation, also for those before a resume."""

    metrics: list[dict[str, float]]
    out: Path | None
    weights: Path | None
    stopped: bool
    is_first: bool

    @property
    def losses(self) -> list[float]:
        return [record["loss"] for record in self.metrics if "loss" in record]

    def __repr__(self) -> str:
        last = f", loss={self.losses[-1]:.4f}" if self.losses else ""
        return f"Run(steps={len(self.losses)}{last}, stopped={self.stopped}, out={self.out})"


@dataclass(frozen=True)
class Plan:
    """Prints as its tables, and shows as its page in a notebook."""

    text: str
    page: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles out of the notebook.
        style = "width: 100%; height: 48em; border: 0"
        return f'<iframe sandbox srcdoc="{html.escape(self.page)}" style="{style}"></iframe>'
