"""`baton.Trainer` logs, saves and predicts what `transformers.Trainer` does."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers as hf

import baton
from tests.lengths.ragged import padded, sentences
from tests.parity.comparison import assert_same_training
from tests.parity.eager import Outcome
from tests.parity.models import VECTORS, Mlp
from tests.pretrained.hub import llama

pytestmark = pytest.mark.usefixtures("leaves_nothing")

ROWS = [dict(zip(("x", "labels"), row, strict=True)) for row in zip(*VECTORS(22).values(), strict=True)]


def arguments(out, **changes):
    usual = {
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "learning_rate": 3e-3,
        "adam_epsilon": 1e-3,
    }
    quiet = {"logging_steps": 1, "use_cpu": True, "disable_tqdm": True, "report_to": []}
    return hf.TrainingArguments(out, **usual | quiet | changes)


def logged(trainer, key):
    return [record[key] for record in trainer.state.log_history if key in record]


def assert_same(start, theirs, ours, *keys):
    outcomes = (Outcome(logged(each, "loss"), each.model.state_dict()) for each in (theirs, ours))
    assert_same_training(start.state_dict(), *outcomes)
    for key in keys:
        assert logged(theirs, key)
        assert logged(ours, key) == pytest.approx(logged(theirs, key), rel=1e-3)


def test_a_language_model_accumulates_and_evaluates():
    start, rows, trainers = hf.LlamaForCausalLM(llama()), sentences(30), []
    for kind, more in ((hf.Trainer, {}), (baton.Trainer, {"parallel": {"stages": 2}})):
        trainer = kind(
            copy.deepcopy(start),
            arguments(
                kind.__module__, num_train_epochs=1, eval_strategy="steps", eval_steps=2, weight_decay=0.1
            ),
            data_collator=lambda some: padded(some, fills={"input_ids": 3}),
            train_dataset=rows[:22],
            eval_dataset=rows[22:],
            compute_metrics=lambda found: {
                "top": float(found.predictions.max(-1)[found.label_ids >= 0].sum())
            },
            **more,
        )
        trainer.train()
        trainers.append(trainer)
    assert_same(start, *trainers, "eval_loss", "eval_top", "grad_norm")


def weighted(kind):
    class Weighted(kind):
        def training_step(self, *given):
            self.factor = 1.0 if self.state.global_step < 5 else 0.5
            return super().training_step(*given)

        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            logits = model(inputs["x"])
            loss = F.cross_entropy(logits, inputs["labels"], torch.linspace(1, 3, 10))
            loss = loss * self.factor
            return (loss, {"logits": logits}) if return_outputs else loss

    return Weighted


def test_a_subclass_has_its_own_loss_resumes_and_predicts():
    start = Mlp()
    changes = {
        "num_train_epochs": 2,
        "save_steps": 2,
        "remove_unused_columns": False,
        "label_names": ["labels"],
    }
    theirs = weighted(hf.Trainer)(copy.deepcopy(start), arguments("theirs", **changes), train_dataset=ROWS)
    theirs.train()
    for parallel, checkpoint in (
        ({"stages": 2}, None),
        ({"replicas": 2, "shard": "full"}, "ours/checkpoint-4"),
    ):
        ours = weighted(baton.Trainer)(
            copy.deepcopy(start), arguments("ours", **changes), train_dataset=ROWS, parallel=parallel
        )
        ours.train(checkpoint)
        assert_same(start, theirs, ours, "grad_norm", "learning_rate")
    assert ours.predict(ROWS).predictions == pytest.approx(theirs.predict(ROWS).predictions, abs=1e-4)


@pytest.mark.parametrize(
    "changes",
    [{"neftune_noise_alpha": 5.0}, {"ddp_find_unused_parameters": True}, {"use_liger_kernel": True}],
)
def test_an_argument_that_would_be_ignored_is_refused(changes):
    with pytest.raises(baton.Error, match=next(iter(changes))):
        baton.Trainer(Mlp(), arguments("ours", **changes))


def test_a_training_step_that_goes_round_the_ranks_is_refused():
    own = type("Own", (baton.Trainer,), {"training_step": lambda *_: torch.zeros(())})
    with pytest.raises(baton.Error, match="training_step of Own"):
        own(Mlp(), arguments("ours"), train_dataset=ROWS).train()
