"""Writes OUT/adapter: whole or not at all, and in place of nothing but what Baton wrote there."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors
from safetensors.torch import load_file

from baton.error import Error

# Has the checksum of each file that Baton wrote.
MANIFEST = ".baton.json"


def files_in(folder: Path) -> set[str]:
    return {
        str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()
    }


def checksum(file: Path) -> str:
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()


def holds_the_runs_weights(folder: Path) -> bool:
    """Shows that a folder without a manifest is the result of the run around it."""
    try:
        trained = load_file(folder.parent / "weights.safetensors")
        saved = load_file(folder / "adapter_model.safetensors")
    except (OSError, safetensors.SafetensorError):
        return False
    trained = {name.replace(".default", ""): value for name, value in trained.items()}
    return bool(saved) and all(
        name in trained and value.equal(trained[name]) for name, value in saved.items()
    )


class AdapterFolder:
    """`save` fills an empty folder. It is tried in `scratch` first, so as to refuse before training."""

    def __init__(self, folder: Path, save: Callable[[Path], None], scratch: Path) -> None:
        self.folder, self.save = folder, save
        self.draft, self.earlier = (
            folder.with_name(f".{folder.name}.{end}") for end in ("partial", "earlier")
        )
        with self.explaining("check the room on the disk, and that you may write there"):
            save(scratch / "adapter")
            names = files_in(scratch / "adapter")
            # Training replaces the weights that show this.
            self.unlisted = {}
            if not (folder / MANIFEST).exists() and holds_the_runs_weights(folder):
                self.unlisted = {name: checksum(folder / name) for name in names & files_in(folder)}
            self.check_replaceable(names, "move it away, or pass another --out")

    @contextmanager
    def explaining(self, remedy: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            raise Error(f"cannot write {self.folder}: {error}", remedy) from error

    def files_of_the_user(self, folder: Path) -> set[str]:
        listed = (
            json.loads((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).exists() else self.unlisted
        )
        return {
            name
            for name in files_in(folder) - {MANIFEST}
            if name not in listed or listed[name] != checksum(folder / name)
        }

    def check_replaceable(self, names: set[str], remedy: str) -> None:
        taken = [self.folder / name for name in sorted(names & self.files_of_the_user(self.folder))]
        if self.folder.is_symlink() or self.folder.is_file():
            taken = [self.folder]
        if taken:
            raise Error(f"the adapter would replace {taken[0]}, which Baton did not write", remedy)

    def write(self) -> None:
        with self.explaining(f"the trained adapters are in {self.folder.with_name('weights.safetensors')}"):
            shutil.rmtree(self.draft, ignore_errors=True)
            self.save(self.draft)
            names = files_in(self.draft)
            checksums = {name: checksum(self.draft / name) for name in sorted(names)}
            (self.draft / MANIFEST).write_text(json.dumps(checksums, indent=2) + "\n")
            for name in files_in(self.draft):
                with (self.draft / name).open("rb") as written:
                    os.fsync(written.fileno())
            self.check_replaceable(names, f"the new one is whole in {self.draft}; move it where you want it")
            if self.folder.exists():
                self.retire_earlier()
                self.folder.rename(self.earlier)
            self.draft.rename(self.folder)
            self.retire_earlier()

    def retire_earlier(self) -> None:
        """What the user added to the earlier folder stays."""
        for name in self.files_of_the_user(self.earlier) - files_in(self.folder):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.earlier / name).rename(self.folder / name)
        shutil.rmtree(self.earlier, ignore_errors=True)
