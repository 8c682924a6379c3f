"""The one source of the alert rules, the dashboards and docs/reasons.md. `make deploy-files` writes them out."""

import json
from pathlib import Path

import yaml

from deploy.generate import alerts, dashboards, reasons

ROOT = Path(__file__).parents[2]
CHART_FILES_DIRECTORY = ROOT / "helm/cassandra-auditor/files"  # Helm cannot read outside the chart


class BlockScalarDumper(yaml.SafeDumper):
    def represent_str(self, text):
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


BlockScalarDumper.add_representer(str, BlockScalarDumper.represent_str)


def render_files():
    """Each generated file's path and text."""
    rules = "# Generated from deploy/generate/alerts.py by `make deploy-files`.\n"
    rules += yaml.dump(alerts.RULES, Dumper=BlockScalarDumper, sort_keys=False, width=200)
    texts = {"prometheus/rules.yml": rules}
    for dashboard in dashboards.OVERVIEW_DASHBOARD, dashboards.TABLE_DASHBOARD:
        texts[f"grafana/{dashboard['uid']}.json"] = json.dumps(dashboard, indent=2) + "\n"
    copies = {
        directory / name: text
        for directory in (ROOT / "deploy", CHART_FILES_DIRECTORY)
        for name, text in texts.items()
    }
    return copies | {ROOT / "docs/reasons.md": reasons.render_page()}
