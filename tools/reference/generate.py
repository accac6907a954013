"""Writes docs/reference and the Python keywords, from the command line's flags and the TableGen files."""

import os
import re
import subprocess
from pathlib import Path

from tools.checks.workspace import ROOT
from tools.reference.keywords import keywords

NOTICE = "`tools/dev docs` generates this page from {}.\n\n"


def output_of(*command: str) -> str:
    text = subprocess.check_output(command, cwd=ROOT, text=True)
    return re.sub(r"\n{3,}", "\n\n", re.sub(r" +\n", "\n", text)).strip() + "\n"


def command_line() -> str:
    overview = output_of("baton", "--help")
    page = "# The command line\n\n" + NOTICE.format("`--help`") + f"```\n{overview}```\n"
    for command in re.findall(r"^  ([a-z]+) ", overview.partition("SUBCOMMANDS")[2], re.MULTILINE):
        page += f"\n## baton {command}\n\n```\n{output_of('baton', command, '--help')}```\n"
    return page


def from_tablegen(title: str, source: str, generator: str) -> str:
    includes = Path(os.environ["BATON_LIBRARIES"], "include")
    text = output_of("mlir-tblgen", generator, "-I", ".", "-I", str(includes), source)
    text = re.sub(r"<!--.*?-->\n+", "", text).replace("\n#", "\n\n#").replace("\n\n\n", "\n\n")
    return (
        f"# {title}\n\n" + NOTICE.format(f"`{source}`") + re.sub(r"^#(##+ )", r"\1", text, flags=re.MULTILINE)
    )


def pages() -> dict[Path, str]:
    folder = ROOT / "docs/reference"
    return {
        ROOT / "python/baton/keywords.py": keywords(),
        folder / "cli.md": command_line(),
        folder / "dialect.md": from_tablegen("The baton dialect", "compiler/ir/ops.td", "-gen-op-doc"),
        folder / "passes.md": from_tablegen(
            "The passes of baton-opt", "passes/registry/passes.td", "-gen-pass-doc"
        ),
    }


if __name__ == "__main__":
    for path, contents in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(contents)
