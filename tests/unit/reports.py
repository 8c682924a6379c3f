"""Sample reports, for the outputs to render."""

import random
from dataclasses import replace

from auditor.reasons import reads
from auditor.reasons.general import UNCLASSIFIED
from auditor.report.models import (
    Activity,
    AppliedSilence,
    ClusterSummary,
    CycleCost,
    DriftedRowExample,
    Finding,
    MeasuredValue,
    Mitigation,
    NodeHistogramMaxima,
    Report,
    ReportedResult,
    ResolvedFinding,
    SeverityLevel,
    SizePoint,
    TableProfile,
)
from auditor.report.trend import Trend, build_trend_point
from auditor.units import DAY, HOUR, MB

NOW = 1_798_900_000.0
RING = (-(2**63), 2**63 - 1)
NODES = ("10.0.0.4", "10.0.0.5", "10.0.0.6")
CLUSTER = ClusterSummary("shop", 3, 3, "dc1", RING)
TOKEN = -4069959284402364209
CHECKS = ("large-partition", "growing-partition", "hot-partition", "tombstone-buildup", "ttl-compaction")
MARKUP_INJECTION = (
    "[bold red]:fire: </pre><img src=x onerror=alert(1)>\"'{{7*7}}\x1b[2J\x9b\r\n\u202egnp.exe\ud800"
)


def build_size_history(first_rows, last_rows, days=14, bytes_per_row=140):
    rows = [round(first_rows + (last_rows - first_rows) * (day / days) ** 1.2) for day in range(days + 1)]
    return tuple(SizePoint(NOW - (days - day) * DAY, n, n * bytes_per_row) for day, n in enumerate(rows))


def build_large_partition_finding(**changes):
    finding = Finding(
        "critical",
        "One partition holds 1,240,000 rows and is still growing. Reading, compacting or repairing it "
        "strains the heap of each replica.",
        "Add a day to the partition key: at the measured 41,000 rows a day, a bucket stays under the limit.",
        {
            "rows": MeasuredValue(1_240_000, limit=100_000),
            "bytes": MeasuredValue(174 * MB, "estimated", 100 * MB),
        },
        "large-partition",
        "shop",
        "readings",
        token=TOKEN,
        key={"device": "'pump-7'", "Site": "12"},
        replicas=NODES[:2],
        confirm=f'SELECT device, "Site" FROM shop.readings WHERE token(device, "Site") = {TOKEN} LIMIT 1',
        keyed_confirm="SELECT count(*) FROM shop.readings WHERE device = 'pump-7' AND \"Site\" = 12",
        statements=(
            'CREATE TABLE shop.readings_by_day (\n    device text, "Site" int, day date, at timestamp,\n'
            '    PRIMARY KEY ((device, "Site", day), at)\n)',
        ),
        source="counted on 10.0.0.4",
        history=build_size_history(660_000, 1_240_000),
    )
    return replace(finding, **changes)


def build_outage_finding():
    """Return a large-partition finding with every field that an incident sets."""
    return build_large_partition_finding(
        kind="wide-read",
        column="payload",
        operation="conditional-write",
        statement="SELECT * FROM shop.readings WHERE device = ?",
        activity=Activity("hit", 210, 3),
        owner="checkout-team",
        mitigation=Mitigation(
            "Deny the partition on any node. The application's requests for it then fail.",
            ("nodetool denylist KEY",),
            ("nodetool denylist pump-7",),
        ),
    )


def build_growing_partition_finding():
    evidence = {
        "days_to_limit": MeasuredValue(12, "estimated", 30),
        "rows": MeasuredValue(61_000, limit=100_000),
        "bytes": MeasuredValue(8_540_000, "estimated", 100 * MB),
    }
    return build_large_partition_finding(
        severity="warning",
        check="growing-partition",
        summary="At its present rate this partition passes 100,000 rows in 12 days.",
        evidence=evidence,
        token=2**62,
        key={"device": "'fan-2'", "Site": "3"},
        confirm=None,
        keyed_confirm=None,
        history=build_size_history(18_000, 61_000),
    )


