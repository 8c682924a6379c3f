"""Consistency of the check registry and the metrics with the docs."""

import re
from pathlib import Path

import pytest

from auditor.checks.registry import CHECKS
from auditor.outputs.metrics import METRIC_HELP

ROOT = Path(__file__).parents[2]


def test_every_check_module_is_registered():
    modules = {file.stem for file in (ROOT / "auditor").rglob("*.py") if "\nCHECK = " in file.read_text()}
    assert modules == {check.replace("-", "_") for check in CHECKS}


@pytest.mark.parametrize("check", CHECKS)
def test_every_check_has_a_page_that_names_its_settings(check):
    page = (ROOT / f"docs/checks/{check}.md").read_text()
    assert all(f"`{name}`" in page for name in CHECKS[check].config_class.model_fields if name != "enabled")
    assert f"docs/checks/{check}.md" in (ROOT / "README.md").read_text()


def test_every_metric_is_documented():
    page = (ROOT / "docs/metrics.md").read_text()
    assert [name for name in METRIC_HELP if f"`{name}`" not in page] == []


def test_relative_links_in_the_docs_resolve():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
