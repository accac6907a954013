"""Runs the format checks, the linters and the type checker; with --fix, the formatters."""

import argparse
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from tools.checks.sources import Sources, find_sources
from tools.checks.tidy import tidy
from tools.checks.workspace import CACHE, ROOT, TOOLCHAIN

Check = tuple[str, Callable[[list[Path]], bool], list[Path]]


def tool(name: str, *flags: str) -> Callable[[list[Path]], bool]:
    pinned = TOOLCHAIN / "bin" / name
    program = str(pinned) if pinned.exists() else name
    return lambda files: subprocess.call([program, *flags, *map(str, files)], cwd=ROOT) == 0


def checks(sources: Sources) -> list[Check]:
    typed = [file for file in sources.python if file.parts[0] != "tests"]
    # The pinned Bazel 7 has cc_common built in; that warning is for later versions.
    buildifier = tool("buildifier", "--mode=check", "--lint=warn", "--warnings=-native-cc-common")
    return [
        ("clang-format", tool("clang-format", "--dry-run", "--Werror"), sources.cpp),
        ("buildifier", buildifier, sources.starlark),
        ("ruff format", tool("ruff", "format", "--quiet", "--diff"), sources.python),
        ("ruff check", tool("ruff", "check", "--quiet"), sources.python),
        ("shellcheck", tool("shellcheck", "--external-sources"), sources.shell),
        ("mypy", tool("mypy", "--no-error-summary", f"--cache-dir={CACHE / 'mypy'}"), typed),
        ("clang-tidy", tidy, [file for file in sources.cpp if file.suffix == ".cc"]),
    ]


def formatters(sources: Sources) -> list[Check]:
    return [
        ("clang-format", tool("clang-format", "-i"), sources.cpp),
        ("buildifier", tool("buildifier"), sources.starlark),
        ("ruff imports", tool("ruff", "check", "--quiet", "--select=I", "--fix"), sources.python),
        ("ruff format", tool("ruff", "format", "--quiet"), sources.python),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev lint", description=__doc__)
    parser.add_argument("paths", nargs="*", help="files or folders; the whole checkout by default")
    parser.add_argument("--fix", action="store_true", help="rewrite the files in the project's format")
    options = parser.parse_args()
    sources = find_sources(options.paths)
    verdicts = []
    for name, passes, files in formatters(sources) if options.fix else checks(sources):
        if files:
            verdicts.append(passes(files))
            print(f"{name}: {'ok' if verdicts[-1] else 'FAILED'} ({len(files)} files)", flush=True)
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
