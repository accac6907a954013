"""compile, inspect, run, check and plan, each on its own."""

import json
import re
from itertools import pairwise

import pytest

from tests.parity.command import baton
from tests.parity.models import IMAGES, EncoderDecoder, Mlp, Wired, dropping, normalised, skip
from tests.parity.test_schedules import SCHEDULES
from tests.parity.trial import THREE, TWO, Trial


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    return Trial(tmp_path_factory.mktemp("commands"), EncoderDecoder(), IMAGES)


@pytest.fixture(scope="module")
def artifact(trial):
    return trial.compile(split_at="decoder", microbatches=4, schedule="1f1b")


def inspect(artifact, **flags):
    return baton("inspect", artifact, **flags).succeeded().output


def test_an_artifact_runs_without_its_model_file(tmp_path):
    trial = Trial(tmp_path, Mlp())
    artifact = trial.compile(**THREE)
    trial.model_file.unlink()
    reply = trial.assert_result(baton("run", artifact, **trial.run_flags, out=trial.new_out()), trial.eager())
    assert "loss" in reply.text
    assert not re.search("[\r\x1b]", reply.text), "terminal codes went into a pipe"


def test_compiling_needs_only_the_inputs_types(tmp_path):
    trial = Trial(tmp_path, Mlp())
    artifact = trial.compile(**TWO, data=None, input=["x=f32[8,12]", "target=i64[8]"])
    trial.assert_result(baton("run", artifact, **trial.run_flags, out=trial.new_out()), trial.eager())


def test_compiling_twice_gives_the_same_file(tmp_path):
    trial = Trial(tmp_path, Wired(skip))
    assert trial.compile(stages=2).read_bytes() == trial.compile(stages=2).read_bytes()


def test_inspect_shows_the_plan(artifact):
    plan = inspect(artifact)
    assert all(word in plan for word in ("loss", "2 stages", "4 micro-batches", "1f1b", "encoder", "decoder"))


def test_inspect_lists_the_modules_that_can_be_cut(artifact):
    assert {"encoder.2", "decoder", "decoder.3"} <= set(inspect(artifact, modules=True).split())


def test_inspect_shows_each_stages_own_forward_and_backward(artifact):
    encoder, decoder = inspect(artifact, chunk=0), inspect(artifact, chunk=1)
    assert "convolution" in encoder
    assert "backward" in encoder
    assert "convolution" not in decoder
    baton("inspect", artifact, chunk=2).refused("2")


def test_two_stages_are_numbered_0_and_1_however_many_chunks_they_hold(tmp_path):
    model = Mlp()
    model.layers[-1].bias.data[0] = float("nan")
    trial, page = Trial(tmp_path, model), tmp_path / "plan.html"
    artifact = trial.compile(stages=2, schedule="zb-v")
    inspect(artifact, html=page)
    for text in (page.read_text(), inspect(artifact, chart=True)):
        assert set(re.findall(r"stage (\d+)", text)) == {"0", "1"}
    assert "chunk 3 on stage 0" in page.read_text()
    assert {line.split()[-1] for line in inspect(artifact, weights=True).splitlines()[1:]} == {"0", "1"}
    plan = json.loads(inspect(artifact, json=True))
    assert (plan["version"], len(plan["stages"])) == (2, 2)
    assert [chunk["stage"] for chunk in plan["chunks"]] == [0, 1, 1, 0]
    assert {task["chunk"] for task in plan["tasks"]} == {0, 1, 2, 3}
    assert "ranks" not in plan
    assert "stage" not in plan["tasks"][0]
    baton("inspect", artifact, chunk=4).refused("4 chunks")
    reply = baton("run", artifact, **trial.run_flags, out=trial.new_out())
    assert "first seen by chunk 3 on stage 0" in reply.errors


def test_inspect_shows_a_ranks_messages(artifact):
    program = inspect(artifact, rank=1)
    assert "send" in program
    assert re.search("recv|receive", program)
    baton("inspect", artifact, rank=2).refused("2")


