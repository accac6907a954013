"""Runs a part of Baton's GPU test and benchmark from the archives beside this file.

`--device cpu` needs no GPU. All that it prints goes to PART.log at once, in $OUT or else in results/.
"""

import importlib.util
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path


def main() -> None:
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        sys.exit("error: this Python has no PyTorch")
    packages, out = Path(torch.origin).parents[1], Path(os.environ.get("OUT", "results")).absolute()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("runtime.tar.xz", "part.tar.xz"):
            with tarfile.open(Path(__file__).with_name(name)) as archive:
                archive.extractall(scratch, filter="data")
        folders = {
            "PATH": [Path(scratch, "bin"), Path(scratch, "sanitizer")],
            "LD_LIBRARY_PATH": [packages / "torch/lib", *packages.glob("nvidia/*/lib")],
            "PYTHONPATH": [Path(scratch)],
        }
        settings = {
            name: os.pathsep.join(filter(None, [*map(str, own), os.environ.get(name)]))
            for name, own in folders.items()
        }
        part = Path(scratch, "part.txt").read_text()
        command = [
            sys.executable,
            "-m",
            "benchmarks.gpu.race",
            part,
            "prepared",
            f"--out={out}",
            *sys.argv[1:],
        ]
        with (
            (out / f"{part}.log").open("ab", buffering=0) as log,
            subprocess.Popen(
                command,
                cwd=scratch,
                env=os.environ | settings,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            ) as process,
        ):
            for line in process.stdout or ():
                log.write(line)
                print(line.decode(errors="replace"), end="", flush=True)
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