def build_hot_partition_finding():
    return Finding(
        "warning",
        "One key takes 42% of this table's reads on 10.0.0.5.",
        "Cache the row, or coalesce the requests for it.",
        {"share": MeasuredValue(0.42, "estimated", 0.1, (0.37, 0.47))},
        "hot-partition",
        "shop",
        "products",
        token=0,
        operation="read",
        replicas=NODES[1:],
        confirm="SELECT sku FROM shop.products WHERE token(sku) = 0 LIMIT 1",
    )


def build_tombstone_range_finding():
    return Finding(
        "warning",
        "A token range is mostly deleted partitions.",
        "Stop using the table as a queue. Repair before any shorter gc_grace_seconds.",
        {"tombstones": MeasuredValue(90_000, "at-least", 1000)},
        "tombstone-buildup",
        "shop",
        "jobs",
        token_range=(2**60, 2**61),
        confirm="grep 'tombstone cells for query SELECT .* FROM shop.jobs' system.log",
    )


def build_view_drift_finding():
    select = "SELECT * FROM shop.{} WHERE token({}) = {}".format
    return Finding(
        "warning",
        "The view differs from shop.orders in 17 rows.",
        "The replicas agree with each other, so rebuild the view.",
        {
            "missing": MeasuredValue(12, limit=0),
            "orphaned": MeasuredValue(5),
            "rows_checked": MeasuredValue(20_000),
        },
        "view-drift",
        "shop",
        "orders_by_customer",
        examples=(
            DriftedRowExample("missing", 7 * 10**18, select("orders", "id", 7 * 10**18), {"id": "1041"}),
            DriftedRowExample("orphaned", -(10**18), select("orders_by_customer", "customer", -(10**18))),
        ),
    )


def build_unique_index_finding():
    return Finding(
        "info",
        "Nearly every value is unique, so each look-up asks every node for one row.",
        "Use a query table.",
        {"rows_per_value": MeasuredValue(1.02, "estimated", 10), "rows_sampled": MeasuredValue(20_000)},
        "index-high-cardinality",
        "shop",
        "users",
        index="users_email_idx",
        statements=("DROP INDEX shop.users_email_idx;",),
    )


def build_replication_finding():
    return Finding(
        "warning",
        "SimpleStrategy ignores the cluster's three racks.",
        "Change the strategy, then repair.",
        {"racks": MeasuredValue(3, limit=1)},
        "replication",
        "legacy",
        statements=(
            "ALTER KEYSPACE legacy WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 3}",
            "nodetool repair --full legacy",
        ),
    )


