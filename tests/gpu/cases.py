"""What the GPU test trains. Each case becomes a folder that needs only baton-run and PyTorch."""

import json
import shutil
from operator import itemgetter

import torch
import torch.nn.functional as F
from torch import nn

from tests.parity.command import baton, command_line
from tests.parity.exporting import save_arrays
from tests.parity.models import (
    IMAGES,
    PAIRS,
    EncoderDecoder,
    Gpt2,
    Mlp,
    Wired,
    Wrapper,
    dropping,
    labelled,
    normalised,
    padded_tokens,
    skip,
)
from tests.parity.trial import THREE, TWO, Trial
from tests.zoo.catalogue import ZOO
from tests.zoo.specimen import Specimen

GRID = {"stages": 2, "replicas": 2, "microbatches": 2}
ADAMW = {"optimizer": "adamw", "lr": 1e-2, "weight_decay": 0.1, "eps": 1e-4, "clip_norm": 0.1}
SCHEDULES = ("gpipe", "1f1b", "interleaved", "zb-h1", "zb-h2", "zb-v", "dualpipe-v")


class Attending(nn.Module):
    """Causal attention without a mask, on a length that no kernel's tile divides."""

    def __init__(self):
        super().__init__()
        self.project, self.head = nn.Linear(12, 96), nn.Linear(32, 10)

    def forward(self, x):
        query, key, value = self.project(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.head(mixed.transpose(1, 2).flatten(2).mean(1))


def smooth_cnn():
    """In bfloat16, ReLU and max pooling put PyTorch's own GPU and CPU updates 12% apart."""
    model = EncoderDecoder()
    model.encoder[1], model.encoder[3], model.decoder[2] = nn.AvgPool2d(2), nn.AvgPool2d(2), nn.Tanh()
    return model


def write_case(folder, trial, layout, flags=None, *, reference="eager", per_microbatch=False):
    """The reference is eager PyTorch, or with "cpu" Baton's own run on the CPU."""
    flags = flags or {}
    expected = (
        trial.eager(per_microbatch, **layout, **flags)
        if reference == "eager"
        else trial.outcome(**layout, **flags)
    )
    folder.mkdir(parents=True)
    shutil.copy(trial.compile(**layout, device="cuda"), folder / "model.baton")
    shutil.copy(trial.data_file, folder / "data.safetensors")
    save_arrays(trial.model.state_dict(), folder / "before.safetensors")
    save_arrays(expected.weights, folder / "expected.safetensors")
    write_facts(folder, trial.run_flags | flags, expected.losses, layout.get("precision", "fp32"))


def write_facts(folder, flags, losses, precision):
    words = command_line(**{name: value for name, value in flags.items() if name != "data"})[1:]
    (folder / "case.json").write_text(json.dumps({"words": words, "losses": losses, "precision": precision}))


def write_small_cases(bundle, scratch):
    def trial(name, model, *arguments, **settings):
        (scratch / name).mkdir()
        return Trial(scratch / name, model, *arguments, **settings)

    torch.manual_seed(0)
    mlp, cnn = trial("mlp", Mlp(), rows=19), trial("cnn", smooth_cnn(), IMAGES)
    gpt2 = trial("gpt2", Gpt2(), padded_tokens, pick=itemgetter(1))
    attending = trial("attending", Attending(), labelled(21, 12))
    write_case(bundle / "one-gpu", mlp, {"stages": 1}, {"momentum": 0.9, "weight_decay": 0.01})
    write_case(bundle / "short-last-batch", mlp, THREE, {"optimizer": "adam", "lr": 1e-2, "eps": 1e-4})
    write_case(bundle / "uneven-replicas", mlp, {"stages": 3, "replicas": "2,1,1", "microbatches": 2})
    write_case(
        bundle / "validation-and-checkpoints",
        mlp,
        TWO,
        {"val_split": 0.2, "val_every": 1, "save_every": 1},
        reference="cpu",
    )
    write_case(
        bundle / "skip-connection", trial("skip", Wired(skip)), {"split_at": "b,c,d", "microbatches": 4}
    )
    write_case(
        bundle / "batch-norm",
        trial("norm", normalised(), batch=16, rows=48),
        {"stages": 2, "microbatches": 2},
        per_microbatch=True,
    )
    write_case(
        bundle / "dropout",
        trial("dropout", dropping()),
        TWO | {"recompute": "full"},
        {"seed": 7},
        reference="cpu",
    )
    write_case(bundle / "causal-attention", attending, TWO)
    rooted = trial(
        "rooted", Wrapper(lambda o, y: F.cross_entropy(o, y).sqrt()), PAIRS, pick=lambda loss: loss
    )
    write_case(bundle / "two-forward-passes", rooted, GRID)
    for schedule in SCHEDULES:
        write_case(bundle / f"gpt2-{schedule}", gpt2, TWO | {"schedule": schedule})
    for shard in ("none", "optimizer", "gradients", "full"):
        write_case(bundle / f"gpt2-shard-{shard}", gpt2, GRID | {"shard": shard}, ADAMW)
    for precision in ("bf16", "fp16"):
        write_case(bundle / f"cnn-{precision}", cnn, GRID | {"shard": "full", "precision": precision})
        write_case(bundle / f"gpt2-{precision}", gpt2, TWO | {"precision": precision})
        write_case(bundle / f"causal-attention-{precision}", attending, TWO | {"precision": precision})


def write_zoo_cases(bundle):
    for name, architecture in ZOO.items():
        specimen, folder = Specimen(architecture), bundle / f"zoo-{name}"
        model = specimen.prepare("pt2")
        flags = specimen.facts()["flags"]
        layout = {key: flags.pop(key, None) for key in ("batch_size", "microbatches", "loss")}
        folder.mkdir(parents=True)
        for file in ("data", "before", "expected"):
            shutil.copy(specimen.folder / f"{file}.safetensors", folder)
        layout |= {"data": folder / "data.safetensors", "stages": 2, "device": "cuda"}
        baton("compile", model, **layout, output=folder / "model.baton").succeeded()
        write_facts(folder, flags | {"no_shuffle": True}, specimen.facts()["losses"], "fp32")
