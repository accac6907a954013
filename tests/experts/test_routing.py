"""Routed experts make the step of one process, on any layout."""

import json
import math
import re

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from tests.experts.models import BALANCED, EXPERTS, SHARDED, Causal, Routed
from tests.lengths.ragged import Ragged, sentences
from tests.parity.command import baton, read_metrics
from tests.parity.models import Mlp, padded_tokens
from tests.parity.trial import ADAMW, Trial


def tokens(rows):
    return dict(zip(("input_ids", "attention_mask", "labels"), padded_tokens(rows).values(), strict=True))


def causal(folder, model, **settings):
    """The last batch has one row, so most ranks have none then."""
    return Trial(folder, model, tokens, "pt2", pick=lambda loss: loss, rows=17, **settings)


@pytest.fixture(scope="module")
def mixtral(tmp_path_factory):
    return causal(tmp_path_factory.mktemp("mixtral"), Causal(**BALANCED))


@pytest.mark.parametrize(
    "layout",
    [
        {"stages": 3, "microbatches": 4},
        SHARDED | {"stages": 2, "schedule": "zb-v"},
        SHARDED | {"replicas": 4, "shard": "full"},
        SHARDED | {"replicas": 4, "expert_parallel": 4, "shard": "optimizer", "recompute": "full"},
        SHARDED | {"tensor_parallel": 2, "shard": "gradients"},
        SHARDED | {"transport": "gloo"},
    ],
    ids=str,
)
def test_any_layout_makes_the_whole_batchs_update_and_balance_loss(mixtral, layout):
    mixtral.assert_exact(**layout, **ADAMW)


def test_a_balance_loss_without_a_mask_counts_all_tokens(tmp_path):
    causal(tmp_path, Causal(masks=False, **BALANCED)).assert_exact(**SHARDED, trust_export=True)


def test_the_first_pass_of_a_balance_loss_stops_at_the_last_router(mixtral):
    listing = mixtral.call("compile", stages=2, compile_to="rows").succeeded().output
    assert listing.count("baton.total") == 1
    assert "baton.coupled" not in listing


class WithPerplexity(Causal):
    def forward(self, input_ids, attention_mask, labels):
        loss = super().forward(input_ids, attention_mask, labels)
        return {"loss": loss, "perplexity": loss.exp()}


def test_a_logged_figure_does_not_keep_a_balance_loss_from_being_cut(tmp_path):
    trial = Trial(tmp_path, WithPerplexity(**BALANCED), tokens, "pt2", pick=lambda outputs: outputs["loss"])
    trial.assert_exact(devices=2, stages=1, tensor_parallel=1)
    first = read_metrics(trial.out)[0]
    assert first["perplexity"] == pytest.approx(math.exp(first["loss"]), rel=1e-5)


def test_one_expert_for_each_token(tmp_path):
    causal(tmp_path, Causal("qwen2_moe", num_experts_per_tok=1, **BALANCED)).assert_exact(**SHARDED)


def test_a_choice_past_the_last_expert_ends_the_run(tmp_path):
    reply = Trial(tmp_path, Routed(shift=1), form="pt2").train(stages=1)
    assert reply.status == 1
    assert "chose an expert past the last of 4" in reply.errors


def test_the_planned_time_counts_the_first_pass(mixtral, tmp_path):
    def planned(trial, microbatches):
        reply = trial.call("plan", stages=1, microbatches=microbatches, json=True).succeeded()
        return json.loads(reply.output)["plans"][-1]["step_seconds"]

    plain = causal(tmp_path, Causal())
    assert planned(mixtral, 2) / planned(mixtral, 1) > 1.1 * planned(plain, 2) / planned(plain, 1)


def test_experts_with_biases_are_split_and_sharded(tmp_path):
    causal(tmp_path, Causal("gpt_oss", head_dim=8)).assert_exact(**SHARDED, tensor_parallel=2)


def test_a_file_of_one_batch_size_is_cut_all_the_same(tmp_path):
    Trial(tmp_path, Causal(), tokens, "pt2", pick=lambda loss: loss, static=True).assert_exact(**SHARDED)


def test_experts_and_a_rank_that_get_no_token(tmp_path):
    trial = Trial(tmp_path, Routed(sway=[50.0, 50.0, 0.0, 0.0]), form="pt2")
    trial.assert_exact(**SHARDED, **ADAMW)
    trial.assert_exact(**SHARDED | {"replicas": 4, "expert_parallel": 4}, shard="full")


