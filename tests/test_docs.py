import re
import runpy
from pathlib import Path

import pytest

from benchmarks import reproduction
from clsweep.orchestrator.sweep import expand
from tests.helpers import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_generated_pages_are_up_to_date():
    assert (ROOT / "docs/settings.md").read_text() == runpy.run_path(ROOT / "docs/settings.py")[
        "page"
    ]()
    assert (ROOT / "docs/reproduction.md").read_text() == reproduction.page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_sweep_files_load(page):
    text = page.read_text()
    assert [
        link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()
    ] == []
    for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        if "apiVersion" not in block:
            Path("sweep.yaml").write_text(block)
            assert expand.load("sweep.yaml", with_data=False).configs
