"""Prints results as Markdown tables, ready for the docs."""

import argparse
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch


def print_machine() -> None:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "a CPU")
    print(f"{len(os.sched_getaffinity(0))} cores of {name}, PyTorch {torch.__version__}", flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print(
            "|",
            " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)),
            "|",
            flush=True,
        )


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.{2 if seconds < 0.1 else 0}f} ms"


def mebibytes(sizes: Iterable[float]) -> str:
    return ", ".join(f"{size / 2**20:.0f}" for size in sizes) + " MiB"


def chosen(parser: argparse.ArgumentParser, names: list[str], known: Iterable[str]) -> list[str]:
    """Returns the names given on the command line, or all that are known."""
    known = list(known)
    for name in names:
        if name not in known:
            parser.error(f"nothing is named {name}; choose from {', '.join(known)}")
    return names or known


def run_parts(benchmark: str, description: str | None, functions: Sequence[Callable[[Path], None]]) -> None:
    """Runs the parts that the command line names, each in an empty folder."""
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(prog=f"tools/dev benchmark {benchmark}", description=description)
    parser.add_argument("names", nargs="*", metavar="PART", help=f"{', '.join(parts)}; all by default")
    names = chosen(parser, parser.parse_args().names, parts)
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    print_machine()
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
