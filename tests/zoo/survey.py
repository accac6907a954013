"""Compares real architectures with eager PyTorch in every format.

A whole run writes its part of docs/models.md.
"""

import argparse
import logging
import os
import re
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from itertools import repeat
from pathlib import Path

import torch

from tests.parity.exporting import FORMATS
from tests.zoo.catalogue import ZOO
from tests.zoo.finetuning import check_finetuning
from tests.zoo.specimen import BATCH, STEPS, NotExportableError, Specimen

EXACT, FAILS, NOT_EXPORTED = "exact", "**fails**", "-"
LIVE, SPLIT, LENGTHS, FINETUNE, GPU = "live", "split", "lengths", "finetune", "gpu"
COLUMNS = (*FORMATS, LIVE, SPLIT, LENGTHS, FINETUNE, GPU)
SECTION = """\
## Architectures in every format

Each architecture below is its library's own class in a small configuration, exported in five ways. Baton
trains it on the CPU for {steps} steps of {batch} rows, cut into 2 or 3 stages with 2 or 4 micro-batches.

- `exact`: each step's loss is within 0.02% of eager PyTorch's, and each tensor within 0.2% of its change.
- `-`: PyTorch cannot export the model that way, or its file leaves out the update of batch norm's statistics.

Dropout is off, since Baton's random numbers are its own. `resnet` trains its batch norm on each micro-batch's
statistics; the other models keep theirs fixed.
The files of `bloom` need `--trust-export`, for an `autograd.Function`.

The column `live` is the module itself, given to [`baton.train`](python.md).
The column `split` is the `.pt2` with `--tensor-parallel 2`, and the share of the weights that the two
ranks split. The column `lengths` is for language and speech: rows of random lengths, from JSON Lines. It says
`padded` where the model or its export takes only one length, to which the rows are then padded.

The column `finetune` is [`baton.finetune`](finetuning.md) on the folder that `save_pretrained` wrote, with
sequences of mixed lengths and a pad token that is not 0. `from_pretrained` loads the start and the result.
Where it says `padded`, the command refuses them without `--fixed-length`.

The column `gpu` is the `.pt2` with `--device cuda`, [emulated](gpus.md#without-a-gpu) on the CPU. Its
kernels also assemble for sm_80 and sm_90, in float32, bf16 and fp16. With `flash`, flash attention runs all
its calls of `scaled_dot_product_attention` in bf16, and with `masked` it does not. The others have no such
call, or one with a trained bias.

{table}

| Format | Written by |
| --- | --- |
| trace | `torch.jit.trace` |
| script | `torch.jit.script` |
| pt2 | `torch.export.export` |
| onnx | `torch.onnx.export` with `optimize=False` |
| onnx-legacy | `torch.onnx.export` with `dynamo=False, do_constant_folding=False, training=PRESERVE` |

`tools/dev zoo` runs the comparison and writes this section; `tools/dev zoo llama --format pt2` runs one cell.
It used {versions}.
"""


def quieten_worker():
    warnings.filterwarnings("ignore")
    logging.disable(logging.ERROR)
    torch.set_num_threads(1)
    # An export that fails prints its whole graph from C++.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def try_column(specimen, column):
    with tempfile.TemporaryDirectory() as out:
        if column == LENGTHS:
            return EXACT if specimen.check_lengths(Path(out)) else f"{EXACT}, padded"
        if column == GPU:
            return ", ".join(filter(None, [EXACT, specimen.check_for_gpus(Path(out))]))
        if column == FINETUNE:
            return EXACT if check_finetuning(specimen.architecture, Path(out)) else f"{EXACT}, padded"
        if column == LIVE:
            specimen.check_live(Path(out))
            return EXACT
        if column != SPLIT:
            specimen.check(column, Path(out))
            return EXACT
        specimen.check("pt2", Path(out), tensor_parallel=2)
        return f"{EXACT}, {specimen.split_share('pt2', 2):.0%}"


def try_columns(name, columns):
    """Returns the verdict on each."""
    specimen, verdicts = Specimen(ZOO[name]), dict.fromkeys(columns, NOT_EXPORTED)
    for column in columns:
        if (column == LENGTHS and not ZOO[name].lengths) or (column == FINETUNE and not ZOO[name].is_causal):
            verdicts[column] = ""
            continue
        if (column if column in FORMATS else "pt2") not in ZOO[name].formats:
            continue
        try:
            verdicts[column] = try_column(specimen, column)
        except NotExportableError:
            continue
        except AssertionError as error:
            verdicts[column] = FAILS
            print(f"FAIL {name} ({column}) {error}", flush=True)
    print(f"{name}: {'; '.join(f'{column} {verdict}' for column, verdict in verdicts.items())}", flush=True)
    return verdicts


def write_section(text):
    """In place of the one with its heading."""
    page = Path(__file__).parents[2] / "docs/models.md"
    sections = {each.partition("\n")[0]: each for each in (*re.split(r"\n(?=## )", page.read_text()), text)}
    page.write_text("\n".join(sections.values()))


def write_table(results):
    rows = [["Model", "Family", "Library", *COLUMNS], ["---"] * (3 + len(COLUMNS))]
    for name, verdicts in results.items():
        rows.append([f"`{name}`", ZOO[name].family, ZOO[name].library, *verdicts.values()])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    versions = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "torchvision", "timm", "transformers")
    )
    write_section(SECTION.format(steps=STEPS, batch=BATCH, table=table, versions=versions))


def main():
    parser = argparse.ArgumentParser(prog="tools/dev zoo", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(ZOO)}; all by default")
    parser.add_argument("--format", action="append", choices=COLUMNS, help="may be repeated; all by default")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ZOO]:
        parser.error(f"no architecture is named {unknown[0]}; choose from {', '.join(ZOO)}")
    names, columns = options.names or list(ZOO), options.format or COLUMNS
    workers = min(len(os.sched_getaffinity(0)), len(names), 8)
    with ProcessPoolExecutor(workers, initializer=quieten_worker) as pool:
        results = dict(zip(names, pool.map(try_columns, names, repeat(columns)), strict=True))
    if not options.names and not options.format:
        write_table(results)
    counts = Counter(verdict.split(",")[0] for verdicts in results.values() for verdict in verdicts.values())
    print(f"{counts[EXACT]} passed, {counts[FAILS]} failed")
    sys.exit(1 if counts[FAILS] or not counts[EXACT] else 0)


if __name__ == "__main__":
    main()
