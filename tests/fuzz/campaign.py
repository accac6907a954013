"""Fuzzes the readers of files under ASan and UBSan, starting from small valid files."""

import argparse
import gzip
import io
import logging
import os
import struct
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from tests.parity.exporting import export
from tests.parity.models import Mlp, normalised
from tests.parity.trial import Trial
from tools.checks.workspace import BAZEL, CACHE, CORES, QUIET_BAZEL, ROOT

READERS = ["artifact", "checkpoint", "pt2", "onnx", "safetensors", "npy", "npz", "idx", "csv", "image"]
SETTINGS = {"ASAN_OPTIONS": "detect_leaks=0:detect_container_overflow=0", "OMP_NUM_THREADS": "1"}


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def seeds(folder):
    trial, array = Trial(folder, Mlp((12, 2, 10))), np.arange(12.0).reshape(3, 4)
    artifact = trial.compile(stages=2).read_bytes()
    trial.outcome(optimizer="adam", save_every=3)
    manifest, share = (
        next(trial.out.glob(f"checkpoints/*/*.{kind}")).read_bytes() for kind in ("json", "safetensors")
    )
    idx = struct.pack(">4I", 0x803, 2, 2, 2) + bytes(8)
    picture = Image.linear_gradient("L").resize((9, 7))
    models = {
        form: export(normalised(), {"x": trial.arrays["x"]}, form, folder).read_bytes()
        for form in ("pt2", "onnx-legacy")
    }
    return {
        # The program is the first section, after a header of 64 bytes, and the first text follows it.
        "artifact": [artifact, artifact[64 : artifact.index(b"batch-size =")].rstrip(b"\0") + bytes(2)],
        "checkpoint": [manifest + b"\0" + share],
        "pt2": [models["pt2"]],
        "onnx": [models["onnx-legacy"]],
        "safetensors": [trial.data_file.read_bytes()],
        "npy": [written(lambda file, a=a: np.save(file, a)) for a in (array, array.T.astype(">u2"))],
        "npz": [
            written(lambda file, save=save: save(file, x=array)) for save in (np.savez, np.savez_compressed)
        ],
        "idx": [idx, gzip.compress(idx)],
        "csv": [
            b'file,label\na.png,1\n"a",2\n',
            "x;id;class\r\n;a;ant\r\n".encode("utf-16"),
            b"label;x\n1;1.234,5\n",
            b"id,u,v\na,0,1\n",
            b"id,tags\na,u v\n",
        ],
        "image": [
            written(lambda file, mode=mode, form=form: picture.convert(mode).save(file, form))
            for mode, form in (
                ("RGB", "JPEG"),
                ("CMYK", "JPEG"),
                ("RGBA", "PNG"),
                ("P", "PNG"),
                ("RGBA", "WEBP"),
                ("P", "BMP"),
                ("RGB", "TIFF"),
                ("P", "GIF"),
            )
        ],
    }


def fuzz(reader, inputs, seconds):
    """The corpus and what fails stay in the cache, for the next campaign."""
    folder = CACHE / "fuzz" / reader
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(inputs):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    command = [
        ROOT / "bazel-asan-bin/tests/fuzz/fuzzer",
        f"-max_total_time={seconds}",
        "-timeout=60",
        "corpus",
    ]
    environment = os.environ | SETTINGS | {"BATON_FUZZ_READER": reader}
    with (folder / "log.txt").open("w") as log:
        status = subprocess.call(command, cwd=folder, env=environment, stderr=log)
    last_line = (folder / "log.txt").read_text(errors="replace").splitlines()[-1]
    print(f"{reader}: {f'FAILED, see {folder}' if status else last_line}", flush=True)
    return status


def main():
    parser = argparse.ArgumentParser(prog="tools/dev fuzz", description=__doc__)
    parser.add_argument("readers", nargs="*", default=READERS, help=f"{', '.join(READERS)}; all by default")
    parser.add_argument("--seconds", type=int, default=600, help="for each reader (default: 600)")
    parser.add_argument("--jobs", type=int, default=CORES, help="readers at a time (default: the cores)")
    options = parser.parse_args()
    if unknown := set(options.readers) - set(READERS):
        parser.error(f"no reader is named {unknown.pop()}")
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    subprocess.run([*BAZEL, "build", *QUIET_BAZEL, "--config=asan", "//tests/fuzz:fuzzer"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        inputs = seeds(Path(folder))
    with ThreadPoolExecutor(options.jobs) as pool:
        failures = list(
            pool.map(lambda reader: fuzz(reader, inputs[reader], options.seconds), options.readers)
        )
    sys.exit(1 if any(failures) else 0)


if __name__ == "__main__":
    main()
