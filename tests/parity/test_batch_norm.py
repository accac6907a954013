"""Replicas share batch norm's statistics, and so give one device's result."""

import pytest
from torch import nn

from tests.parity.assertions import assert_like_autocast
from tests.parity.models import labelled, normalised
from tests.parity.trial import Trial


def convolutional():
    layers = [nn.Conv2d(2, 6, 3), nn.BatchNorm2d(6), nn.Tanh(), nn.Conv2d(6, 4, 3, bias=False)]
    layers += [nn.BatchNorm2d(4, affine=False), nn.Tanh(), nn.InstanceNorm2d(4, affine=True)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 10))


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"replicas": 3, "transport": "gloo"},
        {"shard": "full"},
        {"tensor_parallel": 2},
        {"stages": 2, "recompute": "full"},
    ],
    ids=str,
)
def test_replicas_with_unequal_rows_or_none(tmp_path, layout):
    trial = Trial(tmp_path, convolutional(), labelled(2, 8, 8), batch=7, rows=15)
    trial.assert_exact(**{"stages": 1, "replicas": 2} | layout)


def test_a_replica_may_have_a_single_row_of_vectors(tmp_path):
    Trial(tmp_path, normalised(), rows=19).assert_exact(stages=1, replicas=2)


def test_mixed_precision(tmp_path):
    assert_like_autocast(
        Trial(tmp_path, normalised(), batch=16, rows=48), stages=1, replicas=2, precision="bf16"
    )


def test_a_pipeline_is_exact_and_names_the_faster_layouts(tmp_path):
    text = " ".join(Trial(tmp_path, normalised(), batch=64, rows=128).assert_exact(stages=2).text.split())
    assert all(words in text for words in ("idle", "--replicas", "--batch-norm microbatch"))


def test_statistics_of_micro_batches_must_be_asked_for(tmp_path):
    trial = Trial(tmp_path, normalised())
    trial.assert_refused("--batch-norm microbatch", stages=2, microbatches=2)
    trial.assert_refused("--batch-norm microbatch", replicas="2,1")
    reply = trial.assert_exact(per_microbatch=True, stages=2, microbatches=2)
    assert "--batch-norm whole" in reply.text


def test_a_memory_budget_never_changes_the_statistics(tmp_path):
    trial = Trial(tmp_path, convolutional(), labelled(2, 8, 8), batch=512, rows=512)
    trial.assert_refused("no plan fits", "--batch-norm microbatch", memory="1MiB")