def build_table_profile(table, share=0.62, range_count=3, largest=2 * MB):
    step = (RING[1] - RING[0]) // range_count
    return TableProfile(
        "shop",
        table,
        tuple(NodeHistogramMaxima(node, largest // n, 12 * n, 310) for n, node in enumerate(NODES, 1)),
        (420, 1300, 5200, 18_000, 41_000, 23_000, 6100, 900, 75, 9, 0, 2),
        tuple((RING[0] + i * step, RING[0] + i * step + int(step * share)) for i in range(range_count)),
        id=table,
        disk_bytes=900 * largest,
        partition_count=96_000,
        max_partition_bytes=largest,
    )


def build_sample_report(*findings, **changes):
    results = tuple(
        ReportedResult(finding.check, finding.keyspace, finding.table, "found", 0.62) for finding in findings
    )
    return replace(
        Report(NOW, CLUSTER, results, findings, cost=CycleCost(2.4, 61, 125_000, 2_100_000)), **changes
    )


def build_healthy_report():
    results = tuple(ReportedResult(check, "shop", "carts", "passed", 1.0) for check in CHECKS)
    return build_sample_report(results=results, tables=(build_table_profile("carts"),))


def build_incident_report():
    """Return a report with every kind of finding and of outcome."""
    report = build_sample_report(
        build_large_partition_finding(),
        build_tombstone_range_finding(),
        build_hot_partition_finding(),
        build_replication_finding(),
        build_growing_partition_finding(),
        build_view_drift_finding(),
        build_unique_index_finding(),
    )
    results = (
        replace(report.results[0], reason=UNCLASSIFIED(text="the time limit ended the search")),
        *report.results[1:],
        *build_healthy_report().results,
        ReportedResult("large-partition", "shop", "audit_log", "found", 1.0),
        *(
            ReportedResult(
                check, "shop", "payments", "unknown", None, UNCLASSIFIED(text="no SELECT permission")
            )
            for check in CHECKS
        ),
        ReportedResult(
            "large-partition",
            "shop",
            "events",
            "partial",
            0.12,
            UNCLASSIFIED(text="too little of the ring was read"),
        ),
        ReportedResult(
            "large-partition",
            "shop",
            "clicks",
            "partial",
            0.03,
            UNCLASSIFIED(text="too little of the ring was read"),
        ),
    )
    tables = (
        build_table_profile("readings", largest=180 * MB),
        replace(build_table_profile("users"), rows_per_value={"users_email_idx": 1.02}),
        replace(
            build_table_profile("orders_by_customer"),
            scanned_ranges=(RING,),
            drift={"missing": 12, "orphaned": 5},
        ),
        build_table_profile("events", 0.12, 256),
        *map(build_table_profile, ("jobs", "products", "carts", "audit_log")),
    )
    silenced = (
        build_large_partition_finding(
            severity="warning", table="audit_log", silence=AppliedSilence("migrating", "2027-02-01")
        ),
    )
    return replace(report, results=results, tables=tables, silenced=silenced, full_scan_ends_at=NOW + DAY / 3)


def build_stale_report():
    """Return a report with results of several ages, one partial for nine days, and quarantined ranges."""
    results = (
        ReportedResult(
            "large-partition", "shop", "readings", "found", 1.0, as_of=NOW - 5 * 3600, complete_at=NOW
        ),
        ReportedResult("hot-partition", "shop", "readings", "passed", as_of=NOW - 10, complete_at=NOW),
        ReportedResult(
            "tombstone-buildup",
            "shop",
            "readings",
            "partial",
            0.4,
            UNCLASSIFIED(text="slow"),
            NOW - 600,
            NOW - 9 * DAY,
        ),
        ReportedResult(
            "view-drift",
            "shop",
            "readings",
            "unknown",
            None,
            UNCLASSIFIED(text="denied"),
            NOW - 30 * DAY,
            NOW - DAY,
        ),
        ReportedResult("replication", "shop", None, "passed"),
    )
    finding = build_large_partition_finding(first_seen=NOW - 3 * DAY, last_measured=NOW - 1200)
    tables = (
        replace(build_table_profile("readings"), quarantined_range_count=2),
        build_table_profile("carts"),
    )
    return build_sample_report(finding, results=results, tables=tables)


def build_trend(table, growth, days=40):
    """Return `days` of trend points for a table that is fully scanned once a day.

    A large partition appears after a quarter of the period, a tombstone range lasts a week, and a key
    is intermittently hot on the last day.
    """
    trend = Trend()
    ages = [*range(days * DAY, 2 * DAY, -6 * HOUR), *range(2 * DAY, -1, -900)]
    for age in ages:
        elapsed_fraction = 1 - age / (days * DAY)
        findings = [build_large_partition_finding()] * (elapsed_fraction > 0.25) + [
            build_tombstone_range_finding()
        ] * (3 * DAY < age < 10 * DAY)
        findings += [build_hot_partition_finding()] * (age < DAY and age % (4 * HOUR) < HOUR)
        profile = replace(
            build_table_profile(table, min(1, 3 * (1 - age % DAY / DAY)), 1),
            disk_bytes=round(1000 * MB + growth * elapsed_fraction),
            partition_count=round(96_000 * (1 + elapsed_fraction) / 2),
            max_partition_bytes=round(180 * MB * elapsed_fraction**2),
        )
        trend.add_point(build_trend_point(NOW - age, RING, profile, findings))
    return trend.points


def build_history_report():
    """Forty days of history: one finding is new, one got worse three days ago, and two were resolved."""
    outage_finding, history_start = build_outage_finding(), NOW - 40 * DAY
    levels = (
        SeverityLevel(history_start, "warning", {"rows": MeasuredValue(300_000, limit=100_000)}),
        SeverityLevel(NOW - 3 * DAY, "critical", outage_finding.evidence),
    )
    report = build_sample_report(
        replace(outage_finding, first_seen=history_start, levels=levels),
        replace(build_hot_partition_finding(), first_seen=NOW - 600, owner="catalog"),
    )
    return replace(
        report,
        results=tuple(
            replace(r, owner=f.owner) for r, f in zip(report.results, report.findings, strict=True)
        ),
        tables=(
            replace(
                build_table_profile("readings"),
                trend=build_trend("readings", 8000 * MB),
                owner="checkout-team",
            ),
            replace(
                build_table_profile("products"), trend=build_trend("products", 400 * MB), owner="catalog"
            ),
        ),
        resolved=(
            ResolvedFinding(build_tombstone_range_finding(), NOW - 2 * HOUR),
            ResolvedFinding(build_unique_index_finding(), NOW - 20 * DAY, "dropped"),
        ),
        history_since=history_start,
    )


def build_injection_report():
    """Return a report with MARKUP_INJECTION in every field whose text can come from the cluster."""
    statement = "SELECT * FROM t WHERE k = '{}'".format(MARKUP_INJECTION.replace("'", "''"))
    finding = build_large_partition_finding(
        summary=MARKUP_INJECTION,
        remediation=MARKUP_INJECTION,
        keyspace=MARKUP_INJECTION,
        table=MARKUP_INJECTION,
        index=MARKUP_INJECTION,
        key={MARKUP_INJECTION: MARKUP_INJECTION, "long": "0x" + "ab" * 300},
        replicas=(MARKUP_INJECTION,),
        source=MARKUP_INJECTION,
        kind=MARKUP_INJECTION,
        column=MARKUP_INJECTION,
        statement=MARKUP_INJECTION,
        owner=MARKUP_INJECTION,
        mitigation=Mitigation(MARKUP_INJECTION, (statement,)),
        keyed_confirm=statement,
        statements=(statement,),
        examples=(
            DriftedRowExample("stale", 1, statement, {MARKUP_INJECTION: MARKUP_INJECTION}),
            DriftedRowExample("stale", 2, statement),
        ),
    )
    nodes = (NodeHistogramMaxima(MARKUP_INJECTION, 1, 1, 1),)
    return build_sample_report(
        finding,
        cluster=replace(CLUSTER, name=MARKUP_INJECTION, datacenter=MARKUP_INJECTION),
        results=(
            ReportedResult(
                "large-partition",
                MARKUP_INJECTION,
                MARKUP_INJECTION,
                "unknown",
                None,
                UNCLASSIFIED(text=MARKUP_INJECTION),
            ),
        ),
        tables=(
            replace(
                build_table_profile(MARKUP_INJECTION),
                keyspace=MARKUP_INJECTION,
                nodes=nodes,
                rows_per_value={MARKUP_INJECTION: 1},
                owner=MARKUP_INJECTION,
                trend=build_trend("t", MB, 3),
            ),
        ),
        resolved=(ResolvedFinding(replace(finding, token=1), NOW),),
        history_since=NOW - DAY,
        silenced=(finding,),
        error=MARKUP_INJECTION,
    )


def build_large_report(tables=1000, findings=100):
    """Return a report of a large cluster during a full scan, with 256 scanned ranges per table."""
    rng = random.Random(0)
    names = [f"table_{number:04}" for number in range(tables)]
    coverage_by_table = {name: rng.uniform(0.01, 0.6) for name in names}
    results = [
        ReportedResult(
            check,
            "shop",
            name,
            "partial",
            coverage_by_table[name],
            UNCLASSIFIED(text="too little of the ring was read"),
        )
        for name in names
        for check in CHECKS[:2]
    ]
    results += [
        ReportedResult(CHECKS[2], "shop", name, "unknown", None, UNCLASSIFIED(text="needs Cassandra 4.1"))
        for name in names
    ]
    results += [ReportedResult(check, "shop", name, "passed") for name in names for check in CHECKS[3:]]
    return build_sample_report(
        *(build_large_partition_finding(table=name, token=rng.randint(*RING)) for name in names[:findings]),
        results=tuple(results),
        tables=tuple(build_table_profile(name, coverage_by_table[name], 256) for name in names),
    )


def build_unauthorized_report(tables):
    names = [f"t{number}" for number in range(tables)]

    def build_reason(name):
        return reads.MISSING_GRANT(
            grant=f"GRANT SELECT ON TABLE shop.{name} TO auditor;",
            keyspace="shop",
            keyspace_grant="GRANT SELECT ON KEYSPACE shop TO auditor;",
        )

    results = (
        ReportedResult(check, "shop", name, "unknown", 0, build_reason(name))
        for name in names
        for check in CHECKS[:2]
    )
    return build_sample_report(results=tuple(results), tables=tuple(map(build_table_profile, names)))
