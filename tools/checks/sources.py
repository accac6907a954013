"""Lists the checkout's source files by language."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tools.checks.workspace import ROOT


@dataclass
class Sources:
    cpp: list[Path]
    python: list[Path]
    shell: list[Path]
    starlark: list[Path]


def is_shell(file: Path) -> bool:
    if file.suffix:
        return file.suffix == ".sh"
    with (ROOT / file).open("rb") as stream:
        return stream.readline().startswith(b"#!/usr/bin/env bash")


def find_sources(paths: list[str]) -> Sources:
    """Finds the files under `paths`, or in the whole checkout, that git tracks or would track."""
    for path in paths:
        if not Path(path).exists():
            sys.exit(f"error: no such file or folder: {path}")
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    listing = subprocess.check_output([*command, *(Path(p).resolve() for p in paths)], cwd=ROOT, text=True)
    files = sorted({Path(name) for name in listing.split("\0") if (ROOT / name).is_file()})
    return Sources(
        cpp=[file for file in files if file.suffix in (".cc", ".h")],
        python=[file for file in files if file.suffix == ".py"],
        shell=[file for file in files if is_shell(file)],
        starlark=[f for f in files if f.name in ("BUILD", "WORKSPACE") or f.suffix in (".bzl", ".BUILD")],
    )
