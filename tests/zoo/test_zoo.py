"""The quick part of the zoo: every family and every format once or more. `tools/dev zoo` runs all of it."""

import pytest

from tests.zoo.catalogue import ZOO
from tests.zoo.finetuning import check_finetuning
from tests.zoo.specimen import Specimen

QUICK = [
    ("resnet", "script"),
    ("resnet", "onnx-legacy"),
    ("mobilenet-v3", "pt2"),
    ("vit", "trace"),
    ("lraspp", "script"),
    ("gpt2", "onnx"),
    ("llama", "pt2"),
    ("bert", "trace"),
    ("deepseek-v3", "pt2"),
    ("qwen2-moe", "trace"),
    ("t5", "pt2"),
    ("whisper", "trace"),
    ("lstm", "script"),
    ("gru", "onnx-legacy"),
]


@pytest.mark.parametrize(("name", "form"), QUICK)
def test_a_real_architecture_trains_to_eager_weights(tmp_path, name, form):
    Specimen(ZOO[name]).check(form, tmp_path / "run")


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_two_ranks_split_a_real_transformer(tmp_path, name):
    specimen = Specimen(ZOO[name])
    specimen.check("pt2", tmp_path / "run", tensor_parallel=2)
    assert specimen.split_share("pt2", 2) > 0.9


@pytest.mark.parametrize("name", ["gpt2", "gemma2", "falcon", "deepseek-v3"])
def test_a_causal_model_gets_flash_attention_and_kernels_that_assemble(tmp_path, name):
    assert Specimen(ZOO[name]).check_for_gpus(tmp_path) == "flash"


@pytest.mark.parametrize("name", ["gemma2", "bert", "t5", "wav2vec2"])
def test_rows_of_random_lengths(tmp_path, name):
    assert Specimen(ZOO[name]).check_lengths(tmp_path)


@pytest.mark.parametrize("name", ["gpt-neox", "falcon", "bloom", "gpt-oss"])
def test_a_decoder_is_tuned_from_its_folder(tmp_path, name):
    check_finetuning(ZOO[name], tmp_path)


def test_a_live_model_that_reads_its_layerdrop_from_its_configuration(tmp_path):
    Specimen(ZOO["wav2vec2"]).check_live(tmp_path / "run")
