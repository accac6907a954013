"""A user's mistake ends in exit 2, before training begins, with its cause and its remedy."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.parity.command import baton
from tests.parity.models import IMAGES, PAIRS, EncoderDecoder, Looping, Mlp, Wired, Wrapper, chain
from tests.parity.trial import TWO, Trial


def test_a_missing_model_file(trial):
    trial.model_file.unlink()
    trial.assert_refused(str(trial.model_file))


@pytest.mark.parametrize("form", ["trace", "pt2", "onnx-legacy"])
def test_a_truncated_model_file(tmp_path, form):
    trial = Trial(tmp_path, Mlp(), form=form)
    whole = trial.model_file.read_bytes()
    trial.model_file.write_bytes(whole[: len(whole) // 2])
    trial.assert_refused(str(trial.model_file), "help:")


def test_a_file_that_is_no_model(trial):
    trial.model_file.write_text("import torch\n")
    trial.assert_refused(str(trial.model_file), "help:")


def test_saved_weights_instead_of_a_model(trial):
    torch.save(trial.model.state_dict(), trial.model_file)
    trial.assert_refused(str(trial.model_file), "torch.jit")


class Zeta(nn.Module):
    def forward(self, x):
        return torch.special.zeta(x.square() + 2, 2.0)


def test_an_operator_without_a_derivative_is_named_with_its_module(tmp_path):
    model = Mlp()
    model.layers[3] = Zeta()
    Trial(tmp_path, model).assert_refused("zeta", "layers.3", **TWO)


def test_all_unsupported_operators_are_listed_at_once_with_count_and_place(tmp_path):
    import onnx

    trial = Trial(tmp_path, Mlp(), form="onnx-legacy")
    file = onnx.load(trial.model_file)
    file.opset_import.append(onnx.helper.make_opsetid("example.vendor", 1))
    activations = [node for node in file.graph.node if node.op_type == "Tanh"]
    for node, name in zip(activations, ["Frobnicate", "Twiddle", "Frobnicate", "Frobnicate"], strict=True):
        node.op_type, node.domain, node.name = name, "example.vendor", node.name.replace("Tanh", "Node")
    onnx.save(file, trial.model_file)
    lines = trial.assert_refused("Frobnicate", "Twiddle").errors.splitlines()
    assert any("Frobnicate" in line and "3" in line and "layers.1" in line for line in lines)
    assert any("Twiddle" in line and "layers.3" in line for line in lines)


def test_onnx_external_data_stays_inside_the_models_folder(tmp_path):
    import onnx

    (tmp_path / "inside").mkdir()
    trial = Trial(tmp_path / "inside", Mlp(), form="onnx-legacy")
    file = onnx.load(trial.model_file)
    weight = file.graph.initializer[0]
    (tmp_path / "outside.bin").write_bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="../outside.bin")
    trial.model_file.write_bytes(file.SerializeToString())
    trial.assert_refused("outside.bin", "folder")


def test_a_branch_on_data_is_refused_with_its_line(tmp_path):
    Trial(tmp_path, Looping(on_data=True), form="script").assert_refused("data", "models.py", **TWO)


def test_a_shape_that_depends_on_data_is_refused_with_its_line(tmp_path):
    model = Wrapper(lambda o, y: F.cross_entropy(o[o[:, 0] > 0], y[o[:, 0] > 0]))
    Trial(tmp_path, model, PAIRS, "trace", pick=torch.sum).assert_refused("data", "test_bad_input.py", **TWO)


def test_a_misspelt_cut_gets_the_nearest_name(tmp_path):
    Trial(tmp_path, EncoderDecoder(), IMAGES).assert_refused("decodr", "decoder", split_at="decodr")


def test_more_stages_than_the_model_allows(trial):
    trial.assert_refused("64", "stages", stages=64)


def test_a_freeze_pattern_that_matches_nothing(trial):
    trial.assert_refused("encoder.*", "--freeze", freeze="encoder.*")


def test_a_model_with_nothing_to_train(tmp_path):
    Trial(tmp_path, Wired(chain).requires_grad_(False)).assert_refused("weight", "help:")


@pytest.mark.parametrize(
    ("flag", "value"),
    [("schedule", "fastest"), ("microbatches", 0), ("microbatches", 9), ("batch_size", 0), ("lr", -1)],
)
def test_a_flag_with_an_impossible_value_is_named(trial, flag, value):
    trial.assert_refused("--" + flag.replace("_", "-"), **{flag: value})


def test_a_missing_data_file(trial):
    trial.data_file.unlink()
    trial.assert_refused(str(trial.data_file))


def test_a_truncated_data_file(trial):
    trial.data_file.write_bytes(trial.data_file.read_bytes()[:-40])
    trial.assert_refused(str(trial.data_file))


def test_an_array_under_the_wrong_name(trial):
    trial.replace_data(x=None, features=trial.arrays["x"], other=trial.arrays["x"])
    trial.assert_refused("x", "features", **TWO)


@pytest.mark.parametrize(("form", "place"), [("pt2", "input 'x'"), ("trace", "layers.0")])
def test_an_array_of_the_wrong_shape(tmp_path, form, place):
    trial = Trial(tmp_path, Mlp(), form=form)
    trial.replace_data(x=torch.randn(24, 13))
    trial.assert_refused(place, "13", **TWO)


def test_an_array_of_the_wrong_type(trial):
    trial.replace_data(x=trial.arrays["x"].double() / 3)
    trial.assert_refused("'x'", "f64", "f32", **TWO)


def test_arrays_of_different_lengths(trial):
    trial.replace_data(target=trial.arrays["target"][:23])
    trial.assert_refused("23", "24", **TWO)


@pytest.mark.parametrize("label", [10, -1])
def test_a_label_out_of_range_is_named_with_its_row(trial, label):
    trial.replace_data(target=trial.arrays["target"].index_fill(0, torch.tensor(13), label))
    trial.assert_refused("row 13", str(label), "10 classes", **TWO)


def test_a_token_out_of_range_is_named_with_its_row(tmp_path):
    def data(rows):
        return {"x": torch.randint(50, (rows, 1)), "target": torch.randint(10, (rows,))}

    model = Mlp()
    model.layers.insert(0, nn.Sequential(nn.Embedding(50, 12), nn.Flatten()))
    trial = Trial(tmp_path, model, data)
    trial.replace_data(x=trial.arrays["x"].index_fill(0, torch.tensor(17), 73))
    trial.assert_refused("row 17", "73", "50", **TWO)


def test_data_that_differs_from_what_was_compiled(trial):
    artifact = trial.compile(**TWO)
    trial.replace_data(x=torch.randn(24, 13))
    baton("run", artifact, **trial.run_flags, out=trial.new_out()).refused("12", "13")


def truncated(whole):
    return whole[:-100]


def one_bit_flipped(whole):
    return whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]


@pytest.mark.parametrize("damage", [truncated, one_bit_flipped])
def test_a_damaged_artifact(trial, damage):
    artifact = trial.compile(**TWO)
    artifact.write_bytes(damage(artifact.read_bytes()))
    baton("run", artifact, **trial.run_flags, out=trial.new_out()).refused(str(artifact))


def test_a_cost_table_of_another_model(trial, tmp_path_factory):
    other = Trial(tmp_path_factory.mktemp("other"), EncoderDecoder(), IMAGES)
    costs = other.folder / "costs.json"
    baton("profile", other.model_file, "-o", costs, **other.compile_flags, **TWO).succeeded()
    other.assert_exact(**TWO, costs=costs)
    trial.assert_refused(str(costs), "profile", **TWO, costs=costs)
