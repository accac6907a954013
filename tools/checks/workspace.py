"""Where the checkout, the pinned tools and the cache are. tools/dev sets these variables."""

import os
from pathlib import Path

ROOT = Path(os.environ["BATON_ROOT"])
CACHE = Path(os.environ["BATON_CACHE"])
TOOLCHAIN = Path(os.environ["BATON_TOOLCHAIN"])
CORES = len(os.sched_getaffinity(0))
BAZEL = [str(ROOT / "tools/dev"), "bazel"]
QUIET_BAZEL = ["--show_result=0", "--ui_event_filters=-info"]
