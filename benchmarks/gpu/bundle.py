"""Packs each part of the benchmark with baton-run, for a machine with PyTorch and transformers."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu.parts import PARTS
from benchmarks.gpu.preparing import prepare
from tools.checks.workspace import ROOT
from tools.packaging.package import BIN, LIBRARIES, copy, libraries_of

MOST_BYTES = 55 << 20
SOURCES = ("benchmarks/*.py", "benchmarks/gpu/*.py", "tests/gpu/parity.py", "tests/parity/*.py")


def pack(folder: Path, archive: Path) -> Path:
    subprocess.run(
        ["tar", "-C", folder, "--force-local", "-I", "xz -T0 --x86 --lzma2", "-cf", archive, "."], check=True
    )
    return archive


def gather_runtime(root: Path) -> None:
    for source in (path for pattern in SOURCES for path in ROOT.glob(pattern)):
        copy(source, root / source.relative_to(ROOT))
    copy(BIN / "baton-run", root / "bin/baton-run", "$ORIGIN/../lib")
    (root / "lib").mkdir()
    # The others are PyTorch's.
    for name, path in libraries_of([BIN / "baton-run"]).items():
        if path.is_relative_to(LIBRARIES):
            has_debug_sections = b".debug_info" in subprocess.check_output(["llvm-objdump", "-h", path])
            strip = ["llvm-objcopy", "--strip-unneeded"] if has_debug_sections else ["cp"]
            subprocess.run([*strip, path.resolve(), root / "lib" / name], check=True)


def gather_sanitizer(root: Path) -> None:
    tool = Path(os.environ["BATON_SANITIZER"], "compute-sanitizer")
    shutil.copytree(tool, root / "sanitizer", ignore=shutil.ignore_patterns("docs", "include"))


def write_bundle(names: list[str], folder: Path) -> None:
    too_large = []
    with tempfile.TemporaryDirectory() as scratch:
        gather_runtime(Path(scratch, "runtime"))
        runtime = pack(Path(scratch, "runtime"), Path(scratch, "runtime.tar.xz"))
        for name in names:
            root, own = Path(scratch, name), folder / name
            prepare(PARTS[name], root / "prepared", ["cuda", "cpu"])
            (root / "part.txt").write_text(name)
            if PARTS[name].sanitizes:
                gather_sanitizer(root)
            own.mkdir(parents=True, exist_ok=True)
            files = [pack(root, own / "part.tar.xz"), Path(shutil.copy(runtime, own))]
            files.append(Path(shutil.copy(Path(__file__).with_name("run.py"), own)))
            size = sum(file.stat().st_size for file in files)
            print(f"wrote {own} ({size / 2**20:.1f} MiB); `python run.py` there runs it", flush=True)
            too_large += [name] * (size > MOST_BYTES)
    if too_large:
        sys.exit(f"error: {', '.join(too_large)} has more than {MOST_BYTES >> 20} MiB")
