"""Shows a run's progress."""

import sys
import time
from contextlib import AbstractContextManager, suppress
from typing import Any

from tqdm.auto import tqdm

from baton.phases import begin_phase, go_on_with, mention, shows_phases

# What the program says for a loader without a length.
ENDLESS = 2**63 - 1

SECONDS_BETWEEN_LINES = 30


def closed_output_ignored() -> AbstractContextManager[None]:
    """A terminal or a pipe that is gone is no reason to lose a run."""
    return suppress(OSError, ValueError)


def tell(text: str) -> None:
    with closed_output_ignored():
        print(text, file=sys.stderr)


def layout_text(layout: dict[str, Any]) -> str:
    counts = {
        "rank": layout["ranks"],
        "stage": layout["stages"],
        "replica": max(layout["replicas"]),
        "context rank": layout["context_parallel"],
        "tensor rank": layout["tensor_parallel"],
        "micro-batch": layout.get("microbatches", 1),
    }
    words = [
        f"{count} {name}{'' if count == 1 else 'es' if name.endswith('h') else 's'}"
        for name, count in counts.items()
        if count > 1 or name == "rank"
    ]
    return f"layout on {layout['device']}: {', '.join(words)}"


class Progress:
    """With `shown` None, a terminal or a notebook gets the bar, and a log a line now and then."""

    def __init__(self, shown: bool | None) -> None:
        self.shown = shown
        self.bar: Any = None
        self.total: int | None = None
        self.logged_at = time.monotonic()
        self.latest: dict[str, str] = {}
        self.has_shown = False

    def begin(self, steps: int, layout: dict[str, Any]) -> None:
        self.total = None if steps == ENDLESS else steps
        mention(layout_text(layout))
        begin_phase("loading the weights, and taking the first step")

    def show(self, step: int, figures: dict[str, float]) -> None:
        if self.bar is None:
            hidden = None if self.shown is None else not self.shown
            self.bar = tqdm(total=self.total, initial=step - 1, unit="step", disable=hidden)
        self.latest |= {name: f"{figures[name]:.4f}" for name in ("loss", "val_loss") if name in figures}
        self.bar.set_postfix(self.latest, refresh=False)
        self.bar.update(step - self.bar.n)
        figures_text = "  ".join(f"{name} {value}" for name, value in self.latest.items())
        line = f"step {step}{f' of {self.total}' if self.total and shows_phases() else ''}  {figures_text}"
        if shows_phases():
            go_on_with(line if self.bar.disable else None)
            if self.bar.disable and not self.has_shown:
                mention(line)
        elif (
            self.shown is None
            and self.bar.disable
            and time.monotonic() - self.logged_at > SECONDS_BETWEEN_LINES
        ):
            self.logged_at = time.monotonic()
            print(line, file=sys.stderr)
        self.has_shown = True

    def close(self) -> None:
        if self.bar is not None:
            with closed_output_ignored():
                self.bar.close()
