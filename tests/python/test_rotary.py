"""Rotary embeddings whose frequencies follow the length of the batch."""

import copy

import pytest
import torch

from tests.python.live import assert_trains_on, eagerly
from tests.python.objectives import PIPELINE
from tests.zoo import causal_models
from tests.zoo.causal_models import batch_of

pytestmark = pytest.mark.usefixtures("leaves_nothing")
LIMIT = 24
# Up, down but still long, at the limit, below it, and up again.
LENGTHS = (16, 60, 40, LIMIT, 9, LIMIT, 25)
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
KINDS = {
    "phi3": {
        "original_max_position_embeddings": LIMIT,
        "rope_parameters": LONGROPE | {"original_max_position_embeddings": LIMIT},
    },
    "llama": {"max_position_embeddings": LIMIT, "rope_parameters": {"rope_type": "dynamic", "factor": 4.0}},
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("has_positions", [False, True])
def test_the_whole_batch_decides(kind, has_positions):
    model = causal_models.build(
        kind, **copy.deepcopy(KINDS[kind]), num_hidden_layers=2, initializer_range=0.1
    )
    data = [batch_of((length, 5, 8, 6)) for length in LENGTHS]
    if has_positions:
        data = [batch | {"position_ids": (batch["attention_mask"].cumsum(1) - 1)} for batch in data]
    twin = copy.deepcopy(model)
    assert_trains_on(data, model, data, **PIPELINE)
    # The trained model goes on as one that PyTorch has trained.
    twin.load_state_dict(eagerly(twin, data).weights)
    with torch.no_grad():
        for batch in (data[4], data[2]):
            assert model(**batch).loss.item() == pytest.approx(twin(**batch).loss.item(), rel=1e-4)
