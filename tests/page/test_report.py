"""The page of `baton report`, in a real browser."""

import pytest

from tests.page.browser import PROGRAM, browser_tab
from tests.parity.command import baton
from tests.parity.models import Mlp
from tests.parity.trial import Trial

MARKUP = '<img src=x onerror="injected=1">'


@pytest.mark.skipif(PROGRAM is None, reason="neither Chromium nor Chrome is on PATH")
def test_the_curves_of_all_runs_are_drawn_and_their_names_stay_text(tmp_path):
    trial, page = Trial(tmp_path, Mlp()), tmp_path / "report.html"
    trial.train(tmp_path / MARKUP, steps=600).succeeded()
    trial.train(tmp_path / "validated", steps=9, val_split=0.25).succeeded()
    baton("report", tmp_path / MARKUP, tmp_path / "validated", output=page).succeeded()
    with browser_tab(tmp_path / "profile") as tab:
        tab.open(page)
        assert MARKUP in tab.evaluate("document.body.innerText")
        assert tab.evaluate("document.images.length") == 0
        curves = "[...document.querySelectorAll('svg')].map(chart => chart.querySelectorAll('.curve').length)"
        titles = "[...document.querySelectorAll('h2')].map(title => title.innerText)"
        drawn = dict(zip(tab.evaluate(titles), tab.evaluate(curves), strict=True))
    assert drawn == {"loss": 2, "val_loss": 1, "val_accuracy": 1, "lr": 2}


def test_a_folder_without_a_run_is_refused(tmp_path):
    baton("report", tmp_path, output=tmp_path / "report.html").refused(tmp_path.name, "metrics.jsonl")
