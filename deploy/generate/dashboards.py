"""Grafana dashboards: the cluster overview, and the page for one table that it links to."""

import re

from deploy.generate.alert_templates import AUDITOR_LABELS

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
AUDITOR_MATCHERS = 'cluster=~"$cluster", namespace=~"$namespace", job=~"$job", instance=~"$instance"'
TABLE_MATCHERS = f'{AUDITOR_MATCHERS}, keyspace="$keyspace", table="$table"'
ALL_TABLES_MATCHERS = (
    f'__name__=~"cassandra_auditor_(check_unknown|coverage_ratio|findings)", {AUDITOR_MATCHERS}'
)
FINDING_LABELS = f"{AUDITOR_LABELS}, severity, keyspace, table, check"
AUDITOR_COLUMNS = AUDITOR_LABELS.split(", ")
# In a legend, a missing label is blank.
AUDITOR_LEGEND = " ".join(f"{{{{{label}}}}}" for label in AUDITOR_COLUMNS)
# Grafana uses a query's minimum step as the scrape interval. Its default of 15s is too short for a rate
# at the Helm chart's scrape interval of 1m.
SCRAPE_INTERVAL = "1m"
SEVERITY_COLOURS = {"critical": "red", "warning": "orange", "info": "blue"}
TABLE_LINK = {
    "title": "Open this table",
    "url": "/d/cassandra-auditor-table?"
    + "".join(f"var-{name}=${{__data.fields.{name}}}&" for name in ("keyspace", "table", *AUDITOR_COLUMNS))
    + "${datasource:queryparam}&${__url_time_range}",
}


def expand_promql(expression, scope):
    """Expands `@name` and `@name{matchers}` to the auditor's metric, narrowed to the scope."""

    def expand_metric(match):
        return f"cassandra_auditor_{match[1]}{{{', '.join(filter(None, [scope, match[2]]))}}}"

    return re.sub(r"@(\w+)(?:\{(.*?)\})?", expand_metric, expression)


def build_panel(kind, title, description, size, targets, options, defaults, overrides=()):
    return {
        "type": kind,
        "title": title,
        "description": description,
        "gridPos": {"w": size[0], "h": size[1]},
        "datasource": DATASOURCE,
        "targets": [
            {"refId": chr(ord("A") + n), "datasource": DATASOURCE, **target}
            for n, target in enumerate(targets)
        ],
        "options": options,
        "fieldConfig": {"defaults": defaults, "overrides": list(overrides)},
    }


def build_field_override(field, properties):
    return {
        "matcher": {"id": "byName", "options": field},
        "properties": [{"id": name, "value": value} for name, value in properties.items()],
    }


def build_stat_panel(title, description, query, unit="short", colours=("text",), width=4):
    """Returns a single-value panel, in `colours[0]` below 1 and in `colours[1]` from 1 up."""
    steps = [{"value": start, "color": colour} for start, colour in zip((None, 1), colours, strict=False)]
    return build_panel(
        "stat",
        title,
        description,
        (width, 4),
        [{"expr": query, "instant": True, "range": False}],
        {"graphMode": "none", "colorMode": "value", "reduceOptions": {"calcs": ["lastNotNull"]}},
        {
            "unit": unit,
            "noValue": "unknown",
            "thresholds": {"mode": "absolute", "steps": steps},
            # Without this, a missing value takes the first colour, and unknown would look healthy.
            "mappings": [{"type": "special", "options": {"match": "null", "result": {"color": "gray"}}}],
        },
    )


