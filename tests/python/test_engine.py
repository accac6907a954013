"""A loop over `baton.Engine` does what the same loop does eagerly."""

import copy
import json
import signal
import sys

import psutil
import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from safetensors.torch import load_file, save_file
from torch import optim

import baton
from tests.cluster.launching import torchrun
from tests.lengths.ragged import BATCH, padded, sentences
from tests.parity import command
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.parity.models import Mlp, normalised
from tests.pretrained.hub import llama
from tests.python.live import EagerEngine, assert_same_loop, loss_of, vectors

pytestmark = pytest.mark.usefixtures("leaves_nothing")

GRID = {"stages": 2, "replicas": 2, "shard": "full"}


def adamw(model):
    return optim.AdamW(model.parameters(), lr=0.01, eps=1e-3)


def test_a_language_model_with_a_scheduler_and_accumulation():
    rows = sentences(6 * BATCH, longest=(6, 19, 70))
    batches = [
        padded(rows[start : start + BATCH], fills={"input_ids": 3}) for start in range(0, len(rows), BATCH)
    ]
    logits = []

    def loop(engine_for, model):
        optimizer, losses = adamw(model), []
        scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=5)
        with engine_for(model, optimizer, clip_norm=0.5, stages=2) as engine:
            for first, second in zip(batches[::2], batches[1::2], strict=True):
                engine.accumulate(first, scale=0.25)
                losses.append(engine.step(second, scale=0.75).loss)
                scheduler.step()
            inputs = {name: batches[1][name] for name in ("input_ids", "attention_mask")}
            output = engine.forward(inputs) if engine_for is baton.Engine else model(**inputs)
            logits.append(output.logits[inputs["attention_mask"].bool()])
        return losses

    assert_same_loop(hf.LlamaForCausalLM(llama()), loop)
    torch.testing.assert_close(logits[1], logits[0], rtol=1e-3, atol=1e-4)


def test_changes_take_effect_on_the_same_ranks():
    batches, ranks = [*vectors(3), *vectors(5, 12)], []

    def loop(engine_for, model):
        optimizer, losses = adamw(model), []
        first, norm, last = model.layers[0], model.layers[1][0], model.layers[-1]
        changes = {
            1: lambda: first.requires_grad_(False),
            2: lambda: (first.weight.data.mul_(0.5), last.bias.data.add_(1), norm.running_mean.add_(1)),
            3: lambda: (first.requires_grad_(True), optimizer.state[last.weight]["exp_avg"].zero_()),
            4: norm.eval,
            5: lambda: optimizer.load_state_dict(copy.deepcopy(earlier)),
            6: lambda: optimizer.state.pop(last.bias),
        }
        with engine_for(model, optimizer, "cross_entropy", **GRID) as engine:
            for number, batch in enumerate(batches):
                losses.append(engine.step(batch).loss)
                if number == 0:
                    earlier = copy.deepcopy(optimizer.state_dict())
                changes.get(number, list)()
                ranks.append(frozenset(psutil.Process().children(recursive=True)))
        return losses

    assert_same_loop(normalised(), loop)
    assert len(set(ranks[len(batches) :])) == 1


def test_earlier_aliases_of_the_weights_stay_current():
    batches = vectors(3)

    def loop(engine_for, model):
        aliases, losses = model.state_dict(), []
        with engine_for(model, adamw(model), "cross_entropy", stages=2) as engine:
            for batch in batches:
                losses += [engine.step(batch).loss, aliases["layers.0.weight"].norm().item()]
                aliases["layers.2.bias"].mul_(0.5)
        return losses

    assert_same_loop(Mlp(), loop)


