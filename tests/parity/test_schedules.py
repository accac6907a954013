"""No schedule, micro-batch count or recomputation changes the result."""

import json
from operator import itemgetter

import pytest

from tests.parity.models import Gpt2, Mlp, Wired, normalised, padded_tokens, skip
from tests.parity.trial import TWO, Trial

SCHEDULES = ["gpipe", "1f1b", "interleaved", "zb-h1", "zb-h2", "zb-v", "dualpipe-v", "auto"]


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    return Trial(tmp_path_factory.mktemp("gpt2"), Gpt2(), padded_tokens, pick=itemgetter(1))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_language_model_with_a_tied_head(language_model, schedule):
    language_model.assert_exact(**TWO, schedule=schedule)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_skip_connection_over_frozen_stages(tmp_path, schedule):
    Trial(tmp_path, Wired(skip, frozen="ab")).assert_exact(**TWO, schedule=schedule)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_fewer_microbatches_than_stages_and_a_short_last_batch(tmp_path, schedule):
    model = Mlp((12, 16, 16, 16, 16, 16, 16, 16, 10))
    Trial(tmp_path, model, rows=17).assert_exact(stages=3, microbatches=2, schedule=schedule)


def test_named_cuts_are_completed_for_a_schedule_with_two_chunks(tmp_path):
    Trial(tmp_path, Wired(skip)).assert_exact(stages=2, split_at="c", microbatches=3, schedule="zb-v")


@pytest.mark.parametrize("mode", ["full", "auto"])
def test_recomputing_updates_batch_norm_once(tmp_path, mode):
    trial = Trial(tmp_path, normalised(), batch=16, rows=48)
    trial.assert_exact(per_microbatch=True, stages=3, microbatches=2, recompute=mode)


def test_recomputing_meets_a_budget_that_keeping_everything_does_not(language_model):
    layout = TWO | {"schedule": "1f1b", "split_at": "model.transformer.h.2"}

    def peak(mode):
        reply = language_model.call("plan", **layout, recompute=mode, optimizer="sgd", json=True).succeeded()
        plans = {plan["schedule"]: plan for plan in reversed(json.loads(reply.output)["plans"])}
        return max(plans["1f1b"]["peak_bytes"])

    most, least = peak("none"), peak("full")
    assert least < most
    budget = f"{(most + least) // 2048}KiB"
    language_model.assert_refused("--recompute", **layout, memory=budget, recompute="none")
    language_model.assert_exact(**layout, memory=budget, recompute="auto")


def test_a_budget_that_nothing_meets_is_refused_with_the_flags_that_would_help(language_model):
    language_model.assert_refused("weights", "--memory", **TWO, memory="16KiB")
