"""Strings and configurations that cannot be passed on give a baton.Error, and odd paths work."""

import pytest
import torch
from torch import nn

import baton


def train(model=None, name="input", **keywords):
    data = {name: torch.ones(8, 3), "target": torch.zeros(8, dtype=torch.long)}
    return baton.train(model or nn.Linear(3, 2), data, "cross_entropy", quiet=True, **keywords)


@pytest.mark.parametrize("letter", ["\ud800", "\0"])
def test_keywords_paths_and_names(letter):
    model = nn.Sequential()
    model.add_module("a" + letter, nn.Linear(3, 2))
    for keywords in ({"out": letter}, {"freeze": letter}, {letter: 1}, {"name": letter}, {"model": model}):
        with pytest.raises(baton.Error, match=r"\\ud800|\\x00"):
            train(**keywords)
    with pytest.raises(baton.Error, match=r"\\ud800|\\x00"):
        baton.train(nn.Linear(3, 2), letter + ".csv", "cross_entropy")


def test_a_folder_whose_name_is_no_utf8(tmp_path):
    model = nn.Linear(3, 2)
    before = model.weight.detach().clone()
    assert train(model, out=bytes(tmp_path) + b"/\xff").weights.parent == tmp_path / "\udcff"
    assert not model.weight.equal(before)


@pytest.mark.parametrize(
    ("text", "words"),
    [("k." * 100_000 + "k = 1", "32 parts"), ("k = " + "[" * 100_000, "nested"), ("k" * 300_000, "256 KiB")],
    ids=["dotted", "deep", "large"],
)
def test_a_configuration_past_the_limits(tmp_path, text, words):
    (tmp_path / "flags.toml").write_text(text)
    with pytest.raises(baton.Error, match=words):
        train(config=tmp_path / "flags.toml")
