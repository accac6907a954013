"""Decides whether a run equals the reference within rounding."""

import math

import torch

# How much more coarsely than a float32 sum each precision rounds.
COARSENESS = {"fp32": 1, "fp16": 15, "bf16": 60}


def assert_same_training(before, expected, actual, onnx=False, precision="fp32"):
    """Compares each step's loss and each tensor's change, which the weights themselves would hide."""
    coarseness = COARSENESS[precision]
    same_losses = len(actual.losses) == len(expected.losses) and all(
        math.isclose(got, want, rel_tol=2e-4 * coarseness, abs_tol=1e-6)
        for got, want in zip(actual.losses, expected.losses, strict=True)
    )
    assert same_losses, f"losses {actual.losses}, expected {expected.losses}"
    want, got = expected.weights, actual.weights
    changes = {n: (t - before[n]).double().norm().item() for n, t in want.items() if t.is_floating_point()}
    noise = 1e-5 * max(changes.values())
    assert noise > 0, "the reference changed no weight"
    for name, tensor in want.items():
        change = changes.get(name, 0.0)
        if name not in got:
            # An ONNX file holds a tied weight once, and neither counters nor unused weights.
            has_twin = any(other in want and torch.equal(want[other], tensor) for other in got)
            assert onnx and (has_twin or change == 0), f"{name} is missing from weights.safetensors"
            continue
        assert got[name].shape == tensor.shape, f"{name} is {got[name].shape}, expected {tensor.shape}"
        error = (got[name].double() - tensor.double()).norm().item()
        allowed = coarseness * (2e-3 * change + noise) + 2e-7 * tensor.double().norm().item()
        assert error <= allowed, f"{name} is off by {error:.3g} on a change of {change:.3g}"
    assert onnx or got.keys() == want.keys(), f"{sorted(got.keys() - want.keys())} are not in the state_dict"