def test_inspect_charts_every_microbatch_on_every_stage(artifact):
    rows = [line for line in inspect(artifact, chart=True).splitlines() if re.match(r"\s*stage \d", line)]
    assert len([row for row in rows if all(str(microbatch) in row for microbatch in range(4))]) == 2


def test_inspect_lists_the_weights(trial, artifact):
    assert set(trial.model.state_dict()) <= set(inspect(artifact, weights=True).split())


def test_a_trace_has_both_ranks_and_an_arrow_for_each_message(trial, artifact, tmp_path):
    trace = tmp_path / "trace.json"
    baton("run", artifact, **trial.run_flags, out=tmp_path / "run", trace=trace).succeeded()
    events = json.loads(trace.read_text())["traceEvents"]
    assert {event["pid"] for event in events if event["ph"] == "X"} == {0, 1}
    starts, ends = (sorted(event["id"] for event in events if event["ph"] == phase) for phase in "sf")
    assert starts == ends
    assert len(starts) >= 2 * 4


def test_the_plan_of_a_process_counts_its_rings_and_the_runtime(tmp_path):
    trial = Trial(tmp_path, Mlp())

    def beyond_the_tensors(stages):
        plan = json.loads(baton("inspect", trial.compile(stages=stages), json=True).succeeded().output)
        pairs = zip(plan["process_bytes"], plan["stages"], strict=True)
        return [process - stage["peak_bytes"] for process, stage in pairs]

    [runtime] = beyond_the_tensors(1)
    smallest_ring = 512 << 10
    assert runtime > 0
    assert beyond_the_tensors(2) == [runtime + 2 * smallest_ring] * 2


def test_plan_compares_the_schedules_and_auto_is_never_worse(tmp_path):
    reply = Trial(tmp_path, Mlp()).call("plan", **TWO, json=True).succeeded()
    *named, auto = json.loads(reply.output)["plans"]
    assert {plan["schedule"] for plan in named} == set(SCHEDULES) - {"auto"}
    assert 0 < auto["step_seconds"] <= min(plan["step_seconds"] for plan in named)
    assert all(len(plan["peak_bytes"]) == 2 and 0 <= plan["idle_share"] < 1 for plan in [*named, auto])


@pytest.mark.parametrize("form", ["trace", "pt2", "onnx-legacy"])
def test_check_reports_the_loss_and_each_weights_gradient(tmp_path, form):
    trial = Trial(tmp_path, Wired(skip), form=form)
    report = trial.call("check", **THREE).succeeded().output
    assert {"loss", *trial.model.state_dict()} <= set(report.split())


@pytest.mark.parametrize(
    ("model", "layout"),
    [
        (dropping, {"microbatches": 2}),
        (normalised, {"replicas": 2}),
        (normalised, {"microbatches": 2, "batch_norm": "microbatch"}),
    ],
)
def test_check_passes_where_dropout_or_batch_norm_is_on(tmp_path, model, layout):
    Trial(tmp_path, model(), batch=16, rows=16).call("check", stages=2, **layout).succeeded()


def test_the_ir_of_a_chunk_shows_what_is_fused_and_each_source_line_once(tmp_path):
    trial = Trial(tmp_path, Wired(lambda m, x: m.d(m.c(m.b(m.a(x)).sigmoid().exp()))), batch=256, rows=256)
    lines = inspect(trial.compile(stages=1, microbatches=1), chunk=0).splitlines()
    assert any("baton.fusion" in line and "kernel = 0" in line for line in lines)
    assert any("baton.accumulate" in line and "{fused}" in line for line in lines)
    comments = [line.strip() for line in lines if "// " in line or line.startswith("func.")]
    assert all(comment.startswith(("//", "func.")) for comment in comments)
    assert all(one != other for one, other in pairwise(comments))