def test_nothing_is_fetched_while_nobody_looks(monkeypatch):
    asked, ask = [], baton.serving.Session.ask
    monkeypatch.setattr(
        "baton.serving.Session.ask", lambda self, *rest: asked.append(rest[0]) or ask(self, *rest)
    )
    model = Mlp()
    with baton.Engine(model, adamw(model), "cross_entropy") as engine:
        for batch in vectors(3):
            engine.step(batch)
            model.zero_grad()
            assert sum(weight.numel() for weight in model.parameters()) > 0
        assert [next(iter(each)) for each in asked[-3:]] == ["step"] * 3
        model.layers[0].bias.sum()
        assert asked[-1]["read"] == ["layers.0.bias"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_checkpoint_loads_on_another_layout(dtype):
    start, batches = Mlp().to(dtype), [(x.to(dtype), target) for x, target in vectors(5)]

    def losses_of(steps, loads, **layout):
        model = copy.deepcopy(start)
        optimizer = adamw(model)
        with baton.Engine(model, optimizer, "cross_entropy", microbatches=2, **layout) as engine:
            if loads:
                engine.load("saved")
            for number in steps:
                if number == 2 and not loads:
                    optimizer.param_groups[0]["lr"] = 0.003
                    engine.save("saved")
                    engine.save("saved")
                step = engine.step(batches[number])
        return step, model.state_dict()

    (expected, weights), (step, loaded) = losses_of(range(5), False), losses_of(range(2, 5), True, stages=2)
    assert (step.number, step.loss) == (5, pytest.approx(expected.loss, rel=1e-5))
    torch.testing.assert_close(loaded, weights, rtol=1e-5, atol=1e-7)
    with (
        pytest.raises(baton.Error, match="AdamW, and not of SGD"),
        baton.Engine(start, optim.SGD(start.parameters())) as engine,
    ):
        engine.load("saved")


def test_after_a_bad_batch_and_an_exception_the_last_step_is_there():
    batches = vectors(3)

    def loop(engine_for, model):
        losses = []
        with pytest.raises(KeyError), engine_for(model, adamw(model), "cross_entropy", stages=2) as engine:
            for x, target in batches:
                losses.append(engine.step((x, target)).loss)
                if engine_for is baton.Engine:
                    with pytest.raises(baton.Error, match="classes"):
                        engine.step((x, target + 10))
                    with pytest.raises(RuntimeError, match="finite"):
                        engine.step((x * float("inf"), target))
            raise KeyError
        return losses

    assert_same_loop(normalised(), loop)


def test_forward_comes_first_and_needs_no_labels():
    model, (batch, *_) = normalised(), vectors(1)
    with baton.Engine(model, adamw(model), "cross_entropy", **GRID) as engine:
        for given in (batch[0], batch):
            torch.testing.assert_close(engine.forward(given), copy.deepcopy(model).eval()(batch[0]))
            engine.step(batch)


def test_a_model_on_the_meta_device_cannot_be_read():
    model, batches = Mlp(), vectors(2)
    save_file(model.state_dict(), "weights.safetensors")
    meta, eager = copy.deepcopy(model).to("meta"), EagerEngine(model, optim.NAdam(model.parameters()))
    with baton.Engine(
        meta, optim.NAdam(meta.parameters()), "cross_entropy", init_from="weights.safetensors"
    ) as engine:
        for batch in batches:
            assert engine.step(batch).loss == pytest.approx(eager.step(batch).loss, rel=1e-4)
        with pytest.raises(baton.Error, match="meta device"):
            meta.layers[0].weight.sum()


def test_keywords_that_do_not_apply_are_answered():
    model = Mlp()
    with pytest.raises(baton.Error, match="microbatches="):
        baton.Engine(model, adamw(model), gradient_accumulation_steps=4)
    with pytest.raises(baton.Error, match="epochs= does not apply"):
        baton.Engine(model, adamw(model), epochs=4)


def test_predictions_need_no_loss_and_plan_no_backward():
    model, (x, target) = Mlp(), vectors(1, 20)[0]
    save_file({"x": x}, "x.safetensors")
    torch.export.save(
        torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},)), "model.pt2"
    )
    flags = {"data": "x.safetensors", "batch_size": 8, "stages": 2}
    assert (
        "loss"
        not in command.baton("eval", "model.pt2", predictions="y.safetensors", **flags).succeeded().output
    )
    torch.testing.assert_close(*load_file("y.safetensors").values(), model(x))
    command.baton("compile", "model.pt2", forward_only=True, **flags).succeeded()
    assert "accumulate" not in command.baton("inspect", "model.baton", chunk=1).succeeded().output
    command.baton("run", "model.baton", data="x.safetensors").refused("no backward")

    loader = list(zip(x.split(8), target.split(8), strict=True))
    baton.evaluate(model, loader, "cross_entropy", predictions="z.safetensors", stages=2)
    torch.testing.assert_close(*load_file("z.safetensors").values(), model(x))


