"""The reference: what the flags of `baton train` mean in eager PyTorch."""

import copy
from fnmatch import fnmatch
from itertools import cycle, islice, repeat
from typing import NamedTuple

import torch
import torch.nn.functional as F

from tests.parity.exporting import inputs_of

OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
NARROW = {"bf16": torch.bfloat16, "fp16": torch.float16}
LOSSES = {
    "cross_entropy": F.cross_entropy,
    "nll": F.nll_loss,
    "mse": F.mse_loss,
    "l1": F.l1_loss,
    "bce": F.binary_cross_entropy,
    "bce_with_logits": F.binary_cross_entropy_with_logits,
}


class Outcome(NamedTuple):
    losses: list[float]
    weights: dict[str, torch.Tensor]


def make_optimizer(model, flags):
    settings = {name: flags[name] for name in ("lr", "momentum", "weight_decay", "eps") if name in flags}
    if "betas" in flags:
        settings["betas"] = tuple(map(float, flags["betas"].split(",")))
    patterns = flags.get("groups", {}) | {flags.get("no_decay", ""): {"weight_decay": 0}}
    groups = []
    for name, weight in model.named_parameters():
        own = {
            key: value
            for pattern, changes in patterns.items()
            if fnmatch(name, pattern)
            for key, value in changes.items()
        }
        groups.append({"params": [weight], "peak_lr": own.get("lr", flags["lr"]), **own})
    return OPTIMIZERS[flags["optimizer"]](groups, **settings)


def batches(row_count, flags):
    size = flags["batch_size"]
    epoch = [range(start, min(start + size, row_count)) for start in range(0, row_count, size)]
    if flags.get("drop_last"):
        epoch = [rows for rows in epoch if len(rows) == size]
    return islice(cycle(epoch), flags["epochs"] * len(epoch) if "epochs" in flags else flags["steps"])


def train_eagerly(model, arrays, flags, pick=None, per_microbatch=False):
    """Trains a copy of `model`, in the rows' order.

    `pick` takes the loss from the outputs where the flags name none. With `per_microbatch` the model sees
    the same equal micro-batches as in a pipeline, which matters to batch norm. The flag `lr_shares` gives
    each step's share of the learning rate, and `groups` the optimizer's settings by pattern.
    """
    model = copy.deepcopy(model)
    for name, weight in model.named_parameters():
        if "freeze" in flags and fnmatch(name, flags["freeze"]):
            weight.requires_grad_(False)
    optimizer = make_optimizer(model, flags)
    parts = flags["microbatches"] if per_microbatch else 1
    precision, shares = flags.get("precision"), iter(flags.get("lr_shares", repeat(1)))
    scaler = torch.GradScaler("cpu", enabled=precision == "fp16")
    smoothing = {key: flags[key] for key in flags.keys() & {"label_smoothing"}}
    losses = []
    for batch in batches(len(next(iter(arrays.values()))), flags):
        optimizer.zero_grad()
        losses.append(0.0)
        for rows in torch.tensor(batch).chunk(parts):
            with torch.autocast("cpu", NARROW.get(precision), enabled=precision in NARROW):
                outputs = model(*inputs_of(arrays, rows).values())
                loss = (
                    LOSSES[flags["loss"]](outputs, arrays["target"][rows], **smoothing)
                    if "loss" in flags
                    else pick(outputs)
                )
            scaler.scale(loss / parts).backward()
            losses[-1] += loss.item() / parts
        scaler.unscale_(optimizer)
        if "clip_norm" in flags:
            torch.nn.utils.clip_grad_norm_(model.parameters(), flags["clip_norm"])
        share = next(shares)
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * share
        scaler.step(optimizer)
        scaler.update()
    return Outcome(losses, model.state_dict())
