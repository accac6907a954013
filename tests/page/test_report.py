"""The page of `baton report`, and what runs record for it."""

import html
import json
import re
import shutil

import pytest

from tests.page.browser import browser_tab, needs_browser
from tests.parity.command import baton
from tests.parity.models import Mlp
from tests.parity.trial import Trial

MARKUP = '<img src=x onerror="injected=1">'
ABSENT = "\N{EN DASH}"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A long run on one rank, and a resumed one on two that validates. Markup is in a name and in a flag."""
    folder = tmp_path_factory.mktemp("runs")
    trial = Trial(folder, Mlp())
    data = shutil.copy(trial.data_file, folder / f"{MARKUP}.safetensors")
    trial.train(folder / MARKUP, steps=600, stages=1).succeeded()
    flags = {"stages": 2, "schedule": "zb-v", "lr": 0.02, "val_data": data, "save_every": 3, "log_every": 2}
    trial.train(folder / "resumed", steps=6, **flags).succeeded()
    shutil.rmtree(folder / "resumed/checkpoints/step-00000006")
    trial.train(folder / "resumed", steps=9, resume=True, **flags).succeeded()
    return folder / MARKUP, folder / "resumed"


def report(tmp_path, *folders):
    baton("report", *folders, output=tmp_path / "report.html").succeeded()
    return (tmp_path / "report.html").read_text()


def cells_of(page):
    rows = re.findall("<tr><th>(.+?)</th>(.*)</tr>", page)
    return {name: list(map(html.unescape, re.findall("<td>(.*?)</td>", cells))) for name, cells in rows}


def records(file):
    return list(map(json.loads, file.read_text().splitlines()))


def write_released_run(folder, losses):
    folder.mkdir()
    lines = [{"step": step, "epoch": 1, "loss": loss} for step, loss in enumerate(losses, 1)]
    lines.append({"peak_tensor_bytes": [1024, 2048]})
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def test_the_tables_say_why_the_runs_differ(runs, tmp_path):
    cells = cells_of(report(tmp_path, *runs))
    assert cells["--lr"] == ["0.05", "0.02"]
    assert cells["--schedule"] == ["not given", "zb-v"]
    assert "--optimizer" not in cells
    assert [cells["stages"], cells["chunks on a stage"]] == [["1", "2"], ["1", "2"]]
    assert cells["schedule"][1] == "zb-v"
    for figure in ("wall time", "samples a second", "peak memory of a rank", "last gradient norm"):
        assert all(float(cell.split()[0]) > 0 for cell in cells[figure])


def test_a_resumed_run_has_each_step_once_and_its_clock_goes_on(runs):
    lines = records(runs[1] / "statistics.jsonl")
    assert [line["step"] for line in lines if "rows" in line] == list(range(1, 10))
    assert [line["step"] for line in lines if "gradient_norm" in line] == [1, 3, 5, 7, 9]
    seconds = [line["seconds"] for line in lines]
    assert seconds == sorted(seconds)


def test_what_an_earlier_release_did_not_record_is_absent(runs, tmp_path):
    cells = cells_of(report(tmp_path, write_released_run(tmp_path / "old", [2, 1]), runs[0]))
    assert {cells[name][0] for name in ("wall time", "samples a second", "stages")} == {ABSENT}
    assert cells["peak memory of a rank"][0] == "2.00 KiB"
    assert "--lr" not in cells


@pytest.mark.parametrize(
    ("losses", "ticks"),
    [
        ([2.31, *[1] * 35, 0.137], "0 0.5 1 1.5 2 2.5 0 10 20 30 40"),
        ([-0.013, 0.029], "-0.02 -0.01 0 0.01 0.02 0.03 0 1 2"),
        ([0.3] * 3, "0.15 0.2 0.25 0.3 0.35 0.4 0.45 0 1 2 3"),
    ],
)
def test_the_ticks_are_round(tmp_path, losses, ticks):
    page = report(tmp_path, write_released_run(tmp_path / "run", losses))
    assert re.findall('class="tick[^>]*>(.*?)<', page) == ticks.split()


def test_the_curves_of_all_runs_are_drawn_and_their_names_stay_text(runs, tmp_path):
    page = report(tmp_path, *runs)
    charts = re.findall(r"<h2>([^<]*)</h2>\n<svg(.*?)</svg>", page, re.DOTALL)
    drawn = {title: chart.count('class="curve') for title, chart in charts}
    of_both = ["loss", "lr", "gradient norm", "samples a second", "loss by wall time"]
    assert drawn == dict.fromkeys(of_both, 2) | {"val_loss": 1, "val_accuracy": 1}
    assert "<img" not in page
    assert cells_of(page)["--val-data"][1].endswith(f"{MARKUP}.safetensors")


@needs_browser
def test_a_browser_shows_names_and_flags_as_text(runs, tmp_path):
    report(tmp_path, *runs)
    with browser_tab(tmp_path) as tab:
        tab.open(tmp_path / "report.html")
        assert f"{MARKUP}.safetensors" in tab.evaluate("document.body.innerText")
        assert tab.evaluate("document.querySelector('.key').innerText") == str(runs[0])
        assert tab.evaluate("document.images.length") == 0


def test_a_folder_without_a_run_is_refused(tmp_path):
    baton("report", tmp_path, output=tmp_path / "report.html").refused(tmp_path.name, "metrics.jsonl")
