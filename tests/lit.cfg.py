"""Runs the RUN lines of every .mlir file under tests/. tools/dev puts the tools that they call on PATH."""

import os
from pathlib import Path

import lit.formats

config.name = "baton"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = lit_config.params.get("scratch", str(Path(os.environ["BATON_CACHE"], "lit")))
