"""Runs the GoogleTest, lit and pytest suites, and counts their single cases."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

from tools.checks.workspace import BAZEL, CORES, QUIET_BAZEL, ROOT

# A suite runs in a scratch folder, and returns its exit status and its JUnit reports.
Suite = Callable[[Path], tuple[int, list[Path]]]


def googletest(scratch: Path) -> tuple[int, list[Path]]:
    log = scratch / "events.json"
    flags = ["--keep_going", "--nocache_test_results", f"--build_event_json_file={log}"]
    status = subprocess.call([*BAZEL, "test", *QUIET_BAZEL, *flags, "//tests/..."])
    events = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    outputs = [file for event in events for file in event.get("testResult", {}).get("testActionOutput", [])]
    return status, [Path(unquote(urlparse(f["uri"]).path)) for f in outputs if f["name"] == "test.xml"]


def lit(scratch: Path) -> tuple[int, list[Path]]:
    report = scratch / "lit.xml"
    flags = ["--succinct", "--verbose", "--no-progress-bar", f"--param=scratch={scratch / 'lit'}"]
    return subprocess.call(["lit", *flags, f"--xunit-xml-output={report}", "tests"], cwd=ROOT), [report]


def pytest(scratch: Path, paths: tuple[str, ...] = ()) -> tuple[int, list[Path]]:
    report = scratch / "pytest.xml"
    # Each worker holds PyTorch and starts several ranks, so more than a few gain nothing.
    flags = ["--quiet", "--tb=short", f"--numprocesses={min(CORES, 8)}", "--dist=worksteal"]
    return subprocess.call(["pytest", *flags, f"--junitxml={report}", *paths], cwd=ROOT), [report]


# Short files that still train in stages and on replicas.
QUICK = (
    "tests/parity/test_batch_norm.py",
    "tests/parity/test_replicas.py",
    "tests/parity/test_totals.py",
    "tests/python/test_finetune_labels.py",
    "tests/python/test_spelling.py",
)
SUITES: dict[str, Suite] = {"googletest": googletest, "lit": lit, "pytest": pytest}


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "skipped" if case.find("skipped") is not None or case.get("status") == "notrun" else "passed"


def run(suite: Suite) -> Counter[str]:
    with tempfile.TemporaryDirectory() as scratch:
        status, reports = suite(Path(scratch))
        trees = [ElementTree.parse(report) for report in reports if report.exists()]
    counts = Counter(outcome(case) for tree in trees for case in tree.iter("testcase"))
    # A suite that did not build, crashed or found no tests has failed, though no single case did.
    if not counts["failed"] and (status or not counts["passed"]):
        counts["failed"] = 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev test", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; all by default")
    parser.add_argument("--quick", action="store_true", help="run only a few of pytest's files")
    options = parser.parse_args()
    names = options.suites or list(SUITES)
    suites = SUITES | ({"pytest": partial(pytest, paths=QUICK)} if options.quick else {})
    if unknown := [name for name in names if name not in SUITES]:
        parser.error(f"no suite is named {unknown[0]}; choose from {', '.join(SUITES)}")
    total: Counter[str] = Counter()
    summary = []
    for name in names:
        start = time.monotonic()
        counts = run(suites[name])
        total += counts
        tally = ", ".join(f"{kind} {counts[kind]}" for kind in ("passed", "failed", "skipped"))
        summary.append(f"{name}: {tally} ({time.monotonic() - start:.0f} s)")
    print(*summary, f"{total['passed']} passed, {total['failed']} failed", sep="\n")
    sys.exit(1 if total["failed"] else 0)


if __name__ == "__main__":
    main()
