"""Adds request activity, a mitigation and a merged remediation to a table's findings."""

from collections.abc import Sequence
from dataclasses import replace

from auditor.checks.base import CheckConfigs
from auditor.checks.combined_advice import merge_remediations
from auditor.checks.context import CheckContext
from auditor.checks.traffic.activity import with_activity
from auditor.remediation.mitigation import build_mitigation
from auditor.report.models import Finding


def annotate_findings(
    evidence: CheckContext, configs: CheckConfigs, findings: Sequence[Finding]
) -> list[Finding]:
    return [
        replace(with_activity(evidence, finding), mitigation=build_mitigation(evidence, finding))
        for finding in merge_remediations(evidence, configs, findings)
    ]