def test_a_weight_that_all_experts_share_gets_the_routed_tokens_gradients(tmp_path):
    Trial(tmp_path, Routed(inside=nn.PReLU()), form="pt2", rows=17).assert_exact(**SHARDED)


@pytest.mark.parametrize("changes", [{}, BALANCED], ids=["plain", "balanced"])
def test_rows_of_any_length_send_no_padding_to_the_experts(tmp_path, changes):
    ragged = Ragged(tmp_path, Causal(**changes), sentences())
    ragged.assert_exact(**SHARDED | {"stages": 2})
    listing = ragged.call("compile", compile_to="positions").succeeded().output
    routes = re.findall(r"baton\.route\(.*?: \(i64\[(.)", listing)
    assert routes == ["t", "t"]


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16])
def test_half_precision_agrees_with_the_uncut_model(tmp_path, stored):
    causal(tmp_path, Causal().to(stored)).call("check", **SHARDED, precision="bf16").succeeded()


def test_a_checkpoint_resumes_with_any_other_degree(mixtral):
    out = mixtral.new_out()
    layouts = [{"replicas": 4, "shard": "full"}, {"expert_parallel": 1}, {"tensor_parallel": 2}]
    for done, layout in enumerate(layouts):
        reply = mixtral.train(out, **SHARDED | layout, **ADAMW, steps=done + 1, save_every=1, resume=True)
    mixtral.assert_result(reply, mixtral.eager(**ADAMW))
    baton("export", out, output=mixtral.folder / "exported").succeeded()
    torch.testing.assert_close(load_file(mixtral.folder / "exported"), load_file(out / "weights.safetensors"))


def test_frozen_experts_are_sharded_and_saved_whole(tmp_path):
    model = Routed()
    model.up.requires_grad_(False)
    trial = Trial(tmp_path, model, form="pt2")
    trial.assert_exact(**SHARDED, freeze="up", save_every=3)
    baton("export", trial.out, output=tmp_path / "exported").succeeded()
    assert load_file(tmp_path / "exported")["up"].equal(model.up)


def test_validation_with_idle_ranks_agrees_with_one_rank(mixtral):
    def losses(**layout):
        mixtral.train(**layout, val_data=mixtral.data_file).succeeded()
        return [record["val_loss"] for record in read_metrics(mixtral.out) if "val_loss" in record]

    alone = losses(stages=1)
    assert alone
    assert losses(**SHARDED) == pytest.approx(alone, rel=1e-4)


def test_each_layers_load_goes_to_tensorboard(tmp_path):
    trial = Trial(tmp_path, Routed(sway=[50.0, 0.0, 0.0, -50.0]), form="pt2")
    trial.train(**SHARDED).succeeded()
    events = EventAccumulator(str(trial.out / "tensorboard")).Reload()
    first = {tag: events.Scalars(tag)[0].value for tag in sorted(events.Tags()["scalars"])}
    scores = trial.model.router(trial.model.first(trial.arrays["x"][:8])) + trial.model.sway
    expected = scores.topk(2).indices.flatten().bincount(minlength=EXPERTS) / 16
    assert [share for tag, share in first.items() if tag.startswith("expert_load/")] == expected.tolist()
    assert [ratio for tag, ratio in first.items() if tag.startswith("expert_imbalance/")] == [2]


def test_a_degree_that_does_not_fit_says_which_would(mixtral):
    mixtral.assert_refused("6 replicas", "1 or 2 or 3 or 6", replicas=6, expert_parallel=4)
    mixtral.assert_refused("4 experts", "1, 2, 4", replicas=3, expert_parallel=3)
    mixtral.assert_refused("unequal", stages=2, replicas="2,4", expert_parallel=2)


def test_a_model_without_experts_cannot_shard_any(tmp_path):
    Trial(tmp_path, Mlp()).assert_refused("no routed experts", "grouped_mm", **SHARDED)


def test_computed_experts_train_but_are_not_sharded(tmp_path):
    trial = Trial(tmp_path, Routed(scale=2.0), form="pt2")
    trial.assert_exact(replicas=2)
    trial.assert_refused("cannot shard", "--shard full", **SHARDED)


def test_a_routing_that_mixes_its_tokens_is_refused_with_the_way_to_export_it(tmp_path):
    Trial(tmp_path, Routed(inside=lambda y: y - y.mean(0)), form="pt2").assert_refused(
        "experts", "grouped_mm"
    )
