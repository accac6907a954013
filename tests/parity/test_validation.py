"""Validation and `baton eval` give what the model gives in eval() mode, over every row once."""

import copy
from operator import itemgetter

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn
from torchvision.ops import StochasticDepth

from tests.parity.command import baton, read_metrics, read_run
from tests.parity.exporting import save_arrays
from tests.parity.models import PAIRS, VECTORS, Gpt2, Mlp, Wrapper, padded_tokens
from tests.parity.trial import TWO, Trial

APART = {"batch_norm": "microbatch"}


def regularised():
    def between():
        return nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(0.3), StochasticDepth(0.2, "row"), nn.Tanh())

    return Mlp((12, 16, 16, 10), between)


def evaluating(trial, weights):
    model = copy.deepcopy(trial.model).eval()
    model.load_state_dict(load_file(trial.out / weights))
    return model


def validations(trial):
    return [record for record in read_metrics(trial.out) if "val_loss" in record]


@pytest.mark.parametrize(
    ("form", "layout"),
    [
        ("trace", {"stages": 2}),
        ("pt2", {"stages": 2, "microbatches": 2, "schedule": "zb-v", "recompute": "full"} | APART),
        ("trace", {"stages": 2, "replicas": 2, "microbatches": 1, "shard": "full"}),
        ("trace", {"stages": 1, "replicas": 2, "microbatches": 2, "shard": "optimizer"} | APART),
    ],
)
def test_a_file_from_training_mode_is_validated_in_eval_mode_and_trains_as_without(tmp_path, form, layout):
    trial, held = Trial(tmp_path, regularised(), form=form), VECTORS(17)
    without = trial.outcome(**layout)
    outcome = trial.outcome(**layout, val_data=save_arrays(held, tmp_path / "val.safetensors"), val_every=2)
    assert outcome.losses == without.losses
    torch.testing.assert_close(outcome.weights, without.weights)
    scores = evaluating(trial, "weights.safetensors")(held["x"])
    first, last = validations(trial)
    assert (first["step"], last["step"]) == (2, 3)
    assert "loss" not in last
    assert last["val_loss"] == pytest.approx(F.cross_entropy(scores, held["target"]).item(), rel=1e-5)
    assert last["val_accuracy"] == pytest.approx((scores.argmax(1) == held["target"]).float().mean().item())


def test_the_validation_loss_of_padded_text_is_the_mean_over_all_counted_tokens(tmp_path):
    trial, held = Trial(tmp_path, Gpt2(), padded_tokens, pick=itemgetter(1)), padded_tokens(19)
    trial.outcome(**TWO, val_data=save_arrays(held, tmp_path / "val.safetensors"))
    expected = evaluating(trial, "weights.safetensors")(*held.values())[1].item()
    assert validations(trial)[-1]["val_loss"] == pytest.approx(expected, rel=1e-5)


def test_a_split_is_held_out_of_training(tmp_path):
    trial = Trial(tmp_path, Mlp(), rows=32)
    reply = trial.train(**TWO, val_split=0.25, steps=6)
    held = {name: array[24:] for name, array in trial.arrays.items()}
    trial.arrays = {name: array[:24] for name, array in trial.arrays.items()}
    trial.assert_result(reply, trial.eager(steps=6))
    expected = F.cross_entropy(evaluating(trial, "weights.safetensors")(held["x"]), held["target"]).item()
    assert [record["step"] for record in validations(trial)] == [3, 6]
    assert validations(trial)[-1]["val_loss"] == pytest.approx(expected, rel=1e-5)


def test_the_best_weights_are_kept_and_patience_ends_the_run_also_across_a_resume(tmp_path):
    trial, held = Trial(tmp_path, Mlp()), VECTORS(16)
    flags = TWO | {"val_data": save_arrays(held, tmp_path / "val.safetensors"), "patience": 4, "lr": 0.5}
    whole = trial.outcome(**flags, steps=3000)
    losses = [record["val_loss"] for record in validations(trial)]
    assert losses.index(min(losses)) == len(losses) - 5
    best = F.cross_entropy(evaluating(trial, "best.safetensors")(held["x"]), held["target"]).item()
    assert best == pytest.approx(min(losses), rel=1e-5)

    trial.outcome(**flags, steps=len(whole.losses) - 6, save_every=3)
    trial.train(trial.out, **flags, steps=3000, resume=True).succeeded()
    assert read_run(trial.out).losses == whole.losses


def test_eval_writes_each_rows_prediction_and_leaves_the_run_alone(tmp_path):
    trial = Trial(tmp_path, regularised(), rows=29)
    artifact = trial.compile(stages=2, replicas=2, microbatches=2, **APART)
    baton("run", artifact, **trial.run_flags, out=trial.new_out()).succeeded()
    weights, predictions = trial.out / "weights.safetensors", tmp_path / "predictions.safetensors"
    reply = baton(
        "eval", artifact, data=trial.data_file, weights=weights, predictions=predictions
    ).succeeded()
    scores = evaluating(trial, weights.name)(trial.arrays["x"])
    torch.testing.assert_close(load_file(predictions), {"output_0": scores})
    assert f"29 samples  loss {F.cross_entropy(scores, trial.arrays['target']):.4f}  accuracy" in reply.output
    baton("eval", artifact, data=trial.data_file, weights=weights, predictions=weights).refused("replace")


def test_other_scalars_are_logged(tmp_path):
    def finish(scores, y):
        hits = (scores.argmax(1) == y).float().mean()
        return {"loss": F.cross_entropy(scores, y), "hits": hits, "large": (y > 3).sum(), "top": scores.max()}

    trial = Trial(tmp_path, Wrapper(finish), PAIRS, pick=itemgetter("loss"))
    trial.assert_exact(**TWO)
    first = read_metrics(trial.out)[0]
    expected = trial.model(trial.arrays["x"][:8], trial.arrays["y"][:8])
    for name in ("hits", "large", "top"):
        assert first[name] == pytest.approx(expected[name].item(), rel=1e-5)
