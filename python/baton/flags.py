"""Turns keywords into the words of a command line."""

import argparse
import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from baton.error import Error
from baton.foreign_keywords import refuse_foreign
from baton.spelling import check_words

# These decide the names and types of the arrays in a file.
READING = (
    "bind",
    "config",
    "encoding",
    "feature_column",
    "ignore_column",
    "label_column",
    "normalize",
    "resize",
    "seq_len",
    "token_type",
)
READING_SWITCHES = ("classes_as_text", "grey")
SWITCHES = (
    "drop_last",
    "eval",
    "fixed_length",
    "no_shuffle",
    "only_trained",
    "overwrite",
    "quiet",
    "resume",
    *READING_SWITCHES,
)
KINDS: list[tuple[tuple[str, ...], dict[str, Any]]] = [
    (("batch_size", "epochs", "max_length", "nodes", "save_every", "seed", "steps"), {"type": int}),
    (("out", "val_data"), {"type": lambda text: Path(text).expanduser().absolute()}),
    (("val_split",), {"type": float}),
    (("class_axis", "costs", "device", "ignore_index", "label_smoothing", "loss_output"), {}),
    (("init_from", "input", *READING), {"action": "append"}),
    (SWITCHES, {"action": "store_true"}),
]
LARGEST_CONFIG = 256 << 10
# tomllib takes quadratic time for the parts of a key.
MANY_DOTS = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+){32}""")


def words_of(keywords: Mapping[str, Any]) -> list[str]:
    """True is a switch, None and False leave the flag out, and a list repeats it."""
    words = []
    for name, given in keywords.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            text = os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else value
            if value is not None and value is not False:
                words.append(flag if value is True else f"{flag}={text}")
    return words


def read_config(file: Path) -> dict[str, Any]:
    """As the program does, it takes the keys of a table such as [compile] for its own."""
    remedy = "give --config a TOML file of flags, in UTF-8"
    try:
        file = file.expanduser()
        if file.exists() and not (file.is_file() and file.stat().st_size <= LARGEST_CONFIG):
            raise Error(f"{file} is no file of up to {LARGEST_CONFIG >> 10} KiB", remedy)
        contents = file.read_bytes()
        text = contents.decode(json.detect_encoding(contents))
        if MANY_DOTS.search(text):
            raise Error(f"{file} has a key of more than 32 parts", remedy)
        settings = tomllib.loads(text)
    except RecursionError:
        raise Error(f"{file} is nested too deeply", remedy) from None
    except (OSError, RuntimeError, ValueError) as error:
        raise Error(f"cannot read {file}: {error!s:.200}", remedy) from error
    tables = [settings, *(value for value in settings.values() if isinstance(value, dict))]
    return {
        name.replace("-", "_"): value
        for table in tables
        for name, value in table.items()
        if not isinstance(value, dict)
    }


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(message, f"see {self.prog} --help")


class Flags:
    """The few flags that the package has to know or may change. The program checks all."""

    batch_size: int | None
    bind: list[str] | None
    device: str | None
    drop_last: bool
    epochs: int | None
    eval: bool
    fixed_length: bool
    init_from: list[str] | None
    input: list[str] | None
    max_length: int | None
    no_shuffle: bool
    nodes: int | None
    only_trained: bool
    out: Path | None
    overwrite: bool
    quiet: bool
    resume: bool
    save_every: int | None
    seed: int | None
    seq_len: list[str] | None
    steps: int | None
    val_data: Path | None
    val_split: float | None

    def __init__(self, keywords: Mapping[str, Any], words: Sequence[str]) -> None:
        refuse_foreign(keywords)
        check_words([*words_of(keywords), *words])
        parser = Parser("baton train", add_help=False, allow_abbrev=False)
        for names, options in KINDS:
            for name in names:
                parser.add_argument("--" + name.replace("_", "-"), **options)
        known, self._others = parser.parse_known_args([*words_of(keywords), *words])
        for file in known.config or []:
            given = {name for name, value in vars(known).items() if value is not None and value is not False}
            given |= {"steps", "epochs"} if given & {"steps", "epochs"} else set()
            settings = {
                name: value
                for name, value in read_config(Path(file)).items()
                if name in known and name not in given
            }
            parser.parse_args(words_of(settings), known)
        self._names = list(vars(known))
        vars(self).update(vars(known))

    def words(self, **changes: Any) -> list[str]:
        return [*words_of({name: getattr(self, name) for name in self._names} | changes), *self._others]

    def reading_words(self) -> list[str]:
        # Earlier training decides a table's columns.
        names = (*READING, *READING_SWITCHES, "init_from", "out", "resume")
        return words_of({name: getattr(self, name) for name in names})

    def has_other_callers(self) -> bool:
        """Whether other copies of this script take part in the run."""
        counts = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
        return (self.nodes or 1) > 1 or any(os.environ.get(name, "1") != "1" for name in counts)
