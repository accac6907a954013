"""Frozen weights that stay quantized."""

import json
import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from torch import nn
from transformers.integrations.finegrained_fp8 import Fp8Quantize

import baton
from tests.pretrained.quantized import (
    assert_trains_as,
    decoded,
    hollow,
    in_fp8,
    in_int8,
    in_mxfp4,
    in_nf4,
    is_projection,
    with_norms_trained,
    write_folder,
)
from tests.python.live import RATE, logged, vectors
from tests.python.objectives import GRID, answers, decoder, prompt
from tests.zoo import causal_models

pytestmark = pytest.mark.usefixtures("leaves_nothing")
BASE = Path("base")


def chats():
    return [answers([prompt(length) for length in (9, 30, 4, 17)], 12) for _ in range(3)]


def odd_decoder():
    """Its rows end within NF4's and FP8's blocks, and tensor parallelism pads them."""
    return decoder(hidden_size=40, intermediate_size=70, attention_bias=True)


@pytest.mark.parametrize(
    ("quantizer", "layout"),
    [
        (in_nf4, {"tensor_parallel": 4}),
        (in_nf4, GRID),
        (in_fp8, {"tensor_parallel": 2, "replicas": 3, "shard": "full"}),
        (in_fp8, {"context_parallel": 2, "recompute": "full"}),
        (in_fp8, {"device": "cuda", "emulate_gpu": True}),
    ],
)
def test_a_quantized_folder_trains_as_its_decoded_weights(quantizer, layout):
    reference = write_folder(odd_decoder(), BASE, quantizer)
    assert_trains_as(reference, hollow(reference), chats(), init_from=BASE, **layout)


@pytest.mark.parametrize(
    ("kind", "quantizer", "layout"),
    [
        ("qwen3_moe", in_fp8, {"replicas": 2, "expert_parallel": 2, "tensor_parallel": 2}),
        ("mixtral", in_nf4, {"devices": 2}),
        ("gpt_oss", in_mxfp4, {"replicas": 2, "expert_parallel": 2}),
        ("gpt_oss", in_mxfp4, {"tensor_parallel": 2}),
    ],
)
def test_quantized_experts(kind, quantizer, layout):
    model = causal_models.build(kind, intermediate_size=64, num_hidden_layers=2)
    reference = write_folder(model, BASE, quantizer, lambda name: ".experts." in name and "bias" not in name)
    data = causal_models.batches()
    assert_trains_as(reference, hollow(model), data, init_from=BASE, **layout)
    baton.compile(hollow(model), data, init_from=BASE, **layout)
    listing = baton.process.call(["inspect", "model.baton", "--chunk=0"]).stdout
    assert "quantized_mm" in listing
    assert "expert_mm" not in listing


@pytest.mark.parametrize("scales", ["float", "ue8m0"])
def test_fp8_as_transformers_writes_and_decodes_it(scales):
    model = decoder(hidden_size=64, intermediate_size=192)
    model.config.quantization_config = hf.FineGrainedFP8Config(weight_block_size=(16, 32), scale_fmt=scales)
    model.config.save_pretrained(BASE)
    weights = model.state_dict()
    chosen = {name: each for name, each in weights.items() if is_projection(name)}
    save_file(weights | Fp8Quantize(model.config).convert(chosen), BASE / "model.safetensors")
    reference = type(model).from_pretrained(BASE, dtype=torch.float32)
    assert not reference.get_parameter(FIRST).equal(weights[FIRST])
    assert_trains_as(with_norms_trained(reference), hollow(reference), chats(), init_from=BASE, stages=2)


