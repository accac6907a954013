"""A short form of each example, as `tools/dev example NAME --steps N` runs it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.parity.command import read_run

ROOT = Path(__file__).parents[2]


def run_example(name, out, steps):
    command = [sys.executable, "-m", f"examples.{name}.train", "--out", out, "--steps", str(steps)]
    reply = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert reply.returncode == 0, reply.stderr
    return reply.stdout


@pytest.mark.parametrize(
    ("name", "steps", "least"), [("fashion_mnist", 300, 78), ("sharded_mixed_precision", 40, 60)]
)
def test_a_classifier_learns(tmp_path, name, steps, least):
    assert float(re.search(r"test accuracy in PyTorch: (.*)%", run_example(name, tmp_path, steps))[1]) > least


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("mlp_gpipe", "pipeline alone"),
        ("replicated_front", "hybrid alone"),
        ("image_folder", "replicas one-replica"),
    ],
)
def test_two_layouts_give_one_falling_curve(tmp_path, name, runs):
    run_example(name, tmp_path, 20)
    first, second = (read_run(tmp_path / run).losses for run in runs.split())
    assert first == pytest.approx(second, rel=2e-4)
    assert sum(first[-5:]) < sum(first[:5])


def test_the_resnet_shows_its_backward_ir_and_a_trace_of_four_ranks(tmp_path):
    assert "convolution_backward" in run_example("resnet", tmp_path, 2)
    assert {event["pid"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]} == {
        0,
        1,
        2,
        3,
    }


def test_the_transformer_learns_under_torchrun(tmp_path):
    assert "val_accuracy" in run_example("transformer_torchrun", tmp_path, 15)
    losses = read_run(tmp_path / "run").losses
    assert losses[-1] < losses[0] - 1


def test_the_cpp_program_learns_its_spirals(tmp_path):
    losses = [
        float(loss) for loss in re.findall(r"step \d+  loss (\S+)", run_example("cpp_api", tmp_path, 600))
    ]
    assert losses[0] > 1
    assert losses[-1] < 0.05
    assert (tmp_path / "weights.safetensors").exists()


def test_grpo_raises_its_reward(tmp_path):
    rewards = [float(reward) for reward in re.findall(r"reward (\S+)", run_example("grpo", tmp_path, 30))]
    assert rewards[-1] > rewards[0] + 0.3