def build_time_series_panel(title, description, unit, queries, width=8):
    """`queries` maps each legend to its query."""
    return build_panel(
        "timeseries",
        title,
        description,
        (width, 8),
        [
            {"expr": query, "legendFormat": legend, "range": True, "interval": SCRAPE_INTERVAL}
            for legend, query in queries.items()
        ],
        {"legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}},
        {"unit": unit, "min": 0, "noValue": "Nothing reported", "custom": {"fillOpacity": 10}},
    )


def build_table_panel(title, description, size, queries, columns, sort_by, unit="short", overrides=()):
    """Joins the named queries on their shared labels. Shows `columns`, with the highest `sort_by` first."""
    fields = ["Value"] if len(queries) == 1 else [f"Value #{chr(ord('A') + n)}" for n in range(len(queries))]
    names = dict(zip(fields, queries, strict=True))
    order = {name: position for position, name in enumerate(columns)}
    organize_options = {
        "renameByName": names,
        "indexByName": {field: order[name] for field, name in names.items() if name in order}
        | {name: position for name, position in order.items() if name not in queries},
        "excludeByName": {"Time": True} | {field: True for field, name in names.items() if name not in order},
    }
    sort_field = next(field for field, name in names.items() if name == sort_by)
    return build_panel(
        "table",
        title,
        description,
        size,
        [{"expr": query, "instant": True, "range": False, "format": "table"} for query in queries.values()],
        {"showHeader": True, "cellHeight": "sm"},
        {"unit": unit, "custom": {"filterable": True, "inspect": True}},
        [build_field_override("table", {"links": [TABLE_LINK]}), *overrides],
    ) | {
        "transformations": [
            {"id": "merge", "options": {}},
            {"id": "sortBy", "options": {"sort": [{"field": sort_field, "desc": True}]}},
            {"id": "organize", "options": organize_options},
        ]
    }


def aggregate_by_finding(series):
    return f"max by ({FINDING_LABELS}) ({series})"


def build_finding_count_query(severity):
    """Returns the query that counts findings of `severity`. It gives 0 only after a successful cycle."""
    count = aggregate_by_finding(f'@findings{{severity="{severity}"}}')
    return f"sum({count}) or 0 * max(@last_success_timestamp_seconds > 0)"


def build_findings_panel(height):
    levels = " or ".join(
        f'0 * @findings{{severity="{severity}"}} + {level}'
        for severity, level in {"critical": 200, "warning": 100, "info": 0}.items()
    )
    value, limit = aggregate_by_finding("@finding_value"), aggregate_by_finding("@finding_limit")
    # The logarithm treats a tenth of a lower limit like ten times an upper one.
    excess = (
        f"clamp_max(abs(ln({value} / ({limit} > 0))), 99) >= 0 or 0 * {aggregate_by_finding('@findings')}"
    )
    colours = {name: {"color": colour} for name, colour in SEVERITY_COLOURS.items()}
    return build_table_panel(
        "Findings, worst first",
        "One row for each check, table and severity, showing the worst of its findings. "
        "The statement under `confirm` reveals the partition's key.",
        (24, height),
        {
            "rank": f"{aggregate_by_finding(levels)} + ({excess})",
            "findings": aggregate_by_finding("@findings"),
            "value": f"max by ({FINDING_LABELS}, measure) (@finding_value)",
            "limit": limit,
            "present": f"max by ({FINDING_LABELS}, token, index, confirm) (@finding_info)",
            "detailed": f"max by ({FINDING_LABELS}, kind, column, activity, basis, first_aid) (@finding_details)",
            "owned": f"max by ({FINDING_LABELS}, owner) (@findings)",
            "named": f"{aggregate_by_finding('@findings')} * on ({AUDITOR_LABELS}) group_left (cassandra_cluster) "
            f"topk by ({AUDITOR_LABELS}) (1, cassandra_auditor_cluster_info{{{AUDITOR_MATCHERS}}})",  # it has no table
        },
        [
            *(
                "severity",
                "check",
                "cassandra_cluster",
                "keyspace",
                "table",
                "index",
                "token",
                "kind",
                "column",
            ),
            *("measure", "basis", "value", "limit", "findings", "activity", "owner", "first_aid", "confirm"),
            *AUDITOR_COLUMNS,
        ],
        sort_by="rank",
        overrides=[
            build_field_override(
                "severity",
                {
                    "mappings": [{"type": "value", "options": colours}],
                    "custom.cellOptions": {"type": "color-text"},
                    "custom.width": 100,
                },
            ),
            build_field_override(
                "token", {"unit": "string", "custom.width": 190}
            ),  # as a number it would be rounded
        ],
    )


def build_rate_query(counter, *labels):
    return f"sum by ({', '.join([AUDITOR_LABELS, *labels])}) (rate(@{counter}[$__rate_interval]))"


def build_legend_queries(series, *labels, combine="max"):
    """Returns {legend: query} with one series for each auditor and each value of `labels`."""
    legend = " ".join([*(f"{{{{{label}}}}}" for label in labels), AUDITOR_LEGEND])
    return {legend: f"{combine} by ({', '.join([AUDITOR_LABELS, *labels])}) ({series})"}


def limit_to_top_ten(queries):
    return {legend: f"topk(10, {query})" for legend, query in queries.items()}


def build_token_queries(name):
    return build_legend_queries(f"@{name}", "token")


def build_node_queries(metric_name):
    """Returns queries for `metric_name` on the worst and the median node, and on the worst few by name."""
    return build_legend_queries(f"@table_{metric_name}", "node_rank") | build_legend_queries(
        f"@node_{metric_name}", "node"
    )


def build_finding_value_panel(check, title, description):
    series = f'@offender_value{{check="{check}"}}'
    # A finding with no kind, column or token has no series of its own, so its alert's value is used.
    series_or_fallback = (
        f'{series} or on ({AUDITOR_LABELS}, keyspace, table) @finding_value{{check="{check}"}}'
    )
    labels = "keyspace", "table", "kind", "column", "token", "measure"
    return build_time_series_panel(
        title,
        description,
        "short",
        limit_to_top_ten(build_legend_queries(series_or_fallback, *labels)),
        width=12,
    )


def build_statement_and_storage_panels():
    return [
        build_finding_value_panel(
            "costly-query",
            "Costly statements",
            "By table and anti-pattern. The report page shows each statement.",
        ),
        build_finding_value_panel(
            "large-cell", "Large values and collections", "Bytes or elements, by column and token."
        ),
        build_finding_value_panel(
            "compaction-debt", "Compaction debt", "The value that exceeds its threshold, by table."
        ),
        build_table_panel(
            "Faults of design",
            "Found in the schema alone. The report page gives each table as it should be.",
            (12, 8),
            {"findings": aggregate_by_finding('@findings{check="schema-design"}')},
            ["severity", "keyspace", "table", "findings", *AUDITOR_COLUMNS],
            sort_by="findings",
        ),
    ]


def build_size_panels(*labels):
    return [
        build_time_series_panel(
            title, description, unit, limit_to_top_ten(build_legend_queries(series, *labels)), width=12
        )
        for title, description, unit, series in [
            (
                "Size on disk",
                "Over all replicas. At most ten tables are shown.",
                "decbytes",
                "@table_disk_bytes",
            ),
            (
                "Partitions",
                "By the nodes' estimates. At most ten tables are shown.",
                "short",
                "@table_partitions",
            ),
        ]
    ]


def build_quarantined_ranges_panel():
    return build_time_series_panel(
        "Ranges set aside",
        "Token ranges quarantined because a node stopped responding or restarted while reading them.",
        "short",
        build_legend_queries("@ranges_set_aside", "keyspace", "table"),
        width=12,
    )


def build_variable(name, series, all_value=None):
    """Returns a dashboard variable. With `all_value`, the pattern for "All", it is multi-select."""
    multi_select_options = {"multi": True, "includeAll": True, "allValue": all_value} if all_value else {}
    return {
        "type": "query",
        "name": name,
        "label": name.title(),
        "datasource": DATASOURCE,
        "query": f"label_values({expand_promql(series, '')}, {name})",
        "refresh": 2,  # when the time range changes
        "sort": 1,
        **multi_select_options,
    }


def build_dashboard(name, title, scope, rows, variables=()):
    """Lays each row's panels out from left to right, wrapping at Grafana's 24 columns."""
    panels, bottom = [], 0
    for heading, row_panels in rows.items():
        x, y = 0, bottom
        for panel in {"type": "row", "title": heading, "gridPos": {"w": 24, "h": 1}}, *row_panels:
            width, height = panel["gridPos"]["w"], panel["gridPos"]["h"]
            if x + width > 24:
                x, y = 0, bottom
            panels.append(panel | {"id": len(panels) + 1, "gridPos": {"x": x, "y": y, **panel["gridPos"]}})
            x, bottom = x + width, max(bottom, y + height)
    for panel in panels:
        if panel["type"] == "row":
            panel |= {"collapsed": False, "panels": []}
        else:
            panel["targets"] = [
                target | {"expr": expand_promql(target["expr"], scope)} for target in panel["targets"]
            ]
    return {
        "uid": f"cassandra-auditor-{name}",
        "title": f"Cassandra auditor / {title}",
        "tags": ["cassandra-auditor"],
        "schemaVersion": 39,
        "editable": False,
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": "now-24h", "to": "now"},
        "annotations": {"list": []},
        "links": [
            {
                **dict.fromkeys(("asDropdown", "targetBlank"), False),
                **dict.fromkeys(("includeVars", "keepTime"), True),
                "type": "dashboards",
                "title": "Cassandra auditor",
                "tags": ["cassandra-auditor"],
                "icon": "dashboard",
                "tooltip": "",
            }
        ],
        "templating": {
            "list": [
                {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
                # Outside Kubernetes these two labels are missing, which only `.*` matches.
                build_variable("cluster", "@build_info", ".*"),
                build_variable("namespace", '@build_info{cluster=~"$cluster"}', ".*"),
                build_variable("job", '@build_info{cluster=~"$cluster", namespace=~"$namespace"}', ".+"),
                build_variable(
                    "instance", '@build_info{cluster=~"$cluster", namespace=~"$namespace", job=~"$job"}', ".+"
                ),
                *variables,
            ]
        },
        "panels": panels,
    }


OVERVIEW_DASHBOARD = build_dashboard(
    "overview",
    "Overview",
    AUDITOR_MATCHERS,
    {
        "What is wrong": [
            build_stat_panel(
                "Critical",
                "Findings that do harm now.",
                build_finding_count_query("critical"),
                colours=("green", "red"),
            ),
            build_stat_panel(
                "Warnings",
                "Findings worth a ticket.",
                build_finding_count_query("warning"),
                colours=("green", "orange"),
            ),
            build_stat_panel(
                "Checks that cannot look",
                "Each is one check on one table. Unknown is not healthy.",
                f"sum(max by ({AUDITOR_LABELS}) (@unknown_checks))",
                colours=("green", "orange"),
            ),
            build_stat_panel(
                "Nodes reached",
                "The share of the cluster's nodes that answered in the last cycle.",
                "min(@up * @nodes_reached / clamp_min(@nodes_known, 1))",
                "percentunit",
                ("orange", "green"),
            ),
            build_stat_panel(
                "Age of the results",
                "Time since the last successful cycle ended.",
                f"time() - min(max by ({AUDITOR_LABELS}) (@last_success_timestamp_seconds > 0))",
                "s",
            ),
            build_stat_panel(
                "Sweep time left",
                "Estimated time until every full scan ends. Zero while no end is forecast.",
                "clamp_min(max(@sweep_end_timestamp_seconds) - time(), 0) or 0 * max(@build_info)",
                "s",
            ),
            build_findings_panel(height=11),
            build_time_series_panel(
                "Open findings",
                "Findings of every severity, by check.",
                "short",
                build_legend_queries(aggregate_by_finding("@findings"), "check", combine="sum"),
                width=12,
            ),
            build_time_series_panel(
                "Largest partitions on disk",
                "The ten tables with the largest partition on any node, as Cassandra reports it.",
                "decbytes",
                limit_to_top_ten(build_legend_queries("@table_max_partition_bytes", "keyspace", "table")),
                width=12,
            ),
        ],
        "Statements, values, compaction and design": build_statement_and_storage_panels(),
        "Clusters and tables": [
            build_table_panel(
                "Clusters",
                "The Cassandra cluster that each auditor watches.",
                (12, 8),
                {
                    "nodes": f"max by ({AUDITOR_LABELS}, cassandra_cluster, local_datacenter) "
                    f"(@nodes_known * on ({AUDITOR_LABELS}, instance) group_left (cassandra_cluster, local_datacenter) @cluster_info)"
                },
                ["cassandra_cluster", "local_datacenter", "nodes", *AUDITOR_COLUMNS],
                sort_by="nodes",
            ),
            build_table_panel(
                "Silenced findings",
                "They raise no alert. The report page gives each silence's reason and end.",
                (12, 8),
                {"findings": f"max by ({FINDING_LABELS}, owner) (@silenced_findings)"},
                ["severity", "check", "keyspace", "table", "owner", "findings", *AUDITOR_COLUMNS],
                sort_by="findings",
            ),
            *build_size_panels("keyspace", "table"),
        ],
        "Coverage": [
            build_time_series_panel(
                "Ring covered",
                "The share of the ring that each check has seen in this full scan, averaged over tables.",
                "percentunit",
                build_legend_queries("@coverage_ratio", "check", combine="avg"),
            ),
            build_table_panel(
                "Least covered tables",
                "The share of each ring that some check has yet to see in this full scan.",
                (8, 8),
                {"unseen": f"topk(50, 1 - min by ({AUDITOR_LABELS}, keyspace, table) (@coverage_ratio))"},
                ["keyspace", "table", "unseen", *AUDITOR_COLUMNS],
                sort_by="unseen",
                unit="percentunit",
            ),
            build_table_panel(
                "Where checks cannot look",
                "The auditor's report page gives the reason for each.",
                (8, 8),
                {"unknown": f"max by ({AUDITOR_LABELS}, check, keyspace, table) (@check_unknown) == 1"},
                ["check", "keyspace", "table", *AUDITOR_COLUMNS],
                sort_by="unknown",
            ),
            build_time_series_panel(
                "Longest without a whole result",
                "The ten that have waited longest. A line rises during a first full scan, and ends with it.",
                "s",
                {
                    **limit_to_top_ten(
                        build_legend_queries("@check_incomplete_seconds", "check", "keyspace", "table")
                    ),
                    **build_legend_queries("@longest_incomplete_seconds"),
                },
                width=12,
            ),
            build_quarantined_ranges_panel(),
        ],
        "What the auditor costs": [
            build_time_series_panel(
                "Requests and rows",
                "Rows include those that the server counted without sending them.",
                "cps",
                {
                    AUDITOR_LEGEND + " requests": build_rate_query("queries_total"),
                    AUDITOR_LEGEND + " rows": build_rate_query("rows_read_total"),
                },
            ),
            build_time_series_panel(
                "Data read",
                "Summed over all nodes.",
                "Bps",
                {AUDITOR_LEGEND: build_rate_query("read_bytes_total")},
            ),
            build_time_series_panel(
                "Requests in flight",
                "The average over time, summed over all nodes. budget.intensity limits it on each node.",
                "short",
                {AUDITOR_LEGEND: build_rate_query("read_seconds_total")},
            ),
            build_time_series_panel(
                "Daily cap used",
                "The share of budget.bytes_per_day spent on the worst node. At 100%, reading stops there.",
                "percentunit",
                build_legend_queries("@daily_cap_used_ratio"),
            ),
            build_time_series_panel(
                "Cycle duration",
                "How long the last cycle took.",
                "s",
                build_legend_queries("@last_cycle_duration_seconds"),
            ),
            build_time_series_panel(
                "Errors",
                "Failed cycles and requests, and the server's warnings and aborts that the auditor provoked.",
                "cps",
                {
                    AUDITOR_LEGEND + " failed cycles": build_rate_query('cycles_total{outcome="failed"}'),
                    AUDITOR_LEGEND + " {{kind}}": build_rate_query("request_errors_total", "kind"),
                    AUDITOR_LEGEND + " server warnings": build_rate_query("provoked_warnings_total"),
                    AUDITOR_LEGEND + " server aborts": build_rate_query("provoked_aborts_total"),
                },
            ),
        ],
    },
)

TABLE_DASHBOARD = build_dashboard(
    "table",
    "Table",
    TABLE_MATCHERS,
    {
        "What is wrong": [build_findings_panel(height=7)],
        "Offenders, by token": [
            build_time_series_panel(
                "Rows", "May be a lower bound.", "short", build_token_queries("partition_rows"), 12
            ),
            build_time_series_panel(
                "Size",
                "Uncompressed; may be an estimate.",
                "decbytes",
                build_token_queries("partition_size_bytes"),
                12,
            ),
            build_time_series_panel(
                "Tombstones",
                "May be a lower bound.",
                "short",
                build_token_queries("partition_tombstones"),
                12,
            ),
            build_time_series_panel(
                "Share of traffic",
                "The share of the table's reads or writes on one node that go to the partition.",
                "percentunit",
                build_legend_queries("@partition_traffic_ratio", "token", "operation"),
                12,
            ),
        ],
        "Statements, values, compaction and design": build_statement_and_storage_panels(),
        "Size": build_size_panels(),
        "Cassandra's histograms, by node": [
            build_time_series_panel(
                "Largest partition on disk",
                "Nodes are named only while the table has a finding.",
                "decbytes",
                build_node_queries("max_partition_bytes"),
            ),
            build_time_series_panel(
                "Tombstones per read",
                "Nodes are named only while the table has a finding.",
                "short",
                build_node_queries("tombstones_per_read"),
            ),
            build_time_series_panel(
                "Rows per read",
                "Live rows that a read meets.",
                "short",
                build_legend_queries("@table_rows_per_read", "node_rank"),
            ),
        ],
        "Drift, indexes and coverage": [
            build_time_series_panel(
                "Drifted rows",
                "Confirmed differences from the source, if this is a view or a declared copy.",
                "short",
                build_legend_queries("@drift_rows", "kind"),
            ),
            build_time_series_panel(
                "Rows per indexed value",
                "An estimate. Too few waste a request to each node; too many make a large partition.",
                "short",
                build_legend_queries("@index_rows_per_value", "index"),
            ),
            build_time_series_panel(
                "Ring covered",
                "The share of this table's ring that each check has seen in this full scan.",
                "percentunit",
                build_legend_queries("@coverage_ratio", "check", combine="min"),
            ),
            build_time_series_panel(
                "Time without a whole result",
                "Only checks that lack a complete, current result are shown. The report page gives the reasons.",
                "s",
                build_legend_queries("@check_incomplete_seconds", "check"),
                width=12,
            ),
            build_quarantined_ranges_panel(),
        ],
    },
    [
        build_variable("keyspace", f"{{{ALL_TABLES_MATCHERS}}}"),
        build_variable("table", f'{{{ALL_TABLES_MATCHERS}, keyspace="$keyspace"}}'),
    ],
)
