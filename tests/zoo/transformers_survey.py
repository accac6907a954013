"""Trains transformers' causal and vision-language models with `baton.train`, beside eager PyTorch.

A whole run writes its part of docs/models.md. Flags such as --context-parallel=2 go to Baton.
"""

import argparse
import copy
import multiprocessing
import os
import sys
import time
from collections import Counter, defaultdict
from functools import partial

import torch

import baton
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.python.live import eagerly
from tests.zoo import causal_models
from tests.zoo.survey import quieten_worker, write_section
from tests.zoo.vision_language import FAMILIES

EXACT, REFUSED, WRONG, SKIPPED = "exact", "refused", "wrong", "skipped"
RATE = 0.01
MOST_REFUSED = 0.05
SECTION = """\
## All of transformers

These are transformers' own classes in small configurations, given unchanged to [`baton.train`](python.md)
with two stages and two micro-batches. `tools/dev catalogue` runs them and writes this section, and
`tools/dev catalogue mamba` runs one.

### Vision-language models

Each has four batches of four samples, with up to three [images](images.md) a sample. One batch has none.

{images}

### Causal language models

Each has three batches of four sequences, of 5 to 150 tokens.

{causal}
"""
HEADINGS = {
    EXACT: "Exact",
    REFUSED: "Refused, with the cause",
    WRONG: "Wrong",
    SKIPPED: "Not compared, since PyTorch cannot train them at this size or rounds too coarsely",
}


def is_unstable(model, batches, expected):
    """Whether PyTorch's own result moves as much when the weights change in their last bits."""
    nudged = copy.deepcopy(model)
    for weight in nudged.parameters():
        weight.data *= 1 + 2e-7 * torch.randn_like(weight)
    try:
        assert_same_training(model.state_dict(), expected, eagerly(nudged, batches, RATE))
    except AssertionError:
        return True
    return False


def verdict_on(name, has_images, words):
    torch.manual_seed(0)
    try:
        model = FAMILIES[name].build() if has_images else causal_models.build(name)
        batches = FAMILIES[name].batches() if has_images else causal_models.batches()
        expected = eagerly(model, batches, RATE)
        assert torch.tensor(expected.losses).isfinite().all(), "its loss is not finite"
    except Exception as error:
        return SKIPPED, repr(error)
    tuned = copy.deepcopy(model)
    try:
        run = baton.train(tuned, batches, stages=2, microbatches=2, lr=RATE, quiet=True, words=words)
        assert_same_training(model.state_dict(), expected, Outcome(run.losses, tuned.state_dict()))
    except baton.Error as error:
        return REFUSED, error.message
    except AssertionError as error:
        return SKIPPED if is_unstable(model, batches, expected) else WRONG, str(error)
    return EXACT, ""


def report_on(name, has_images, words):
    start = time.perf_counter()
    verdict, why = verdict_on(name, has_images, words)
    print(
        f"{verdict:8}{name:24}{time.perf_counter() - start:4.0f} s  {' '.join(why.split())[:400]}", flush=True
    )
    return verdict


def listing(verdicts):
    names = defaultdict(list)
    for name, verdict in verdicts.items():
        names[verdict].append(f"`{name}`")
    return "\n".join(
        f"- **{heading} ({len(names[verdict])}):** {', '.join(names[verdict])}."
        for verdict, heading in HEADINGS.items()
        if names[verdict]
    )


def main():
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    parser = argparse.ArgumentParser(prog="tools/dev catalogue", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL_TYPE", help="all by default")
    options, words = parser.parse_known_args()
    names = options.names
    cases = [(name, True) for name in FAMILIES] + [
        (name, False) for name in sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    ]
    if unknown := set(names) - dict(cases).keys():
        parser.error(f"transformers has no causal model of the type {unknown.pop()}")
    cases = [case for case in cases if not names or case[0] in names]
    # The workers then share what an export imports.
    torch.set_num_threads(1)
    torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2, 2),))
    workers = min(len(os.sched_getaffinity(0)), 8)
    with multiprocessing.get_context("fork").Pool(workers, quieten_worker, maxtasksperchild=1) as pool:
        verdicts = dict(
            zip(cases, pool.starmap(partial(report_on, words=words), cases, chunksize=1), strict=True)
        )
    if not names and not words:
        images, causal = (
            listing({name: verdict for (name, kind), verdict in verdicts.items() if kind == has_images})
            for has_images in (True, False)
        )
        write_section(SECTION.format(images=images, causal=causal))
    counts = Counter(verdicts.values())
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in HEADINGS))
    sys.exit(
        counts[WRONG] > 0
        or counts[REFUSED] > MOST_REFUSED * (counts[EXACT] + counts[REFUSED])
        or not counts[EXACT]
    )


if __name__ == "__main__":
    main()