SCRIPT = """
import json, os, torch, baton
from tests.parity.models import Mlp
from tests.python.live import vectors
torch.manual_seed(0)
model, batches, losses = Mlp(), [*vectors(2), *vectors(2, 12)], []
optimizer = torch.optim.Adafactor(model.parameters())
with baton.Engine(model, optimizer, "cross_entropy", replicas=2, shard="full") as engine:
    for number, batch in enumerate(batches):
        losses.append(engine.step(batch).loss)
        if os.environ["RANK"] == str(number):
            print(model.layers[0].weight.sum())
    engine.save("saved")
torch.save((losses, model.state_dict()), f"rank{os.environ['RANK']}.pt")
"""


def test_under_torchrun_one_copy_may_look_alone(tmp_path, monkeypatch, pytestconfig):
    torch.manual_seed(0)
    model, batches = Mlp(), [*vectors(2), *vectors(2, 12)]
    before, eager = copy.deepcopy(model.state_dict()), EagerEngine(model, optim.Adafactor(model.parameters()))
    expected = Outcome([eager.step(batch).loss for batch in batches], model.state_dict())
    monkeypatch.setenv("PYTHONPATH", f"{pytestconfig.rootpath}:{pytestconfig.rootpath / 'python'}")
    (tmp_path / "script.py").write_text(SCRIPT)
    command.finish(torchrun(2, sys.executable, "script.py")).succeeded()
    for rank in range(2):
        assert_same_training(before, expected, Outcome(*torch.load(f"rank{rank}.pt")))
    assert json.loads((tmp_path / "saved/manifest.json").read_text())["step"] == 4
    assert not list(tmp_path.glob(".*"))


def test_two_engines_and_an_evaluation_share_a_model():
    batches = vectors(2)

    def loop(engine_for, model):
        parts, losses = (model.layers[:3], model.layers[3:]), []
        with (
            engine_for(model, adamw(parts[0]), "cross_entropy") as first,
            engine_for(model, adamw(parts[1]), "cross_entropy") as second,
        ):
            for batch in batches:
                losses += [first.step(batch).loss, second.step(batch).loss]
            if engine_for is EagerEngine:
                return [*losses, loss_of(model, batch).item()]
            return [*losses, baton.evaluate(model, [batch], "cross_entropy")["loss"]]

    assert_same_loop(Mlp(), loop)


def test_ctrl_c_comes_between_two_steps(monkeypatch):
    model, ask = Mlp(), baton.serving.Session.ask
    optimizer, batch = adamw(model), vectors(1)[0]
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), baton.Engine(model, optimizer, "cross_entropy") as engine:
        engine.step(batch)
        with monkeypatch.context() as patch:
            patch.setattr(
                "baton.serving.Session.ask", lambda *given: signal.raise_signal(signal.SIGINT) or ask(*given)
            )
            engine.step(batch)
    signal.signal(signal.SIGINT, handler)
    assert {state["step"].item() for state in optimizer.state.values()} == {2}


def test_after_a_rank_is_lost_the_model_is_not_read_as_if_it_were_current():
    model, batch = Mlp(), vectors(1)[0]
    engine = baton.Engine(model, adamw(model), "cross_entropy", stages=2)
    engine.step(batch)
    psutil.Process(engine._session.process.pid).children()[-1].kill()
    with pytest.raises(RuntimeError, match="rank"):
        engine.step(batch)
    for use in (model.layers[0].bias.sum, engine.close):
        with pytest.raises(baton.Error, match="the ranks have ended"):
            use()


def test_a_setting_that_the_loss_reads_may_change():
    model, settings, batch = Mlp(), {"weight": 1.0, "unread": 0}, vectors(1)[0]

    def loss(output, target):
        return settings["weight"] * F.cross_entropy(output, target)

    with baton.Engine(model, optim.SGD(model.parameters(), lr=0.0), loss) as engine:
        first = engine.step(batch).loss
        settings["weight"] = 3.0
        assert engine.step(batch).loss == pytest.approx(3 * first)


def test_a_checkpoint_of_a_run_loads(tmp_path):
    start, batches = Mlp(), vectors(3)
    model = copy.deepcopy(start)
    run = baton.train(
        model, batches, "cross_entropy", optimizer="adamw", lr=0.01, eps=1e-3, save_every=1, keep=3
    )
    with baton.Engine(start, adamw(start), "cross_entropy") as engine:
        engine.load("run/checkpoints/step-00000002")
        assert engine.step(batches[2]).loss == pytest.approx(run.losses[2])
        (tmp_path / "run/optimizer.json").write_text("{")
        with pytest.raises(baton.Error, match=r"optimizer\.json"):
            engine.load("run")
    torch.testing.assert_close(start.state_dict(), model.state_dict())
