"""Fetches Fashion-MNIST: from Debian's package where there is one, and otherwise through torchvision."""

import gzip
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor

PACKAGE = "dataset-fashion-mnist"
INSTALLED = Path("/usr/share/datasets/fashion-mnist")


def fetch_from_debian(folder: Path) -> bool:
    """Unpacks the package without installing it, so this needs no root."""
    if not shutil.which("apt-get") or not shutil.which("dpkg-deb"):
        return False
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        scratch = Path(name)
        # Package lists of our own, since the system's may be empty or old.
        (scratch / "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}"]
        for action in (["update"], ["download", PACKAGE]):
            subprocess.run([*apt, *action], cwd=scratch, capture_output=True, check=False)
        package = next(scratch.glob("*.deb"), None)
        if package is None:
            return False
        subprocess.run(["dpkg-deb", "--extract", package, scratch], check=True)
        (scratch / INSTALLED.relative_to("/")).rename(folder)
    return True


def fetch_through_torchvision(folder: Path) -> None:
    from torchvision.datasets import FashionMNIST

    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        try:
            Path(FashionMNIST(scratch, download=True).raw_folder).rename(folder)
        except (OSError, RuntimeError) as error:
            sys.exit(
                f"error: cannot download Fashion-MNIST: {error}\nhelp: put its four .gz files in {folder}"
            )


def find_or_fetch(cache: Path) -> Path:
    """Returns a folder with the four gzipped IDX files."""
    if INSTALLED.is_dir():
        return INSTALLED
    folder = cache.resolve() / "fashion-mnist"
    if not folder.is_dir():
        print(f"Fetching Fashion-MNIST into {folder}", flush=True)
        cache.mkdir(parents=True, exist_ok=True)
        if not fetch_from_debian(folder):
            fetch_through_torchvision(folder)
    return folder


def read_idx(path: Path) -> Tensor:
    """An IDX file has four bytes that end in the number of axes, four bytes for each size, and the values."""
    raw = bytearray(gzip.decompress(path.read_bytes()))
    start = 4 + 4 * raw[3]
    sizes = [int.from_bytes(raw[offset : offset + 4], "big") for offset in range(4, start, 4)]
    return torch.frombuffer(raw, dtype=torch.uint8, offset=start).view(sizes)


def load(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    """Returns the images, from 0 to 1 as Baton reads them, and the labels of the part `train` or `t10k`."""
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz").unsqueeze(1)
    labels = read_idx(folder / f"{part}-labels-idx1-ubyte.gz")
    return images.div(255), labels.long()
