"""Runs clang-tidy with Bazel's compile commands, on all cores, and remembers which files were clean."""

import hashlib
import json
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.checks.workspace import BAZEL, CACHE, CORES, QUIET_BAZEL, ROOT, TOOLCHAIN

INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
SILENT = [*QUIET_BAZEL, "--noshow_progress"]
INCLUDE_FLAGS = ("-iquote", "-isystem", "-I")


def compile_flags(arguments: list[str]) -> list[str]:
    """Drops the compiler, the source and the outputs from one of Bazel's commands."""
    flags, rest = [], iter(arguments[1:])
    for argument in rest:
        if argument in ("-c", "-o", "-MF"):
            next(rest)
        elif argument != "-MD" and not argument.startswith("-frandom-seed"):
            flags.append(argument)
    return flags


def package_of(source: Path) -> str:
    return next(f"//{folder}:all" for folder in source.parents if (ROOT / folder / "BUILD").exists())


def compile_commands(sources: list[Path]) -> dict[Path, list[str]]:
    """Returns each source's flags, having built the generated and precompiled headers that they name."""
    packages = sorted({package_of(source) for source in sources})
    groups = "--output_groups=compilation_prerequisites_INTERNAL_"
    subprocess.run([*BAZEL, "build", *SILENT, groups, *packages], check=True)
    subprocess.run([*BAZEL, "build", *SILENT, "//third_party/precompiled:all"], check=True)
    with tempfile.NamedTemporaryFile() as output:
        query = f"mnemonic(CppCompile, {' + '.join(packages)})"
        options = ["--output=jsonproto", "--noinclude_artifacts", f"--output_file={output.name}"]
        subprocess.run([*BAZEL, "aquery", *SILENT, *options, query], check=True)
        commands = [action["arguments"] for action in json.load(output).get("actions", [])]
    return {Path(command[command.index("-c") + 1]): compile_flags(command) for command in commands}


def project_include_folders(flags: list[str]) -> list[Path]:
    folders = []
    for flag, following in zip(flags, [*flags[1:], ""], strict=True):
        for prefix in INCLUDE_FLAGS:
            if flag.startswith(prefix):
                folders.append(Path(flag.removeprefix(prefix) or following))
    return [folder for folder in folders if not folder.is_absolute()]


def fingerprint(source: Path, flags: list[str]) -> str:
    """Covers all that decides the verdict. The pinned environments' paths hold the hash of their pins."""
    digest = hashlib.sha256("\0".join([str(TOOLCHAIN), *flags]).encode())
    folders = project_include_folders(flags)
    precompiled = [Path("third_party/precompiled", f"{Path(f).stem}.h") for f in flags if f.endswith(".pch")]
    pending, seen = [source, Path(".clang-tidy"), *precompiled], set()
    while pending:
        file = pending.pop()
        if file in seen or not (ROOT / file).is_file():
            continue
        seen.add(file)
        text = (ROOT / file).read_bytes()
        digest.update(f"\0{file}\0".encode() + text)
        for name in INCLUDE.findall(text):
            pending += [folder / name.decode() for folder in (file.parent, *folders)]
    return digest.hexdigest()


def is_clean(source: Path, flags: list[str]) -> bool:
    stamp = CACHE / "tidy" / fingerprint(source, flags)
    if stamp.exists():
        return True
    command = [str(TOOLCHAIN / "bin/clang-tidy"), "--quiet", str(source), "--", *flags]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    stamp.parent.mkdir(parents=True, exist_ok=True)
    stamp.touch()
    return True


def tidy(sources: list[Path]) -> bool:
    """Returns whether all sources, and the project's headers that they include, are clean."""
    try:
        commands = compile_commands(sources)
    except subprocess.CalledProcessError:
        return False
    unbuilt = [source for source in sources if source not in commands]
    for source in unbuilt:
        print(f"{source}: error: no Bazel target compiles this file")
    built = [source for source in sources if source in commands]
    with ThreadPoolExecutor(CORES) as pool:
        verdicts = list(pool.map(lambda source: is_clean(source, commands[source]), built))
    return all(verdicts) and not unbuilt
