"""The flags that fine-tuning reads itself. All others are words for `baton train`."""

import argparse
import json
import math
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from baton.error import Error
from baton.flags import Flags, Parser, read_config
from baton.keywords import PlanFlags, TrainFlags
from baton.training import check_flags

NOT_FOR_PLAN = TrainFlags.__annotations__.keys() - PlanFlags.__annotations__.keys()
EPILOG = """Every flag of `baton train --help` may follow. Here the defaults are --batch-size 8
--optimizer adamw --lr 2e-5 (2e-4 with --lora) --lr-schedule linear --weight-decay 0 --clip-norm 1.
For preferences --lr is 1e-6 (1e-5 with --lora)."""

# A configuration file may have these, which are not for `baton`.
OWN_KEYS = {
    *("chat_template", "encoding", "truncate", "dtype", "trust_remote_code", "plan"),
    *("lora", "lora_alpha", "lora_targets", "merge", "beta"),
}


@dataclass
class Options:
    model: str
    data: Path | None
    val_data: Path | None
    encoding: str | None
    chat_template: Path | None
    max_length: int | None
    truncate: bool
    lora: int | None
    lora_alpha: int | None
    lora_targets: list[str] | None
    merge: bool
    beta: float | None
    dtype: str | None
    init_from: list[str]
    seed: int
    trust_remote_code: bool
    plan: bool
    html: Path | None
    config: Path | None
    words: list[str]
    # The flags that the words or the configuration file set, as keywords.
    given: set[str]

    def unless_given(self, **defaults: Any) -> dict[str, Any]:
        return {name: value for name, value in defaults.items() if name not in self.given}


def path(text: str) -> Path:
    return Path(text).expanduser()


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is no whole number above 0")
    return int(text)


def positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"'{text}' is no number above 0")


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def make_parser() -> Parser:
    parser = Parser(
        prog="baton-finetune",
        usage="%(prog)s MODEL --data FILE [FLAG ...]",
        description="Tunes a language model on text, chats, chats with images, or preferences. "
        "Writes OUT/model/ or OUT/adapter/.",
        epilog=EPILOG,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on the Hugging Face Hub, or a folder")
    add(
        "--data",
        type=path,
        metavar="FILE",
        help="JSON Lines, CSV or Parquet with messages, prompt and completion, text, "
        "or prompt, chosen and rejected",
    )
    add("--val-data", type=path, metavar="FILE", help="the same, to validate on")
    add(
        "--encoding",
        metavar="NAME",
        help="of data that is not UTF-8 and has no byte-order mark, such as cp1252",
    )
    add("--chat-template", type=path, metavar="FILE", help="a Jinja template in place of the tokenizer's")
    add("--max-length", type=count, metavar="N", help="the most tokens in a row; by default the model's most")
    add("--truncate", action="store_true", help="cuts longer rows, instead of refusing them")
    add("--lora", type=count, metavar="RANK", help="trains adapters of this rank, and nothing else")
    add("--lora-alpha", type=count, metavar="N", help="scales them by N / RANK; by default twice the rank")
    add(
        "--lora-targets",
        type=names,
        metavar="NAME,...",
        help="the modules to adapt; by default the language model's hidden linear layers and experts",
    )
    add("--merge", action="store_true", help="also writes OUT/model/, with the adapters added to the weights")
    add("--beta", type=positive, metavar="X", help="DPO's weight of the reference model; 0.1 by default")
    add("--dtype", choices=("float32", "bfloat16", "float16"), help="of the model; by default its config's")
    add("--trust-remote-code", action="store_true", help="runs the Python code that comes with the model")
    add("--plan", action="store_true", help="prints the plan, for which it needs neither weights nor data")
    add("--html", type=path, metavar="FILE", help="with --plan, also writes its page")
    add("--init-from", action="append", default=[], help=argparse.SUPPRESS)
    add("--seed", type=int, default=0, help=argparse.SUPPRESS)
    add("--config", type=path, help=argparse.SUPPRESS)
    return parser


def flag_of(word: str) -> str | None:
    return word.partition("=")[0] if re.match(r"--?[a-z]", word) else None


def parse(arguments: Sequence[str]) -> Options:
    parser = make_parser()
    known, words = parser.parse_known_args(arguments)
    # Only `baton` knows which of its flags take a value, so one of those would pass for the model.
    if words and arguments.index(words[0]) < arguments.index(known.model):
        raise Error(f"{words[0]} comes before the model", "name the model first")
    settings = read_config(known.config) if known.config else {}
    if isinstance(settings.get("init_from"), str):
        settings["init_from"] = [settings["init_from"]]
    if isinstance(settings.get("lora_targets"), list):
        settings["lora_targets"] = ",".join(map(str, settings["lora_targets"]))
    # argparse checks a default only if it is text.
    settings |= {
        name: str(settings[name]) for name in settings.keys() & {"lora", "lora_alpha", "max_length", "beta"}
    }
    parser.set_defaults(**{name: value for name, value in settings.items() if name in known})
    known = parser.parse_known_args(arguments)[0]
    if not known.data and not known.plan:
        raise Error("there is no data to train on", "pass --data FILE, or --plan")
    if not known.lora and (known.lora_alpha or known.lora_targets or known.merge):
        raise Error("--lora-alpha, --lora-targets and --merge need adapters", "pass --lora RANK")
    if known.html and not known.plan:
        raise Error("--html needs a plan", "pass --plan")
    given = {flag.lstrip("-").replace("-", "_") for flag in map(flag_of, words) if flag}
    if "eval" in given:
        raise Error("--eval trains nothing", "pass --val-data FILE, or call baton.evaluate from Python")
    return Options(**vars(known), words=words, given=given | settings.keys())


def config_for_baton(file: Path, scratch: Path) -> Path:
    settings = read_config(file)
    if not settings.keys() & OWN_KEYS:
        return file
    lines = [
        f"{name} = {json.dumps(value, ensure_ascii=False, default=str)}\n"
        for name, value in settings.items()
        if name not in OWN_KEYS
    ]
    (scratch / "flags.toml").write_text("".join(lines), encoding="utf-8")
    return scratch / "flags.toml"


def check_words_for_baton(options: Options) -> None:
    with tempfile.TemporaryDirectory(prefix="baton-finetune-") as scratch:
        flags = options.unless_given(optimizer="adamw")
        flags |= {"config": options.config and config_for_baton(options.config, Path(scratch))}
        check_flags(Flags(flags | {"val_data": options.val_data}, options.words))


def words_for_plan(words: Sequence[str]) -> list[str]:
    """Leaves out what only training takes, so that --plan can be added to any command."""
    unused = {"--" + name.replace("_", "-") for name in NOT_FOR_PLAN} | {"-o"}
    kept, keeping = [], True
    for word in words:
        if flag := flag_of(word):
            keeping = flag not in unused
        if keeping:
            kept.append(word)
    return kept
