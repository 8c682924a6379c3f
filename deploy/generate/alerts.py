"""Prometheus rules. docs/alerts.md explains how they behave."""

from deploy.generate.alert_templates import (
    ADDRESS_RECORD_NAME,
    AUDITOR_LABELS,
    FINDING_DESCRIPTION,
    FINDING_LABELS,
    FINDING_URL,
    INCOMPLETE_DESCRIPTION,
    REPORT_URL,
    format_hold_record_name,
)

# The chart replaces these two with its own values; see templates/prometheusrule.yaml.
SELECTOR = 'job=~".*cassandra-auditor.*"'
RUNBOOKS = REPORT_URL + "docs"

DETAIL_LABELS = "id, kind, column, activity, basis, bound, summary, statement, first_aid, commands"

CHECK_SUMMARIES = {
    "large-partition": "A partition is too large.",
    "growing-partition": "A partition will soon be too large.",
    "hot-partition": "One partition takes too much of its table's traffic.",
    "tombstone-buildup": "Tombstones have built up in a table.",
    "view-drift": "A materialized view disagrees with its base table.",
    "twin-drift": "A denormalized table disagrees with its source table.",
    "index-high-cardinality": "An index asks many nodes for few rows.",
    "index-low-cardinality": "One value of an index covers too many rows.",
    "ttl-compaction": "A table's compaction does not suit its TTL.",
    "replication": "A keyspace's replication does not suit the cluster.",
    "costly-query": "The application keeps running a costly kind of statement.",
    "large-cell": "One value or collection is too large.",
    "compaction-debt": "Compaction leaves too many SSTables or too much dead data.",
    "schema-design": "A table's design will cause trouble as it fills.",
}


def select_metric(name):
    return f"cassandra_auditor_{name}{{{SELECTOR}}}"


def select_last_value(name):
    """Selects the metric's latest value within 10 minutes, which covers the gap of a restart."""
    return f"last_over_time({select_metric(name)}[10m])"


def aggregate_max_by_auditor(expression):
    return f"max by ({AUDITOR_LABELS}) ({expression})"


def join_cluster_name(series):
    """Adds the `cassandra_cluster` label to `series`, once the auditor exports `cluster_info`."""
    target = f"on ({AUDITOR_LABELS}, instance)"
    names = select_metric("cluster_info")
    return (
        f"{series} * {target} group_left (cassandra_cluster) {names}\n  or {series} unless {target} {names}"
    )


def build_hold_rule(name, labels):
    """Returns a recording rule that copies the metric `name`.

    While the auditor is down or has no successful cycle, the rule repeats its own last result for up to a
    day. A plain `last_over_time` would also restore findings that were resolved shortly before a restart.
    """
    return {
        "record": format_hold_record_name(name),
        "expr": f"max by ({FINDING_LABELS}, {labels}) (\n  {join_cluster_name(select_metric(name))})\n"
        f"or ignoring ({labels}) {format_hold_record_name(name)}{{{SELECTOR}}}\n"
        f"  unless on ({AUDITOR_LABELS}) {select_metric('last_success_timestamp_seconds')} > 0\n"
        f"  and on ({AUDITOR_LABELS}) last_over_time({select_metric('build_info')}[1d])\n",
    }


def build_address_rule():
    """Returns the rule that records the address for links: the target that is up, or else the last one that
    was.
    """
    up, aggregation = (
        f"up{{{SELECTOR}}}",
        f"max by ({AUDITOR_LABELS}, cassandra_cluster, instance, report_url)",
    )
    return {
        "record": ADDRESS_RECORD_NAME,
        "expr": f"{aggregation} ((\n  {join_cluster_name(up)}) == 1)\n"
        f"or on ({AUDITOR_LABELS}) {ADDRESS_RECORD_NAME}{{{SELECTOR}}} and on ({AUDITOR_LABELS}) last_over_time({up}[1d])\n"
        f"or on ({AUDITOR_LABELS}) {aggregation} ({up})\n",
    }


def build_finding_alert(check, summary):
    """Returns the alert for `check`, with the finding's severity. It has no `for`: findings are already
    confirmed.
    """
    return {
        "alert": "CassandraAuditor" + check.title().replace("-", ""),
        "expr": f'table:cassandra_auditor_findings:held{{{SELECTOR}, check="{check}", severity!="info"}}',
        "annotations": {
            "summary": summary,
            "description": FINDING_DESCRIPTION,
            "report_url": FINDING_URL,
            "runbook_url": f"{RUNBOOKS}/checks/{check}.md",
        },
    }


def build_health_alert(name, pending_duration, expression, summary, description):
    """Returns an alert on the auditor itself: always a warning, as its failure harms no application."""
    return {
        "alert": f"CassandraAuditor{name}",
        "expr": expression + "\n",
        "for": pending_duration,
        "labels": {"severity": "warning"},
        "annotations": {
            "summary": summary,
            "description": '{{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}'
            + description,
            "report_url": REPORT_URL,
            "runbook_url": f"{RUNBOOKS}/alerts.md#cassandraauditor{name.lower()}",
        },
    }


