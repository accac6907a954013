"""Writes the typed keywords of the Python package from the program's own list of its flags."""

import json
import re
import subprocess
from typing import Any

from tools.checks.workspace import ROOT, TOOLCHAIN

HEADER = '''"""The keywords that stand for flags. `tools/dev docs` generates this file."""

from collections.abc import Sequence
from os import PathLike
from typing import Literal, TypedDict

PathName = str | PathLike[str]
'''
TYPES = {
    **dict.fromkeys(("N", "INT", "UINT", "T", "E", "C", "K", "ID", "PAD", "R,...", "H,W"), "int"),
    **dict.fromkeys(("X", "FLOAT", "SHARE", "SECONDS", "B1,B2", "MEAN,STD"), "float"),
    **dict.fromkeys(("PATH", "FILE", "DIR", "NAME|FILE"), "PathName"),
    "NAME|INDEX": "str | int",
}
# The functions take these as arguments of their own, or set them.
NO_KEYWORDS = {"compile-to", "data", "eval-model", "help", "html", "json", "loss", "no-eval", "trust-export"}
OWN_ARGUMENTS = {"train": {"optimizer", "val-data"}, "compile": {"optimizer", "output"}}
ENGINE_GROUPS = ("Model", "Layout", "Memory", "Device", "Machines")
ENGINE_FLAGS = (
    "allow-rounding",
    "clip-norm",
    "init-from",
    "max-length",
    "only-trained",
    "pad",
    "quiet",
    "seed",
    "truncate",
)


def type_of(flag: dict[str, Any]) -> str:
    if flag["is_switch"]:
        return "bool"
    name, _, check = flag["value"].partition(":")
    choices = re.search(r"\{(.*)\}", name + check)
    one = (
        f"Literal[{', '.join(map(json.dumps, choices[1].split(',')))}]" if choices else TYPES.get(name, "str")
    )
    return f"{one} | Sequence[{one}]{' | str' * (',' in name and one != 'str')}" if flag["repeats"] else one


def class_for(name: str, base: str, flags: dict[str, Any]) -> str:
    text = f"\n\nclass {name}({base}, total=False):\n"
    for flag, facts in flags.items():
        text += f"    {flag.replace('-', '_')}: {type_of(facts)} | None\n"
    return text


def keywords() -> str:
    schema = json.loads(subprocess.check_output(["baton", "schema"]))
    commands = {
        command: {
            name: facts
            for name, facts in schema[command].items()
            if name not in NO_KEYWORDS | OWN_ARGUMENTS.get(command, set())
            and facts["group"] != "Set by the Python package"
        }
        for command in ("train", "compile", "plan", "check", "eval")
    }
    commands["engine"] = {
        name: facts
        for name, facts in commands["train"].items()
        if (facts["group"] in ENGINE_GROUPS or name in ENGINE_FLAGS)
        and name not in ("forward-only", "freeze")
    }
    common = {
        name: facts
        for name, facts in commands["engine"].items()
        if all(name in each for each in commands.values())
    }
    text = HEADER + class_for("CommonFlags", "TypedDict", common)
    for command, flags in commands.items():
        text += class_for(
            f"{command.title()}Flags",
            "CommonFlags",
            {name: flags[name] for name in flags if name not in common},
        )
    return subprocess.check_output([TOOLCHAIN / "bin/ruff", "format", "-"], input=text, text=True, cwd=ROOT)
