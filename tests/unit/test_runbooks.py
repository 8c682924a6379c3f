"""The manual as the daemon serves it."""

import base64
import hashlib
import re
import sys
import zipfile
from pathlib import Path
from urllib.parse import urljoin

import pytest

from auditor.outputs import runbooks
from auditor.outputs.runbooks import render_runbook
from tests.lab.tools import run_command

ROOT = Path(__file__).parents[2]
PATHS = [f"/{file.relative_to(ROOT)}" for file in sorted((ROOT / "docs").rglob("*.md"))]


def test_a_page_has_its_title_tables_and_anchors():
    page = render_runbook("/docs/alerts.md")
    assert "<title>Alerts · cassandra-auditor</title>" in page
    assert "<table>" in page
    assert '<h3 id="cassandraauditordown">' in page


def test_every_link_targets_a_served_page_also_under_a_prefix():
    links = [
        (path, urljoin(f"/prefix{path}", href))
        for path in PATHS
        for href in re.findall(r'<a href="(?!https?:)(.*?)"', render_runbook(path))
    ]
    targets = {link.partition("#")[0] for _, link in links}
    assert {"/prefix/", "/prefix/docs/alerts.md"} <= targets <= {f"/prefix{path}" for path in ("/", *PATHS)}


def test_a_link_to_a_file_outside_the_manual_keeps_its_text():
    assert "<p>deploy/prometheus/rules.yml has an alert" in render_runbook("/docs/alerts.md")


@pytest.mark.parametrize(
    "path",
    [
        "",
        "/docs/",
        "docs/alerts.md",
        "/docs/none.md",
        "/docs/../README.md",
        "/docs/images/report.png",
        "/docs/\0",
    ],
)
def test_nothing_else_is_served(path):
    assert render_runbook(path) is None


def test_the_content_security_policy_allows_the_style_and_no_page_needs_more():
    for page in map(render_runbook, PATHS):
        (style,) = re.findall(r"<style>(.*?)</style>", page, re.DOTALL)
        digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
        assert f"style-src 'sha256-{digest}'" in runbooks.CONTENT_SECURITY_POLICY
        assert not re.search(r"<(script|img|iframe)", page)


@pytest.mark.slow
def test_a_wheel_built_from_the_source_archive_holds_every_page(tmp_path):
    run_command([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT])
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {path: wheel.read(f"auditor/outputs{path}") for path in PATHS}
    assert shipped == {path: (ROOT / path[1:]).read_bytes() for path in PATHS}
