"""What is compiled for GPUs, run with the CPU in their place. `tools/dev --cuda gpu-test` runs it on GPUs."""

import json
from itertools import pairwise

import pytest
import torch

from tests.gpu.assembly import assert_assembles
from tests.gpu.cases import BF16, CASES, TRIALS, pretraining, write_case
from tests.gpu.parity import check
from tests.parity.command import baton
from tests.parity.comparison import assert_same_training
from tests.parity.trial import SPLIT, TWO

EMULATED = {"device": "cuda", "emulate_gpu": True}
# The other schedules differ in nothing that is particular to GPUs.
QUICK = [name for name, case in CASES.items() if case.layout.get("schedule", "zb-v") == "zb-v"]
# The first takes gigabytes, and the others repeat a case on one rank.
QUICK = [name for name in QUICK if not name.startswith(("loss-in-blocks", "sanitized"))]


@pytest.mark.parametrize("name", QUICK)
def test_a_case_of_the_gpu_test_trains_as_its_reference_does(tmp_path, name):
    case, folder = CASES[name], tmp_path / "case"
    write_case(folder, case, TRIALS[case.trial](tmp_path))
    check(folder, "plain", "--emulate-gpu")
    # Gloo, like NCCL, works while the rank computes.
    said = check(folder, "generated", "--emulate-gpu", "--transport", "gloo")
    assert ("--cuda-graphs has no effect" not in said) == case.repeats
    assert_assembles(folder / "model.baton")


def plan_of(trial, **flags):
    return json.loads(baton("inspect", trial.compile(device="cuda", **flags), json=True).succeeded().output)


@pytest.mark.parametrize(("dtype", "flags"), [(torch.bfloat16, {}), (torch.float32, BF16)])
def test_a_llama_layer_launches_at_most_45_kernels(tmp_path, dtype, flags):
    plans = []
    for layers in (2, 3):
        (folder := tmp_path / str(layers)).mkdir()
        trial = pretraining(folder, dtype=dtype, hidden_size=128, num_hidden_layers=layers)
        plans.append(plan_of(trial, **flags))
    assert plans[1]["launches"] - plans[0]["launches"] <= 45
    assert plans[1]["layer_launches"] <= 45
    assert (
        f"{plans[1]['layer_launches']} of them in model.model.layers"
        in baton("inspect", folder / "model.baton").output
    )
    assert plan_of(trial, no_gpu_kernels=True, **flags)["layer_launches"] > 80
    assert plan_of(trial, no_gpu_kernels=True, **flags)["moved_bytes"] > 1.5 * plans[1]["moved_bytes"]


def test_steps_are_replayed_without_generated_kernels_too(tmp_path):
    trial = pretraining(tmp_path)
    trial.assert_exact(**TWO, **EMULATED, cuda_graphs=True, no_gpu_kernels=True, steps=5)


def test_a_replay_calls_none_of_the_ranks_operators(tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_PROFILE", "1")
    trial = pretraining(tmp_path)

    def products_a_step(**flags):
        lines = trial.train(**EMULATED, steps=11, **flags).succeeded().errors.splitlines()
        return next(float(line.split()[1]) for line in lines if line.endswith(" aten::mm"))

    assert products_a_step(cuda_graphs=True) == pytest.approx(products_a_step() / 10)


def test_check_runs_the_gpus_kernels(tmp_path):
    pretraining(tmp_path).call("check", device="cuda", **SPLIT, **BF16).succeeded()


@pytest.mark.parametrize("layout", [TWO, SPLIT], ids=str)
def test_fused_dropout_is_flash_attentions_own_and_is_recomputed_alike(tmp_path, layout):
    trial = pretraining(tmp_path)
    for layer in trial.model.model.model.layers:
        layer.self_attn.attention_dropout = 0.5
    trial = type(trial)(tmp_path, trial.model, lambda rows: trial.arrays, "pt2", pick=trial.pick)
    flags = layout | BF16 | EMULATED
    assert "the same on every layout" in trial.train(**flags, exact_dropout=True).succeeded().output
    fused = trial.outcome(**flags)
    assert fused.losses != trial.outcome(**flags, seed=1).losses
    again = trial.outcome(**flags, fused_dropout=True, gpu_kernels=True, recompute="full")
    assert_same_training(trial.model.state_dict(), fused, again, precision="fp16")
    compiled = trial.call("compile", device="cuda", output=tmp_path / "a", **BF16).succeeded()
    assert "flash attention does not" not in compiled.output
    trial.call("check", device="cuda", fused_dropout=True, **BF16).refused("cannot repeat")


def test_weight_gradients_are_made_while_a_collective_is_on_its_way(tmp_path):
    text = (
        pretraining(tmp_path).call("compile", device="cuda", **SPLIT, compile_to="outline").succeeded().output
    )
    lines = [
        line
        for line in text.partition("$backward")[2].splitlines()
        if "collective" in line or "aten mm" in line or "aten add" in line
    ]
    assert any("collective" in one and "aten mm" in next_one for one, next_one in pairwise(lines))


def test_the_plan_counts_the_sends_that_a_gpu_has_open(tmp_path):
    trial = TRIALS["mlp"](tmp_path)
    flags = {"split_at": "layers.2", "microbatches": 8, "schedule": "1f1b"}
    on_cpu = json.loads(baton("inspect", trial.compile(**flags), json=True).output)["stages"][0]
    on_gpu = plan_of(trial, **flags)["stages"][0]
    assert on_gpu["message_bytes"] - on_cpu["message_bytes"] == 4 * on_gpu["sent_bytes"]


@pytest.mark.parametrize("flag", ["gpu_kernels", "fused_dropout", "cuda_graphs", "emulate_gpu"])
def test_a_flag_for_gpus_is_refused_on_cpus(tmp_path, flag):
    TRIALS["mlp"](tmp_path).assert_refused("for GPUs", "--device cuda", **{flag: True})
