"""What the GPU test trains. Each case becomes a folder that needs only baton-run and PyTorch."""

import json
import shutil
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter

import torch
import torch.nn.functional as F
from torch import nn

from baton.families.adapting import adapted
from tests.experts.models import BALANCED, EXPERTS, SHARDED, Causal
from tests.lengths.models import Shifting, llama
from tests.lengths.ragged import STEPS, Ragged, padded, sentences
from tests.parity.command import baton, command_line
from tests.parity.eager import Outcome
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
from tests.parity.trial import ADAMW, GRID, SPLIT, THREE, TWO, Trial
from tests.zoo import causal_models
from tests.zoo.specimen import Specimen
from tests.zoo.tasks import Task

BF16 = {"precision": "bf16"}
ONE = {"stages": 1}
SCHEDULES = ("gpipe", "1f1b", "interleaved", "zb-h1", "zb-h2", "zb-v", "dualpipe-v")
SCANS = ("qwen3_5_text", "mamba", "mamba2")
VALIDATING = {"val_split": 0.2, "val_every": 1, "save_every": 1, "steps": 6}


class Attending(nn.Module):
    """Causal attention without a mask, on a length that no kernel's tile divides."""

    def __init__(self):
        super().__init__()
        self.project, self.head = nn.Linear(12, 96), nn.Linear(32, 10)

    def forward(self, x):
        query, key, value = self.project(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.head(mixed.transpose(1, 2).flatten(2).mean(1))


class LinearInValues(nn.Module):
    """Only the values of its attention are trained."""

    def __init__(self):
        super().__init__()
        self.value = nn.Linear(32, 32, bias=False)

    def forward(self, x):
        heads, value = (each.unflatten(2, (2, 16)).transpose(1, 2) for each in (x, self.value(x)))
        mixed = F.scaled_dot_product_attention(heads / 4, heads, value, dropout_p=0.5, is_causal=True)
        return (mixed.float() * heads.flip(2)).sum((1, 2, 3)).mean()


class Pretraining(Task):
    def forward(self, input_ids):
        return self.model(input_ids=input_ids, labels=input_ids).loss


class Scanning(Task):
    def forward(self, input_ids, attention_mask, labels):
        with adapted(self.model):
            return self.model(input_ids=input_ids, attention_mask=attention_mask, labels=labels).loss


def scanning(kind, folder):
    return Ragged(folder, Scanning(causal_models.build(kind)), sentences(longest=(70, 150, 11)))


def smooth_cnn():
    """In bfloat16, ReLU and max pooling put PyTorch's own GPU and CPU updates 12% apart."""
    model = EncoderDecoder()
    model.encoder[1], model.encoder[3], model.decoder[2] = nn.AvgPool2d(2), nn.AvgPool2d(2), nn.Tanh()
    return model


def with_own_loss(folder, model, data, **settings):
    return Trial(folder, model, data, "pt2", pick=lambda loss: loss, **settings)


def pretraining(folder, length=64, dtype=torch.float32, batch=8, **changes):
    model = Pretraining(llama(**{"hidden_size": 32, "initializer_range": 0.05} | changes).model.to(dtype))
    return with_own_loss(
        folder,
        model,
        lambda rows: {"input_ids": torch.randint(50, (rows, length))},
        batch=batch,
        rows=3 * batch,
    )


def labelled_padding(rows):
    """The loss then needs what the queries of the padding see."""
    arrays = padded(sentences(rows))
    return arrays | {"labels": arrays["input_ids"].clone()}


def with_one_prompt(rows):
    tokens = torch.randint(50, (rows, 70))
    tokens[:, :37] = tokens[0, :37]
    return {"input_ids": tokens}


def contrastive(scores, labels):
    return F.cross_entropy(scores @ F.one_hot(labels, 10).float().T, torch.arange(scores.size(0)))


TRIALS = {
    "mlp": lambda folder: Trial(folder, Mlp(), rows=19),
    "cnn": lambda folder: Trial(folder, smooth_cnn(), IMAGES),
    "skip": lambda folder: Trial(folder, Wired(skip)),
    "norm": lambda folder: Trial(folder, normalised(), batch=16, rows=40),
    "dropout": lambda folder: Trial(folder, dropping()),
    "rooted": lambda folder: Trial(
        folder, Wrapper(lambda o, y: F.cross_entropy(o, y).sqrt()), PAIRS, pick=lambda loss: loss
    ),
    "contrastive": lambda folder: Trial(folder, Wrapper(contrastive), PAIRS, pick=lambda loss: loss),
    "prompted": lambda folder: with_own_loss(
        folder, Pretraining(llama(hidden_size=32, initializer_range=0.05).model), with_one_prompt
    ),
    "attending": lambda folder: Trial(folder, Attending(), labelled(21, 12)),
    "gpt2": lambda folder: Trial(folder, Gpt2(), padded_tokens, pick=itemgetter(1)),
    "llama": pretraining,
    "narrow-llama": partial(pretraining, dtype=torch.bfloat16),
    "wide-head": partial(
        pretraining, length=512, batch=2, vocab_size=32771, hidden_size=8, num_hidden_layers=1
    ),
    "wider-head": partial(
        pretraining, length=2100, batch=2, vocab_size=32771, hidden_size=8, num_hidden_layers=1
    ),
    "linear": lambda folder: with_own_loss(
        folder, LinearInValues(), lambda rows: {"x": torch.randn(rows, 77, 32)}
    ),
    "windows": lambda folder: with_own_loss(
        folder, llama("MistralForCausalLM", sliding_window=5, initializer_range=0.05), labelled_padding
    ),
    "mixtral": lambda folder: with_own_loss(folder, Causal(**BALANCED), lambda rows: padded(sentences(rows))),
    # In half precision, rounding decides between experts whose scores nearly tie. Here each token takes all.
    "mixtral-all-experts": lambda folder: with_own_loss(
        folder, Causal(**BALANCED, num_experts_per_tok=EXPERTS), lambda rows: padded(sentences(rows))
    ),
    "gpt-oss": lambda folder: with_own_loss(
        folder, Causal("gpt_oss", head_dim=8), lambda rows: padded(sentences(rows))
    ),
    "ragged": lambda folder: Ragged(folder, llama(initializer_range=0.05), sentences()),
    **{kind: partial(scanning, kind) for kind in SCANS},
    "ragged-dropout": lambda folder: Ragged(folder, Shifting(dropout=0.2), sentences()),
}


@dataclass(frozen=True)
class Case:
    trial: str
    layout: dict
    flags: dict = field(default_factory=dict)
    # Eager PyTorch, the same on each micro-batch alone, with "cpu" Baton's own run on the CPU, or "itself".
    reference: str = "eager"
    # Whether --cuda-graphs can record its steps.
    repeats: bool = True


CASES = {
    "one-gpu": Case("mlp", {"stages": 1}, {"momentum": 0.9, "weight_decay": 0.01, "steps": 7}),
    "short-last-batch": Case("mlp", THREE, {"optimizer": "adam", "lr": 1e-2, "eps": 1e-4, "steps": 7}),
    "uneven-replicas": Case("mlp", {"stages": 3, "replicas": "2,1,1", "microbatches": 2}, {"steps": 5}),
    "validation-and-checkpoints": Case("mlp", TWO | BF16, VALIDATING, "cpu"),
    "skip-connection": Case("skip", {"split_at": "b,c,d", "microbatches": 4}),
    "batch-norm": Case(
        "norm", {"stages": 2, "microbatches": 2, "batch_norm": "microbatch"}, {"steps": 7}, "each micro-batch"
    ),
    "batch-norm-whole": Case("norm", {"stages": 1, "replicas": 2}, {"steps": 7}),
    "dropout": Case("dropout", TWO | {"recompute": "full"}, {"seed": 7, "steps": 5}, "cpu"),
    "causal-attention": Case("attending", TWO),
    "two-forward-passes": Case("rooted", GRID, repeats=False),
    "whole-region-bf16": Case("contrastive", GRID | BF16, repeats=False),
    "whole-region-fp16": Case("contrastive", TWO | {"precision": "fp16"}, repeats=False),
    "shared-prefixes": Case("prompted", TWO | BF16, repeats=False),
    **{f"gpt2-{name}": Case("gpt2", TWO | {"schedule": name}, repeats=False) for name in SCHEDULES},
    **{
        f"llama-shard-{name}": Case("llama", GRID | {"shard": name}, ADAMW)
        for name in ("none", "optimizer", "gradients", "full")
    },
    **{f"cnn-{name}": Case("cnn", GRID | {"shard": "full", "precision": name}) for name in ("bf16", "fp16")},
    **{f"gpt2-{name}": Case("gpt2", TWO | {"precision": name}, repeats=False) for name in ("bf16", "fp16")},
    **{f"llama-{name}": Case("llama", TWO | {"precision": name}) for name in ("bf16", "fp16")},
    "masters": Case("narrow-llama", GRID | {"shard": "optimizer"}, {"lr": 1.0}, "cpu"),
    "kept-scores": Case("wide-head", ONE | BF16),
    "head-in-blocks": Case("wide-head", ONE | BF16 | {"memory": "1GiB"}),
    "loss-in-blocks": Case("wider-head", ONE | BF16 | {"microbatches": 1, "memory": "4GiB"}, {"steps": 1}),
    "fused-dropout": Case("linear", ONE | BF16, {"steps": 1, "lr": 1.0}, "itself", repeats=False),
    "replicas-bf16": Case("llama", {"stages": 1, "replicas": 2} | BF16),
    "sanitized-llama": Case("llama", ONE | BF16),
    "sanitized-gpt2": Case("gpt2", ONE | {"precision": "fp16"}, repeats=False),
    "sanitized-lengths": Case("ragged-dropout", ONE | BF16, reference="cpu", repeats=False),
    "windows-and-labelled-padding": Case("windows", TWO | BF16, repeats=False),
    "tensor-parallel": Case("llama", SPLIT, ADAMW),
    "tensor-parallel-bf16": Case("llama", SPLIT | BF16 | {"stages": 2}),
    "experts": Case("mixtral", SHARDED, ADAMW, repeats=False),
    "experts-bf16": Case("mixtral-all-experts", ONE | BF16, repeats=False),
    "experts-with-biases": Case("gpt-oss", ONE, repeats=False),
    "lengths": Case("ragged", TWO, repeats=False),
    "lengths-bf16": Case("ragged", GRID | BF16, repeats=False),
    **{f"scan-{kind}": Case(kind, TWO, repeats=False) for kind in SCANS},
    "context-parallel": Case("ragged", {"context_parallel": 2} | BF16, repeats=False),
    "sequence-chunks": Case("ragged", TWO | {"sequence_chunks": 3} | BF16, repeats=False),
    **{
        f"quantized-{form}": Case("llama", TWO | {"freeze": "*_proj*", "quantize": form}, reference="cpu")
        for form in ("nf4", "int8")
    },
    "lengths-dropout": Case("ragged-dropout", TWO | BF16, reference="cpu", repeats=False),
}


def compile_for_gpus(model, folder, flags):
    baton("compile", model, **flags, device="cuda", output=folder / "model.baton").succeeded()


def write_facts(folder, data, flags, losses, precision):
    words = command_line(**{name: value for name, value in flags.items() if name != "data"})[1:]
    shutil.copy(data, folder)
    (folder / "case.json").write_text(
        json.dumps({"data": data.name, "words": words, "losses": losses, "precision": precision})
    )


def expected_of(trial, case):
    if case.reference == "itself":
        return Outcome(None, {})
    if case.reference == "cpu":
        return trial.outcome(**case.layout, **case.flags)
    if isinstance(trial, Ragged):
        return trial.eager()
    return trial.eager(case.reference != "eager", **case.layout, **case.flags)


def write_case(folder, case, trial):
    folder.mkdir(parents=True)
    expected = expected_of(trial, case)
    if isinstance(trial, Ragged):
        compile_flags, run_flags = trial.flags, {"lr": trial.lr, "steps": STEPS, "no_shuffle": True}
    else:
        compile_flags, run_flags = trial.compile_flags, trial.run_flags
    draws = {"exact_dropout": case.reference == "cpu" or None}
    compile_for_gpus(trial.model_file, folder, compile_flags | case.layout | draws)
    before = trial.model.state_dict()
    save_arrays(before, folder / "before.safetensors")
    save_arrays(expected.weights, folder / "expected.safetensors")
    is_narrow = any(weight.dtype == torch.bfloat16 for weight in before.values())
    precision = case.layout.get("precision", "bf16" if is_narrow else "fp32")
    write_facts(folder, compile_flags["data"], run_flags | case.flags, expected.losses, precision)


def write_zoo_case(folder, architecture):
    specimen = Specimen(architecture)
    model = specimen.prepare("pt2")
    flags, data = specimen.facts()["flags"], specimen.folder / "data.safetensors"
    layout = {key: flags.pop(key, None) for key in ("batch_size", "microbatches", "batch_norm", "loss")}
    layout |= {"trust_export": architecture.needs_trust or None}
    folder.mkdir(parents=True)
    for file in ("before", "expected"):
        shutil.copy(specimen.folder / f"{file}.safetensors", folder)
    compile_for_gpus(model, folder, layout | {"data": data, "stages": 2})
    write_facts(folder, data, flags | {"no_shuffle": True}, specimen.facts()["losses"], "fp32")