FINDING_RULES = [
    build_address_rule(),
    build_hold_rule("findings", "owner"),
    build_hold_rule("finding_info", "token, index, confirm"),
    build_hold_rule("finding_details", DETAIL_LABELS),
    build_hold_rule("finding_value", "measure"),
    build_hold_rule("finding_limit", "measure"),
    *(build_finding_alert(check, summary) for check, summary in CHECK_SUMMARIES.items()),
]

HEALTH_RULES = [
    build_health_alert(
        "Down",
        "15m",
        aggregate_max_by_auditor(f"last_over_time(up{{{SELECTOR}}}[1d])")
        + f" unless on ({AUDITOR_LABELS}) up{{{SELECTOR}}} == 1\n"
        f"or absent_over_time(up{{{SELECTOR}}}[1d])",
        "Prometheus cannot scrape the auditor.",
        # It cannot serve this runbook, so the steps are here.
        "does not answer. Its open alerts keep firing for a day, and no new fault is found. "
        "Look at its log, and then at Prometheus's targets, the network policy and the bearer token.",
    ),
    build_health_alert(
        "CannotConnect",
        "30m",
        f"{aggregate_max_by_auditor(select_last_value('up'))} == 0",
        "The auditor cannot reach Cassandra.",
        "did not reach Cassandra in its last cycle. Its log gives the cause.",
    ),
    build_health_alert(
        "Stale",
        "30m",
        f"time() - {aggregate_max_by_auditor(select_last_value('last_success_timestamp_seconds') + ' > 0')}\n"
        f"  > 2 * {aggregate_max_by_auditor(select_last_value('schedule_interval_seconds'))}\n"
        f"  + 2 * ({aggregate_max_by_auditor(select_last_value('last_cycle_duration_seconds'))} or 0 * {aggregate_max_by_auditor(select_last_value('build_info'))})\n"
        f"or 0 * {aggregate_max_by_auditor(select_last_value('build_info'))}\n"
        f"  unless on ({AUDITOR_LABELS}) {select_last_value('last_success_timestamp_seconds')} > 0",
        "The auditor's results are out of date.",
        "has finished no good cycle {{ with $value }}for {{ humanizeDuration . }}{{ else }}yet{{ end }}.",
    ),
    build_health_alert(
        "Blind",
        "1h",
        f"count by ({AUDITOR_LABELS}, check) (max by ({AUDITOR_LABELS}, check, keyspace, table) ({select_last_value('check_unknown')}) == 1)\n"
        f"or on ({AUDITOR_LABELS}) {aggregate_max_by_auditor(select_last_value('unknown_checks'))} > 0",
        "A check cannot look at some tables.",
        'cannot run {{ or $labels.check "checks" }} on {{ $value }} table(s). Its report page says why.',
    ),
    # One alert for all tables, and none for a full scan that takes days or is configured to be rare.
    build_health_alert(
        "Incomplete",
        "1h",
        f"{aggregate_max_by_auditor(select_last_value('longest_incomplete_seconds'))} > 7 * 86400\n"
        f"  > 2 * {aggregate_max_by_auditor(select_last_value('sweep_interval_seconds'))}\n"
        f"  > 2 * {aggregate_max_by_auditor(select_last_value('schedule_interval_seconds'))}",
        "A check has long been without a whole result.",
        INCOMPLETE_DESCRIPTION,
    ),
    build_health_alert(
        "RangesSetAside",
        "5m",
        f"max by ({AUDITOR_LABELS}, keyspace, table) ({select_last_value('ranges_set_aside')}) > 0",
        "A node went silent or restarted during one of the auditor's reads.",
        "has set aside {{ $value }} token range(s) of {{ $labels.keyspace }}.{{ $labels.table }}. "
        "Unless the node was stopped on purpose, look in its log for an OutOfMemoryError or long pauses.",
    ),
    build_health_alert(
        "NodesUnreached",
        "1h",
        aggregate_max_by_auditor(f"{select_last_value('nodes_known')} - {select_last_value('nodes_reached')}")
        + " > 0",
        "The auditor cannot reach every node.",
        "cannot reach {{ $value }} node(s), and may miss faults that only they show.",
    ),
    build_health_alert(
        "Capped",
        "1h",
        f"{aggregate_max_by_auditor(select_last_value('daily_cap_used_ratio'))} >= 1",
        "The auditor has spent its daily read budget.",
        "has read budget.bytes_per_day from at least one node, and has stopped reading rows there.",
    ),
    build_health_alert(
        "SeriesDropped",
        "1h",
        f"{aggregate_max_by_auditor(select_last_value('series_dropped'))} > 0",
        "The auditor leaves series out of its metrics.",
        "leaves out {{ $value }} series to stay within server.max_series.",
    ),
    build_health_alert(
        "SettingsRefused",
        "30m",
        f"{aggregate_max_by_auditor(select_last_value('settings_valid'))} == 0",
        "The auditor refused its changed settings.",
        "still runs on its earlier settings, and will not start again until the file is fixed.",
    ),
    build_health_alert(
        "StateUnhealthy",
        "30m",
        f"{aggregate_max_by_auditor(select_last_value('state_healthy'))} == 0",
        "The auditor's state is damaged or cannot be written.",
        "may forget open findings, growth history and the full scan's position.",
    ),
]

RULES = {
    "groups": [
        {"name": "cassandra-auditor.findings", "rules": FINDING_RULES},
        {"name": "cassandra-auditor.health", "rules": HEALTH_RULES},
    ]
}
