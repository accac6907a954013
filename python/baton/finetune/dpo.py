"""Gives a causal language model the loss of direct preference optimization (Rafailov et al., 2023)."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn

# As runtime/io/weights/given_weights.h has it.
REFERENCE = "__reference"
DEFAULT_BETA = 0.1


def turn_off_dropout(model: nn.Module) -> None:
    """It would add noise to the difference between two passes."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        for name, value in vars(module).items():
            if name.endswith("dropout") and isinstance(value, float):
                vars(module)[name] = 0.0


def add_reference(model: nn.Module) -> None:
    """Beside each weight goes a frozen one that starts from the same stored tensor."""
    twins = {
        id(weight): nn.Parameter(torch.empty_like(weight), requires_grad=False)
        for weight in model.parameters()
    }
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            module.register_parameter(name + REFERENCE, twins[id(weight)])


@contextmanager
def as_reference(model: nn.Module) -> Iterator[None]:
    with ExitStack() as undoing:
        for module in model.modules():
            if isinstance(module, BaseTunerLayer):
                undoing.enter_context(patch.object(module, "_disable_adapters", True))
            table = module._parameters
            for name in [name for name in table if name + REFERENCE in table]:
                undoing.callback(table.update, {name: table[name]})
                table[name] = table[name + REFERENCE]
        yield


def train_by_dpo(model: Any, beta: float) -> None:
    """A sample is then a pair, so no layout parts the two answers or their common prompt."""
    turn_off_dropout(model)
    if not isinstance(model, PeftModel):
        add_reference(model)
    plain = model.forward

    def forward(
        chosen_input_ids: Tensor,
        chosen_attention_mask: Tensor,
        chosen_answer_mask: Tensor,
        rejected_input_ids: Tensor,
        rejected_attention_mask: Tensor,
        rejected_answer_mask: Tensor,
    ) -> dict[str, Tensor]:
        tokens = torch.cat([chosen_input_ids, rejected_input_ids])
        mask = torch.cat([chosen_attention_mask, rejected_attention_mask])
        answers = torch.cat([chosen_answer_mask, rejected_answer_mask])

        def log_probabilities() -> Tensor:
            logits: Tensor = plain(input_ids=tokens, attention_mask=mask).logits
            return logits[:, :-1].float().log_softmax(-1).gather(2, tokens[:, 1:, None])[..., 0]

        with as_reference(model):
            reference = log_probabilities().detach()
        rewards = beta * ((log_probabilities() - reference) * answers[:, 1:]).sum(1).view(2, -1)
        margins = rewards[0] - rewards[1]
        return {
            "loss": -F.logsigmoid(margins).mean(),
            "accuracy": (margins > 0).float().mean(),
            "margin": margins.detach().mean(),
        }

    model.forward = forward
