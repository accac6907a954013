"""Gathers the programs with all the libraries that they load, so that they run anywhere on their own."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.checks.workspace import BAZEL, QUIET_BAZEL, ROOT

BIN = Path(os.environ["BATON_BIN"])
LIBRARIES = Path(os.environ["BATON_LIBRARIES"])
CUDA_PACKAGES = os.environ.get("BATON_CUDA_PACKAGES")
# MKL loads these itself, by the CPU that it finds.
MKL_PARTS = re.compile(r"libmkl_(core|intel_lp64|intel_thread|def|mc3|avx2|avx512|vml_\w+)\.so\.\d+")


def libraries_of(programs: list[Path]) -> dict[str, Path]:
    """By the name under which each is loaded. The system's C library is left to the system."""
    listing = subprocess.check_output(["ldd", *programs], text=True)
    roots = (str(LIBRARIES), CUDA_PACKAGES or str(LIBRARIES))
    found = {
        name: Path(path)
        for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing)
        if path.startswith(roots)
    }
    for folder in {path.parent for path in found.values()}:
        for path in folder.iterdir():
            if (MKL_PARTS.fullmatch(path.name) and not CUDA_PACKAGES) or (
                "nvidia" in folder.parts and ".so" in path.name
            ):
                found[path.name] = path
    return found


def copy(source: Path, target: Path, search_path: str | None = None) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # A program that is running keeps its old file.
    target.unlink(missing_ok=True)
    shutil.copyfile(source, target)
    if search_path:
        target.chmod(0o755)
        subprocess.run(["patchelf", "--force-rpath", "--set-rpath", search_path, target], check=True)


def notices(libraries: dict[str, Path]) -> str:
    files, lines = {f"lib/{path.resolve().name}" for path in libraries.values()}, []
    for record in sorted(LIBRARIES.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if files.intersection(package["files"]):
            lines.append(
                f"{package['name']} {package['version']}: {package.get('license', 'see its project')}\n"
            )
    return "The libraries in lib/baton come from these packages, under these licences.\n\n" + "".join(lines)


def install(prefix: Path, with_compiler: bool) -> None:
    programs = [
        BIN / name for name in (["baton", "baton-opt", "baton-run"] if with_compiler else ["baton-run"])
    ]
    libraries = libraries_of(programs)
    for program in programs:
        copy(program, prefix / "bin" / program.name, "$ORIGIN/../lib/baton")
    for name, path in libraries.items():
        copy(path, prefix / "lib/baton" / name)
    copy(ROOT / "LICENSE", prefix / "share/doc/baton/LICENSE")
    (prefix / "share/doc/baton/NOTICES").write_text(notices(libraries))
    if with_compiler:
        subprocess.run([*BAZEL, "build", *QUIET_BAZEL, "//api:libbaton.so"], check=True)
        copy(BIN.parent / "api/libbaton.so", prefix / "lib/libbaton.so", "$ORIGIN/baton")
        copy(ROOT / "api/baton.h", prefix / "include/baton.h")
        shutil.copytree(ROOT / "docs", prefix / "share/doc/baton", dirs_exist_ok=True)


def write_archives(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, with_compiler in (("baton", True), ("baton-runtime", False)):
        archive = folder / f"{name}{'-cuda' if CUDA_PACKAGES else ''}.tar.gz"
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            install(Path(scratch, name), with_compiler)
            subprocess.run(
                ["tar", "-C", scratch, "--force-local", "-I", "gzip -1", "-cf", archive, name], check=True
            )
        print(f"wrote {archive} ({archive.stat().st_size >> 20} MiB)")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev package", description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=ROOT / "dist", help="for the archives (default: dist)"
    )
    parser.add_argument("--install", type=Path, metavar="PREFIX", help="install there instead")
    options = parser.parse_args()
    try:
        if options.install:
            install(options.install, with_compiler=True)
            print(f"installed {options.install / 'bin/baton'}")
        else:
            write_archives(options.folder)
    except OSError as error:
        sys.exit(f"error: {error}\nhelp: choose a folder that you may write to, with some gigabytes of room")


if __name__ == "__main__":
    main()
