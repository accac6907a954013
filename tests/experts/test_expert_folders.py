"""Folders that hold each expert's weights apart load into the joined tensors, and come back as they were."""

import pytest
from safetensors.torch import save_file

from tests.experts.models import SHARDED, config
from tests.pretrained.hub import Hub, tensors_in


@pytest.mark.parametrize(
    ("kind", "stored", "layout"),
    [
        ("mixtral", "block_sparse_moe.experts.3.w3.weight", SHARDED | {"tensor_parallel": 2}),
        ("qwen2_moe", "mlp.experts.3.up_proj.weight", SHARDED | {"replicas": 4, "shard": "full"}),
        ("granitemoe", "block_sparse_moe.input_linear.weight", {"stages": 2}),
    ],
)
def test_a_folder_comes_back_with_its_own_names(tmp_path, kind, stored, layout):
    hub = Hub(tmp_path, config(kind))
    before = tensors_in(hub.base)
    assert f"model.layers.1.{stored}" in before
    assert "warning" not in hub.train(**layout).succeeded().errors
    hub.assert_folder(hub.eager())
    after = tensors_in(hub.out / "model")
    assert {name: each.shape for name, each in after.items()} == {
        name: each.shape for name, each in before.items()
    }


def test_a_missing_expert_is_noticed(tmp_path):
    hub = Hub(tmp_path, config(), shard_size="1GB")
    tensors = tensors_in(hub.base)
    del tensors["model.layers.0.block_sparse_moe.experts.2.w3.weight"]
    save_file(tensors, hub.base / "model.safetensors")
    hub.train().refused("layers.0.mlp.experts.gate_up_proj", "experts 0 to 1", "experts.2.w1.weight")
