"""Models far larger than this machine are planned for real GPUs."""

import json
import resource
import subprocess

import pytest
import torch
import transformers as hf

from examples.hollow import export_hollow
from tests.parity.command import Reply, command_line
from tests.pretrained.hub import llama

LENGTH = 32768
WIDE = {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "vocab_size": 128256,
    "num_hidden_layers": 4,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "hollow.pt2"
    with torch.device("meta"):
        hollow = hf.AutoModelForCausalLM.from_config(
            llama(**WIDE, max_position_embeddings=LENGTH), dtype=torch.bfloat16
        )
    export_hollow(hollow, path, LENGTH)
    return path


def plan(model, **flags):
    """One mask of these rows would take the whole address space."""
    inputs = [f"{name}=i64[n,{LENGTH}]" for name in ("input_ids", "attention_mask", "labels")]
    command = command_line("plan", model, input=inputs, device="cuda", batch_size=16, **flags)
    done = subprocess.run(
        command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)),
        capture_output=True,
        text=True,
    )
    return Reply(" ".join(command), done.returncode, done.stdout, done.stderr)


def chosen(model, **flags):
    return json.loads(plan(model, **flags, json=True).succeeded().output)["plans"][-1]


def test_a_plan_says_what_it_chose_and_what_that_gives(model):
    text = (
        plan(model, devices=16, memory="130GiB", device_description="h200", freeze="*.mlp").succeeded().output
    )
    for words in (
        "on 16 devices",
        "replica",
        "sharded",
        "tokens a second",
        "MFU",
        "trained: bf16, with f32 masters",
        "2.8 G frozen: bf16",
    ):
        assert words in text


def test_the_figures_follow_the_gpu_and_the_links(model, tmp_path):
    flags = {"stages": 1, "replicas": 16, "shard": "full"}
    a100, h100 = (chosen(model, **flags, device_description=name) for name in ("a100", "h100"))
    assert h100["tokens_per_second"] == pytest.approx(16 * LENGTH / h100["step_seconds"])
    assert 2 < h100["tokens_per_second"] / a100["tokens_per_second"] < 989 / 312
    assert 0.3 < h100["peak_share"] < a100["peak_share"] < 0.85
    assert chosen(model, **flags) == a100
    assert chosen(model, **flags, devices_per_node=16)["step_seconds"] < a100["step_seconds"]
    (tmp_path / "slow.json").write_text('{"flops_per_second": 19e12}')
    assert (
        chosen(model, **flags, device_description=tmp_path / "slow.json")["step_seconds"]
        > 5 * a100["step_seconds"]
    )
    plan(model, device_description="h101").refused("h101", "a100, h100, h200")