@pytest.mark.parametrize(("form", "quantizer"), [("nf4", in_nf4), ("int8", in_int8)])
def test_quantizing_leaves_out_embeddings_routers_and_the_head(form, quantizer):
    model = with_norms_trained(causal_models.build("qwen3_moe", num_hidden_layers=2))
    reference = decoded(model, quantizer)
    assert_trains_as(reference, model, causal_models.batches(), quantize=form, stages=2, tensor_parallel=2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_base_in_half_precision(dtype):
    model = with_norms_trained(decoder(hidden_size=64, intermediate_size=320).to(dtype))
    data = chats()
    # Other codes or another rounding would move the loss by a thousandth.
    expected = baton.train(decoded(model, in_nf4), data, lr=RATE).losses
    assert baton.train(model, data, lr=RATE, quantize="nf4").losses == pytest.approx(expected, rel=2e-4)


def wide_mlp():
    """The matmul decodes its weight in several blocks each way."""
    model = nn.Sequential(nn.Linear(12, 832), nn.Tanh(), nn.Linear(832, 1344), nn.Tanh(), nn.Linear(1344, 10))
    model[2].requires_grad_(False)
    return model


def test_the_weights_stay_packed_and_the_plan_counts_them():
    model, data = wide_mlp(), vectors(2, 700)
    reference = decoded(model, in_nf4, lambda name: name == "2.weight")
    assert "agree" in baton.check(model, data, "cross_entropy", quantize="nf4", stages=2)
    baton.compile(model, data, "cross_entropy", quantize="nf4", optimizer="sgd")
    (stage,) = json.loads(baton.process.call(["inspect", "model.baton", "--json"]).stdout)["stages"]
    trained = 4 * sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    packed = 832 * 1344 * 9 // 16 + 4 * 1344
    assert stage["weight_bytes"] == packed + trained
    assert_trains_as(reference, model, data, loss="cross_entropy", quantize="nf4")
    assert logged("run", "peak_state_bytes") == [packed + 2 * trained]


def test_a_run_validates_and_resumes_without_saving_the_base():
    reference, data = write_folder(odd_decoder(), BASE, in_nf4), chats()
    train = partial(
        baton.train, hollow(reference), data, lr=RATE, init_from=BASE, val_data=data[:1], stages=2
    )
    whole = train(out="whole")
    train(out="cut", save_every=1, on_step=lambda step: step.number < 2)
    assert not any(
        "proj.weight" in name
        for each in Path("cut").rglob("rank*")
        for name in load_file(each)
        if name.startswith("value")
    )
    result = load_file(train(out="cut", resume=True).weights / "model.safetensors")
    expected, base = load_file(whole.weights / "model.safetensors"), load_file(BASE / "model.safetensors")
    assert all(result[name].equal((expected if "norm" in name else base)[name]) for name in base)
    loss = baton.evaluate(hollow(reference), data[:1], init_from=BASE)["loss"]
    assert loss == pytest.approx(reference.eval()(**data[0]).loss.item(), rel=1e-5)


FIRST = "model.layers.0.mlp.up_proj.weight"


@pytest.mark.parametrize(
    ("quantizer", "changes", "settings", "words"),
    [
        (in_nf4, {".absmax": None}, {}, r"up_proj.weight' in base lacks '.*absmax'"),
        (in_nf4, {".absmax": torch.ones(3)}, {}, r"absmax' in the shape \[44\], and not \[3\]"),
        (in_nf4, {".quant_state.bitsandbytes__nf4": None}, {}, "lacks '.*quant_state"),
        (in_nf4, {".quant_state.bitsandbytes__nf4": torch.ones(3).byte()}, {}, "without the shape"),
        (in_nf4, {".quant_map": torch.ones(16)}, {}, "not that of nf4"),
        (in_nf4, {"": torch.ones(5, 1).byte()}, {}, r"has 5 bytes, but the shape \[70,40\]"),
        (in_fp8, {"_scale_inv": None}, {}, "lacks '.*weight_scale_inv'"),
        (in_fp8, {"_scale_inv": torch.ones(1, 1)}, {}, r"in the shape \[3,3\]"),
        (in_fp8, {}, {"quant_method": "gptq"}, "by gptq.*bitsandbytes' 4 bits, FP8 in blocks and MXFP4"),
        (in_fp8, {}, {"weight_block_size": ["32", 16]}, "config.json: weight_block_size is not two integers"),
        (in_nf4, {}, {"load_in_8bit": True}, "by bitsandbytes' 8 bits"),
    ],
)
def test_a_checkpoint_that_cannot_be_read(quantizer, changes, settings, words, exported):
    write_folder(odd_decoder(), BASE, quantizer)
    tensors = load_file(BASE / "model.safetensors") | {FIRST + end: each for end, each in changes.items()}
    save_file({name: each for name, each in tensors.items() if each is not None}, BASE / "model.safetensors")
    config = json.loads((BASE / "config.json").read_text())
    config["quantization_config"] |= settings
    (BASE / "config.json").write_text(json.dumps(config))
    with pytest.raises(baton.Error, match=words):
        baton.process.call(["run", *exported, "--init-from=base"])


def test_a_config_is_read_as_python_writes_it(exported):
    reference, config = write_folder(odd_decoder(), BASE, in_fp8), BASE / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"limits": [-math.inf, math.inf, math.nan]})
    )
    assert_trains_as(reference, hollow(reference), chats(), init_from=BASE)
    config.write_text(config.read_text()[:-1])
    with pytest.raises(baton.Error, match=r"config\.json: it stops being JSON"):
        baton.process.call(["run", *exported, "--init-from=base"])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """An artifact for plain weights, and its data."""
    folder, batch = tmp_path_factory.mktemp("exported"), chats()[0]
    save_file(batch, folder / "data.safetensors")
    artifact = baton.compile(hollow(odd_decoder()), [batch], output=folder / "model.baton")
    return [artifact, f"--data={folder / 'data.safetensors'}"]


def test_an_artifact_for_plain_weights_does_not_decode_a_quantized_base(exported):
    write_folder(odd_decoder(), BASE, in_nf4)
    with pytest.raises(baton.Error, match=r"(?s)compiled for plain weights.*same --init-from"):
        baton.process.call(["run", *exported, "--init-from=base"])


def test_quantized_weights_are_not_trained():
    model = hollow(write_folder(odd_decoder(), BASE, in_fp8))
    model.get_parameter(FIRST).requires_grad_()
    with pytest.raises(baton.Error, match=f"'{FIRST}' would be trained, but is stored in fp8"):
        baton.train(model, chats(), init_from=BASE)
    with pytest.raises(baton.Error, match="on the meta device"):
        baton.train(with_norms_trained(odd_decoder()), chats(), init_from=BASE)
    with pytest.raises(baton.Error, match="finds no frozen weight"):
        baton.train(wide_mlp().requires_grad_(), vectors(1), "cross_entropy", quantize="nf4")


@pytest.mark.parametrize("check", ["folders", "live"])
def test_against_bitsandbytes(check):
    path = os.pathsep.join([os.environ["PYTHONPATH"], os.environ["BATON_BITSANDBYTES"]])
    command = [sys.executable, "-m", "tests.pretrained.with_bitsandbytes", check]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
