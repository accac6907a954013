"""What the README and the tutorial say works, the references are current, and all links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools.reference.generate import pages

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/loops.md"])
def test_the_python_and_shell_blocks_run_in_order(tmp_path, page):
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    for kind, code in blocks:
        command = [sys.executable, "-c", code] if kind == "python" else ["bash", "-ec", code]
        reply = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert reply.returncode == 0, f"{code}\n{reply.stderr}"


def test_the_generated_references_are_current():
    for path, text in pages().items():
        assert path.read_text() == text, "run `tools/dev docs`"


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page} links to {target}"
