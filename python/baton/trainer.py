"""`baton.Trainer`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from baton.binding import Binding
from baton.engine import Engine
from baton.error import Error
from baton.keywords import EngineFlags
from baton.nests import is_array
from baton.trainer_arguments import flags_for, on_the_cpu

# The labels of all batches of an update. It enters as an array, whose sum it is.
ITEMS = "baton_items_in_batch"


class LossEngine(Engine):
    """Exports a Trainer's `compute_loss` in place of the model's own call."""

    def __init__(self, trainer: "Trainer", optimizer: torch.optim.Optimizer | None) -> None:
        super().__init__(trainer.model, optimizer, **trainer.flags)
        self.trainer = trainer
        self._live.functions = [trainer.compute_loss, trainer.compute_loss_func]

    def _bind(self, batch: Any) -> Binding:
        return self.binding_for(batch, partial(self.loss_of, with_outputs=False))

    def _bind_inputs(self, batch: Any) -> Binding:
        has_loss = self.trainer.has_loss(batch)
        return self.binding_for(
            batch, partial(self.loss_of, with_outputs=True) if has_loss else self.trainer.model
        )

    def binding_for(self, batch: Mapping[str, Any], call: Any) -> Binding:
        return Binding(
            (), tuple((name, name) for name, value in batch.items() if value is not None), None, call
        )

    def loss_of(self, *, with_outputs: bool, **inputs: Tensor) -> Any:
        items = inputs.pop(ITEMS).sum() if ITEMS in inputs else None
        result = self.trainer.compute_loss(
            self.trainer.model, inputs, return_outputs=with_outputs, num_items_in_batch=items
        )
        return result if with_outputs else {"loss": result}


def with_items(inputs: Mapping[str, Any], items: Tensor | int | None) -> dict[str, Any]:
    if items is None:
        return dict(inputs)
    shares = torch.zeros(len(next(value for value in inputs.values() if is_array(value))), dtype=torch.long)
    shares[0] = items
    return {**inputs, ITEMS: shares}


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, whose steps and predictions run on the layout in `parallel`."""

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        *others: Any,
        parallel: EngineFlags | None = None,
        **keywords: Any,
    ) -> None:
        args = args or transformers.TrainingArguments()
        self.flags = flags_for(args, parallel or {})
        # The ranks take the devices, so the script itself stays on the CPU.
        args = on_the_cpu(args)
        self.engine: LossEngine | None = None
        self.gradient_norm: float | None = None
        super().__init__(model, args, *others, **keywords)

    def has_loss(self, inputs: Mapping[str, Any]) -> bool:
        if self.label_names:
            return all(inputs.get(name) is not None for name in self.label_names)
        return bool(self.can_return_loss)

    @contextmanager
    def running(self, optimizer: torch.optim.Optimizer | None) -> Iterator[None]:
        with LossEngine(self, optimizer) as self.engine:
            try:
                yield
            finally:
                self.engine = None

    def _inner_training_loop(self, *arguments: Any, **keywords: Any) -> Any:
        self.create_optimizer()
        optimizer = getattr(self.optimizer, "optimizer", self.optimizer)
        with self.running(optimizer):
            return super()._inner_training_loop(*arguments, **keywords)

    def _prepare_for_training(self, *arguments: Any, **keywords: Any) -> Any:
        prepared = super()._prepare_for_training(*arguments, **keywords)

        def step(_closure: None = None) -> None:
            """The ranks have taken it. `self.optimizer` is accelerate's wrapper."""
            if self.gradient_norm is None:
                raise Error(
                    f"the training_step of {type(self).__name__} does not call baton.Trainer's",
                    "put the loss in compute_loss, or call super().training_step",
                )
            self.optimizer._opt_called, self.gradient_norm = True, None

        vars(step)["_wrapped_by_lr_sched"] = True
        self.optimizer.step = step
        return prepared

    def training_step(
        self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Tensor | int | None = None
    ) -> Tensor:
        assert self.engine
        model.train()
        is_mean = (
            not self.model_accepts_loss_kwargs or num_items_in_batch is None
        ) and self.compute_loss_func is None
        scale = 1 / self.current_gradient_accumulation_steps if is_mean else 1.0
        batch = with_items(inputs, num_items_in_batch)
        if not self.accelerator.sync_gradients:
            self.engine.accumulate(batch, scale=scale)
            return torch.zeros(())
        step = self.engine.step(batch, scale=scale)
        self.gradient_norm = step.metrics["gradient_norm"]
        return torch.tensor(step.loss)

    def _clip_grad_norm(self, model: nn.Module) -> float | None:
        return self.gradient_norm

    def _get_grad_norm(self, model: nn.Module, grad_norm: float | None = None) -> float | None:
        return self.gradient_norm

    def evaluation_loop(self, *arguments: Any, **keywords: Any) -> Any:
        with nullcontext() if self.engine else self.running(None):
            return super().evaluation_loop(*arguments, **keywords)

    def prediction_step(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
    ) -> Any:
        """The inherited one sorts the outputs. It gets them from the ranks."""
        engine = self.engine
        assert engine

        def compute_loss(_model: Any, given: Any, return_outputs: bool, num_items_in_batch: Any) -> Any:
            del self.compute_loss
            return engine.forward(with_items(given, num_items_in_batch))

        self.compute_loss = compute_loss
        try:
            return super().prediction_step(
                lambda **given: engine.forward(given), inputs, prediction_loss_only, ignore_keys
            )
        finally:
            self.__dict__.pop("compute_loss", None)
