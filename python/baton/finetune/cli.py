"""The entry point of `baton-finetune`."""

import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from typing import NoReturn

from baton.error import Error
from baton.finetune.options import check_words_for_baton, parse
from baton.phases import begin_phase, showing_phases

LIBRARIES = ("transformers", "pyarrow", "peft")


def leave(number: int, _frame: object = None) -> NoReturn:
    sys.exit(128 + number)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        if missing := [name for name in LIBRARIES if not find_spec(name)]:
            raise Error(f"fine-tuning needs {', '.join(missing)}", f"pip install {' '.join(missing)}")
        with ExitStack() as undoing:
            # By default these would end the process without removing the files of tokens.
            for number in (signal.SIGTERM, signal.SIGUSR1):
                undoing.callback(signal.signal, number, signal.signal(number, leave))
            if not options.plan:
                check_words_for_baton(options)
            if not options.plan and "quiet" not in options.given:
                undoing.enter_context(showing_phases())
            begin_phase("importing transformers")
            # That takes seconds, which --help and a mistyped flag should not wait for.
            from baton.finetune.job import run

            run(options)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        leave(signal.SIGINT)
