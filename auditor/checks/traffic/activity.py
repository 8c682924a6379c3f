"""Determines whether the application's requests reach the subject of a finding."""

from dataclasses import replace

from auditor.checks.context import CheckContext
from auditor.checks.traffic.hot_partition import get_sampled_operation
from auditor.checks.traffic.state import TrafficSamples
from auditor.report.models import Activity, Finding


def with_activity(context: CheckContext, finding: Finding) -> Finding:
    samples, rates = context.table_state.get_or_create(TrafficSamples), context.table_metrics.rates.values()
    reads, writes = (round(sum(rate[n] for rate in rates), 1) if rates else None for n in (0, 1))
    activity = Activity("unknown", reads, writes)
    is_hit, statement = _find_matching_request(samples, finding)
    # A critical tombstone-buildup finding is raised only for the application's own requests.
    if is_hit or (finding.check, finding.severity) == ("tombstone-buildup", "critical"):
        activity = activity._replace(state="hit")
    elif samples.is_idle:
        activity = activity._replace(state="idle")
    elif samples.sampled_at and (samples.workload.is_polled or samples.statements_by_token):
        activity = activity._replace(state="not-seen")
    return replace(finding, activity=activity, statement=finding.statement or statement)


def _find_matching_request(samples: TrafficSamples, finding: Finding) -> tuple[bool, str | None]:
    # Statements with a token restriction may be the auditor's own.
    running = [entry for entry in samples.workload.statements if not entry.statement.has_token_restriction]
    if finding.check == "costly-query":
        return any(entry.statement.text == finding.statement for entry in running), None
    if finding.token is not None:
        hot = {
            key.token
            for operation_samples in samples.by_operation.values()
            for key in operation_samples.find_hot_keys()
        }
        entry = samples.statements_by_token.get(finding.token, {})
        operation = get_sampled_operation(finding)
        statement = entry.get(operation) if operation else entry.get("read") or entry.get("write")
        return finding.token in samples.statements_by_token or finding.token in hot, statement
    if finding.index:
        used = next((s for s in running if finding.index in s.statement.indexes), None)
        return used is not None, used.statement.text if used else None
    return bool(running or samples.by_operation or samples.statements_by_token), None
