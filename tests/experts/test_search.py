"""`--devices` chooses all of a layout, and `plan` shows the best few."""

import json
import re
import shlex

import pytest
import torch
import transformers as hf

from examples.hollow import export_hollow
from tests.experts.models import Routed, config
from tests.parity.command import baton
from tests.parity.trial import Trial

LENGTH = 2048
WIDE = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_local_experts": 8,
}
CLUSTER = {
    "input": [f"{name}=i64[n,{LENGTH}]" for name in ("input_ids", "attention_mask", "labels")],
    "device": "cuda",
    "device_description": "h100",
    "batch_size": 32,
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "it's $wide.pt2"
    with torch.device("meta"):
        hollow = hf.AutoModelForCausalLM.from_config(config(**WIDE), dtype=torch.bfloat16)
    export_hollow(hollow, path, LENGTH)
    return path


def plan(model, **flags):
    return json.loads(baton("plan", model, **CLUSTER | flags, json=True).succeeded().output)


def test_the_best_few_meshes_are_shown_and_the_first_has_a_command(model, tmp_path):
    found = plan(model, devices=16, memory="40GiB")
    layouts = found["layouts"]
    assert len({(each["stages"], each["tensor_parallel"], each["expert_parallel"]) for each in layouts}) == 4
    best = layouts[0]
    assert best["expert_parallel"] > 1
    assert best["step_seconds"] < 1.01 * min(each["step_seconds"] for each in layouts)
    assert all(max(each["peak_bytes"]) <= 40 << 30 and each["limited_by"] for each in layouts)

    program, *words = shlex.split(found["command"])
    assert [program, *words[:2]] == ["baton", "compile", str(model)]
    compiled = baton(*words, output=tmp_path / "model.baton").succeeded().output
    assert f"experts sharded over {best['expert_parallel']} replicas" in compiled
    summary = json.loads(baton("inspect", tmp_path / "model.baton", json=True).succeeded().output)
    assert summary["step_seconds"] == pytest.approx(best["step_seconds"], rel=0.02)


def test_messages_to_experts_are_priced_on_their_link(model, tmp_path):
    def chosen(**flags):
        return plan(model, replicas=8, expert_parallel=8, **flags)["plans"][-1]

    (tmp_path / "one card.json").write_text('{"network_cards": 1}')
    near, far = chosen(), chosen(devices_per_node=2)
    assert far["step_seconds"] > 1.05 * near["step_seconds"]
    assert far["limited_by"].startswith("messages to experts")
    shared = chosen(devices_per_node=2, device_description=tmp_path / "one card.json")
    assert (
        shared["step_seconds"] > 1.05 * chosen(devices_per_node=2, device_description="a100")["step_seconds"]
    )


def test_a_model_that_fits_no_layout_says_how_many_devices_it_needs(model, tmp_path):
    flags = CLUSTER | {"memory": "12GiB", "output": tmp_path / "model.baton"}
    errors = baton("compile", model, **flags, devices=2).refused("needs", "--devices").errors
    enough = int(re.search(r"needs (\d+) devices", errors)[1])
    assert plan(model, devices=enough // 2, memory="12GiB")["enough_devices"] == enough
    baton("compile", model, **flags, devices=enough).succeeded()


def test_the_page_draws_each_rank_on_its_node(model, tmp_path):
    layout = {"stages": 2, "replicas": 4, "tensor_parallel": 2, "expert_parallel": 2}
    baton("plan", model, **CLUSTER, **layout, html=tmp_path / "plan.html").succeeded()
    page = (tmp_path / "plan.html").read_text()
    assert page.count('class="node') == 2
    assert page.count('class="rank') == 16
    assert "rank 13: stage 1, replica 2, tensor rank 1, expert group 1" in page
    assert "it's" not in page


def test_measured_costs_serve_for_every_degree(tmp_path):
    trial, costs = Trial(tmp_path, Routed(), form="pt2"), tmp_path / "costs.json"
    trial.call("profile", output=costs).succeeded()
    layouts = json.loads(trial.call("plan", devices=2, costs=costs, json=True).succeeded().output)["layouts"]
    assert {(each["tensor_parallel"], each["expert_parallel"]) for each in layouts} == {
        (1, 1),
        (1, 2),
        (2, 1),
    }
    trial.assert_exact(costs=costs, tensor_parallel=2)
