"""Keeps the exports of models that a text describes in full. A stale one would be a wrong result."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

MOST_ENTRIES = 16
FACTS = "facts.json"
# Of the variables that the libraries read.
PREFIXES = ("TORCH", "PYTORCH", "TRANSFORMERS", "PEFT", "ACCELERATE", "USE_", "ATEN", "CUDA_VISIBLE")

DESCRIPTIONS: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()


def describe(model: nn.Module, description: str) -> None:
    """Promises that the text and the libraries' code decide all of the model. No other model is cached."""
    DESCRIPTIONS[model] = description


def stamp_of(file: str) -> list[int] | None:
    with suppress(OSError):
        status = Path(file).stat()
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return None


def loaded_code() -> dict[str, list[int] | None]:
    files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    return {file: stamp_of(file) for file in files if isinstance(file, str)}


def installed_packages() -> list[str]:
    """Libraries choose their code by which others are there."""
    return sorted(str(found) for folder in sys.path for found in Path(folder).glob("*-info"))


def entry_for(model: nn.Module, request: object) -> Path | None:
    """`request` is all else that the export depends on, as JSON."""
    if model not in DESCRIPTIONS or os.environ.get("BATON_NO_CACHE"):
        return None
    settings = sorted(item for item in os.environ.items() if item[0].startswith(PREFIXES))
    key = json.dumps([DESCRIPTIONS[model], request, __file__, sys.executable, installed_packages(), settings])
    root = Path(os.environ.get("XDG_CACHE_HOME", ""))
    root = root if root.is_absolute() else Path(os.environ.get("HOME", ""), ".cache")
    return root / "baton/exports" / hashlib.sha256(key.encode()).hexdigest() if root.is_absolute() else None


def checksum_of(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def restore(entry: Path, scratch: Path) -> Any:
    """Copies the entry's files and returns what was stored with them, or None if it is damaged or stale."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        facts = json.loads((entry / FACTS).read_bytes())
        if any(stamp_of(file) != stamp for file, stamp in facts["code"].items()):
            return None
        for name, checksum in facts["files"].items():
            (scratch / name).parent.mkdir(exist_ok=True)
            if checksum_of(Path(shutil.copyfile(entry / name, scratch / name))) != checksum:
                return None
        entry.touch()
        return facts["state"]
    return None


def store(entry: Path, scratch: Path, files: list[Path], state: object) -> None:
    """A cache that cannot be written costs only time."""
    with suppress(OSError):
        entry.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
            draft, checksums = Path(folder, "entry"), {}
            for file in files:
                (copy := draft / file.relative_to(scratch)).parent.mkdir(parents=True, exist_ok=True)
                checksums[str(file.relative_to(scratch))] = checksum_of(Path(shutil.copyfile(file, copy)))
            (draft / FACTS).write_text(
                json.dumps({"code": loaded_code(), "files": checksums, "state": state})
            )
            shutil.rmtree(entry, ignore_errors=True)
            draft.rename(entry)
        for old in sorted(entry.parent.iterdir(), key=lambda each: each.stat().st_mtime)[:-MOST_ENTRIES]:
            shutil.rmtree(old)
