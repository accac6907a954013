"""Assertions on a trial whose reference is not plain eager PyTorch."""

import pytest

from tests.parity.comparison import assert_same_training


def assert_like_autocast(trial, per_microbatch=False, **flags):
    flags |= {"batch_norm": "microbatch"} if per_microbatch else {}
    expected = trial.eager(per_microbatch, **flags)
    assert_same_training(
        trial.model.state_dict(), expected, trial.outcome(**flags), precision=flags["precision"]
    )


def assert_same_on_any_layout(trial, *layouts):
    whole = trial.outcome(stages=1, microbatches=1, seed=7)
    for layout in layouts:
        trial.assert_result(trial.train(**layout, seed=7), whole)
    assert trial.outcome(stages=1, microbatches=1, seed=8).losses != pytest.approx(whole.losses, rel=1e-5)
