"""The page of `baton inspect --html`, in a real browser."""

import pytest

from tests.page.browser import browser_tab, needs_browser
from tests.parity.command import baton
from tests.parity.models import IMAGES, EncoderDecoder, Mlp
from tests.parity.trial import Trial

pytestmark = needs_browser

MARKUP = '<img src=x onerror="injected=1">&amp;'


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with browser_tab(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def write_pages(trial, **layout):
    """Returns the page without a trace and the one with it."""
    artifact = trial.compile(**layout)
    planned, measured, trace = (
        trial.folder / name for name in ("planned.html", "measured.html", "trace.json")
    )
    baton("run", artifact, **trial.run_flags, out=trial.new_out(), trace=trace).succeeded()
    baton("inspect", artifact, html=planned).succeeded()
    baton("inspect", artifact, html=measured, trace=trace).succeeded()
    return planned, measured


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    trial = Trial(tmp_path_factory.mktemp("pages"), EncoderDecoder(), IMAGES)
    return write_pages(trial, split_at="decoder", microbatches=4, schedule="1f1b")


def readable_text(tab):
    tab.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    return tab.evaluate("document.body.innerText")


def drawn_shapes(tab):
    boxes = "[...document.querySelectorAll('svg rect')].map(shape => shape.getBoundingClientRect())"
    return tab.evaluate(f"{boxes}.filter(box => box.width > 0 && box.height > 0).length")


def test_the_page_loads_nothing_else_and_has_no_script(tab, pages):
    loaders = "script, [src], link:not([href^='data:'])"
    for page in pages:
        tab.open(page)
        assert tab.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)") == []
        assert tab.evaluate(f'[...document.querySelectorAll("{loaders}")].map(each => each.outerHTML)') == []


def test_the_page_shows_the_stages_what_crosses_and_the_ir_with_its_source(tab, pages):
    tab.open(pages[0])
    text = readable_text(tab)
    expected = ["encoder", "decoder", "f32[", "1f1b", "memory", "convolution", ".py:"]
    assert [word for word in expected if word not in text.lower()] == []


def test_the_schedule_is_drawn_and_a_trace_adds_the_measured_one(tab, pages):
    forwards_and_backwards = 2 * 2 * 4
    tab.open(pages[0])
    planned = drawn_shapes(tab)
    assert planned >= forwards_and_backwards
    tab.open(pages[1])
    assert drawn_shapes(tab) >= planned + forwards_and_backwards
    assert "measured" in readable_text(tab).lower()


@pytest.mark.parametrize("width", [800, 1600])
def test_the_page_fits_the_window(tab, pages, width):
    tab.open(pages[1], width)
    readable_text(tab)
    assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_markup_in_a_modules_name_stays_text(tab, tmp_path):
    import onnx

    trial = Trial(tmp_path, Mlp(), form="onnx-legacy")
    file = onnx.load(trial.model_file)
    for node in file.graph.node:
        node.name = node.name.replace("layers", MARKUP)
    onnx.save(file, trial.model_file)
    for page in write_pages(trial, stages=2, microbatches=2):
        tab.open(page)
        assert MARKUP in readable_text(tab)
        assert tab.evaluate("[document.images.length, typeof window.injected]") == [0, "undefined"]
