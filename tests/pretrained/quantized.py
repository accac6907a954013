"""Writes checkpoints in the quantized formats, and gives the weights that they decode to."""

import copy
import json
from statistics import NormalDist

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

import baton
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.python.live import RATE, eagerly


def normal_quantiles():
    """NF4's values, by their definition."""
    sides = [torch.linspace(0.9677083, 0.5, count)[:-1].tolist() for count in (8, 9)]
    low, high = ([NormalDist().inv_cdf(share) for share in side] for side in sides)
    return torch.tensor(sorted([*(-each for each in low), 0, *high])) / max(high)


def in_nf4(name, weight):
    count, values = weight.numel(), normal_quantiles()
    blocks = F.pad(weight.float().flatten(), (0, -count % 64)).view(-1, 64)
    scales = blocks.abs().amax(1, keepdim=True)
    codes = ((blocks / scales)[..., None] - values).abs().argmin(-1)
    dtype = str(weight.dtype).removeprefix("torch.")
    state = json.dumps({"quant_type": "nf4", "blocksize": 64, "dtype": dtype, "shape": list(weight.shape)})
    stored = {
        name: (16 * codes[:, ::2] + codes[:, 1::2]).byte().view(-1, 1)[: (count + 1) // 2],
        f"{name}.absmax": scales.flatten(),
        f"{name}.quant_map": values,
        f"{name}.quant_state.bitsandbytes__nf4": torch.tensor(list(state.encode()), dtype=torch.uint8),
    }
    return stored, (values[codes] * scales).flatten()[:count].view_as(weight)


def in_int8(name, weight):
    largest = weight.abs().amax(-1, keepdim=True)
    return {name: weight}, (weight * (127 / largest)).round() * (largest / 127)


def in_fp8(name, weight, block=(32, 16)):
    rows, columns = weight.shape[-2:]
    padded = F.pad(weight.float(), (0, -columns % block[1], 0, -rows % block[0]))
    scales = padded.unflatten(-1, (-1, block[1])).unflatten(-3, (-1, block[0])).abs().amax((-3, -1)) / 448
    spread = scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)[..., :rows, :columns]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    return {name: codes, f"{name}_scale_inv": scales}, codes.float() * spread


def in_mxfp4(name, weight):
    """Random codes, which transformers decodes."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    experts, inputs, outputs = weight.shape
    blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
    scales = torch.randint(119, 123, blocks.shape[:3], dtype=torch.uint8)
    stored = {f"{name}_blocks": blocks, f"{name}_scales": scales}
    return stored, convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)


SETTINGS = {
    in_nf4: {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
    in_fp8: {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [32, 16]},
    in_mxfp4: {"quant_method": "mxfp4"},
}


def is_projection(name):
    return name.endswith(("_proj.weight", "_proj"))


def with_norms_trained(model):
    for name, weight in model.named_parameters():
        weight.requires_grad_("norm" in name)
    return model.train()


def decoded(model, quantizer, chosen=is_projection):
    model = copy.deepcopy(model)
    for name, weight in model.state_dict().items():
        if chosen(name):
            weight.copy_(quantizer(name, weight)[1])
    return model


def write_folder(model, folder, quantizer, chosen=is_projection):
    """Quantizes what `save_pretrained` writes, which has each expert apart. Returns the decoded model."""
    model.save_pretrained(folder)
    stored, plain = {}, {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    for name, weight in plain.items():
        tensors, plain[name] = quantizer(name, weight) if chosen(name) else ({name: weight}, weight)
        stored |= {name: tensor.clone() for name, tensor in tensors.items()}
    save_file({name: each.contiguous() for name, each in plain.items()}, folder / "model.safetensors")
    reference = copy.deepcopy(type(model).from_pretrained(folder, dtype=model.dtype))
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": SETTINGS[quantizer]}
    (folder / "config.json").write_text(json.dumps(config))
    return with_norms_trained(reference)


def hollow(model):
    with torch.device("meta"):
        return with_norms_trained(type(model)(model.config).to(model.dtype))


def assert_trains_as(reference, model, batches, **flags):
    run = baton.train(model, batches, lr=RATE, only_trained=True, out="run", overwrite=True, **flags)
    expected, weights = eagerly(reference, batches), load_file(run.weights)
    trained = {
        name: expected.weights[name] for name, each in reference.named_parameters() if each.requires_grad
    }
    before = {name: reference.state_dict()[name] for name in trained}
    assert_same_training(before, Outcome(expected.losses, trained), Outcome(run.losses, weights))
    return run
