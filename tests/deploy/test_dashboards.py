"""The dashboards, as far as they can be checked without Grafana or an auditor."""

import copy
import enum
import itertools
import json
import re
import typing
import warnings
from types import SimpleNamespace

import pytest
import yaml
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from auditor.outputs import metrics
from auditor.report.models import ClusterSummary, Finding, MeasuredValue, Report, TableProfile
from tests.deploy.monitoring import (
    ALL_AUDITORS_VARIABLES,
    DASHBOARDS,
    METRICS_ABSENT_IN_DEMO,
    METRICS_ABSENT_WHEN_HEALTHY,
    list_panel_queries,
    run_prometheus,
    serve_metrics,
)
from tests.deploy.programs import CHART, wait_until
from tests.unit import reports

with warnings.catch_warnings(action="ignore"):  # they recommend a format that older Grafanas cannot read
    from grafana_foundation_sdk.cog.encoder import JSONEncoder
    from grafana_foundation_sdk.cog.plugins import register_default_plugins
    from grafana_foundation_sdk.models.dashboard import Dashboard

UNITS = {"short", "s", "percentunit", "decbytes", "Bps", "cps"}
parametrize_dashboards = pytest.mark.parametrize("board", DASHBOARDS.values(), ids=DASHBOARDS)


def assert_valid_schema(dashboard):
    """Validates against Grafana's generated models, which drop unknown keys and do not check types."""
    register_default_plugins()
    model = Dashboard.from_json(dashboard)
    assert_keys_preserved(dashboard, json.loads(json.dumps(model, cls=JSONEncoder)))
    assert has_type(model, Dashboard)


def assert_keys_preserved(original, round_tripped):
    if isinstance(original, dict):
        for key, value in original.items():
            assert key in round_tripped, f"Grafana knows no {key!r} beside {list(round_tripped)}"
            assert_keys_preserved(value, round_tripped[key])
    elif isinstance(original, list):
        for pair in zip(original, round_tripped, strict=True):
            assert_keys_preserved(*pair)


def has_type(value, annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Union:
        return any(has_type(value, member_type) for member_type in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(has_type(item, arguments[-1]) for item in items)
    if issubclass(annotation, enum.Enum):
        return value in list(annotation)
    if isinstance(value, dict) and hasattr(annotation, "from_json"):  # the models leave a few lists unparsed
        raw, value = value, annotation.from_json(value)
        assert_keys_preserved(raw, value.to_json())
    if not isinstance(value, int | float if annotation is float else annotation):
        return False
    if hasattr(value, "to_json"):
        for name, expected_type in typing.get_type_hints(type(value)).items():
            field = getattr(value, name)
            assert has_type(field, expected_type), (
                f"{type(value).__name__}.{name} is {field!r}, not {expected_type}"
            )
    return True


@parametrize_dashboards
def test_the_dashboard_matches_grafanas_schema(board):
    assert_valid_schema(board)


@pytest.mark.parametrize(
    "fault", [{"titel": "x"}, {"title": 7}, {"options": {"graphMode": "nine"}}, {"targets": [{"exp": "up"}]}]
)
def test_the_schema_check_rejects_an_invalid_panel(fault):
    board = copy.deepcopy(DASHBOARDS["cassandra-auditor-overview"])
    board["panels"][1] |= fault
    with pytest.raises(AssertionError):
        assert_valid_schema(board)


@parametrize_dashboards
def test_the_dashboard_follows_the_rules_of_grafanas_linter(board):
    variables = {variable["name"]: variable for variable in board["templating"]["list"]}
    assert board["editable"] is False
    assert variables.pop("datasource")["query"] == "prometheus"
    assert all(variable["refresh"] == 2 for variable in variables.values())
    assert {
        name: variable["allValue"] for name, variable in variables.items() if variable.get("multi")
    } == ALL_AUDITORS_VARIABLES

    for panel in board["panels"]:
        if panel["type"] != "row":
            assert panel["title"] and panel["description"] and panel["targets"]
            assert panel["datasource"]["uid"] == "${datasource}"
            assert panel["fieldConfig"]["defaults"]["unit"] in UNITS

    for title, target in list_panel_queries(board):
        selectors = re.findall(r"(rate\()?(cassandra_auditor_\w+)(\{.*?\})?(\[.*?\])?", target["expr"])
        assert selectors, title
        for rate, name, matchers, window in selectors:
            assert all(f'{label}=~"${label}"' in matchers for label in ALL_AUDITORS_VARIABLES), title
            assert (rate, window) == (
                ("rate(", "[$__rate_interval]") if name.endswith("_total") else ("", "")
            )


def test_a_rate_spans_four_of_the_charts_scrapes_at_any_zoom():
    """Grafana's `$__rate_interval` is at least four times a query's minimum step."""
    scrape = yaml.safe_load((CHART / "values.yaml").read_text())["serviceMonitor"]["interval"]
    targets = [target for board in DASHBOARDS.values() for _, target in list_panel_queries(board)]
    assert {target["interval"] for target in targets if "rate(" in target["expr"]} == {scrape}


@parametrize_dashboards
def test_panels_fit_the_grid_and_do_not_overlap(board):
    cells = [
        cell
        for box in (panel["gridPos"] for panel in board["panels"])
        for cell in itertools.product(
            range(box["x"], box["x"] + box["w"]), range(box["y"], box["y"] + box["h"])
        )
    ]
    assert len(cells) == len(set(cells))
    assert max(x for x, _ in cells) == 23


def test_the_overview_links_to_the_table_dashboard():
    links = re.findall(r'"/d/([\w-]+)\?(.*?)"', json.dumps(DASHBOARDS["cassandra-auditor-overview"]))
    assert links
    for uid, parameters in links:
        variables = {variable["name"] for variable in DASHBOARDS[uid]["templating"]["list"]}
        assert (
            {"keyspace", "table", "cluster", "namespace", "job"}
            <= set(re.findall(r"var-(\w+)=", parameters))
            <= variables
        )


def test_no_panel_shows_a_value_without_an_auditor(tmp_path):
    with run_prometheus(tmp_path) as server:
        for board in DASHBOARDS.values():
            for title, target in list_panel_queries(board):
                assert server.query(target["expr"], keyspace="shop", table="events") == [], title


SEVERITY_ORDER = [
    ("critical", 11, 10),
    ("warning", 0, 10),
    ("warning", 50, 10),
    ("warning", 5, 10),
    ("warning", 11, 10),
    ("warning", 3, 0),
    ("info", 1e9, 10),
]


def build_extended_report():
    """Two findings of each check that names a kind or a column, and one of them silenced as well."""
    findings = tuple(
        Finding(
            "warning", "", "", {"elements": MeasuredValue(9, limit=5)}, check, "shop", "events", kind=kind
        )
        for check in ("costly-query", "large-cell", "compaction-debt", "schema-design")
        for kind in "ab"
    )
    tables = (TableProfile("shop", "events", disk_bytes=10**9, partition_count=1000),)
    return Report(0, ClusterSummary("Shop"), findings=findings, silenced=findings[:1], tables=tables)


@pytest.fixture(scope="module")
def scraped_prometheus(tmp_path_factory):
    """One Prometheus for all the auditors, since it takes five seconds to find its targets."""
    registry = CollectorRegistry()
    names = "findings", "finding_value", "finding_limit"
    gauges = [Gauge(f"cassandra_auditor_{n}", n, ["table", "severity"], registry=registry) for n in names]
    for index, (severity, *values) in enumerate(SEVERITY_ORDER):
        for gauge, value in zip(gauges, [1, *values], strict=True):
            gauge.labels(index, severity).set(value)
    with (
        serve_metrics(generate_latest(registry)) as ranked_address,
        serve_metrics(metrics.render_report_metrics(reports.build_stale_report(), 1000)) as stale_address,
        serve_metrics(metrics.render_report_metrics(build_extended_report(), 1000)) as extended_address,
        run_prometheus(
            tmp_path_factory.mktemp("scraped"),
            auditors=[
                ranked_address,
                stale_address,
                *((extended_address, {"namespace": name}) for name in ("eu", "us")),
            ],
        ) as server,
    ):
        wait_until("every scrape", lambda: len(server.query("up == 1")) == 4)
        yield SimpleNamespace(query=server.query, ranked=ranked_address, aged=stale_address)


def test_findings_rank_by_severity_and_then_by_distance_from_the_limit(scraped_prometheus):
    queries = list_panel_queries(DASHBOARDS["cassandra-auditor-overview"])
    rank = next(target["expr"] for title, target in queries if title == "Findings, worst first")
    ranked = scraped_prometheus.query(f"sort_desc({rank})", instance=scraped_prometheus.ranked)
    assert [int(sample["metric"]["table"]) for sample in ranked] == list(range(len(SEVERITY_ORDER)))


def test_panels_show_the_metrics_that_are_absent_when_healthy(scraped_prometheus):
    results = [
        scraped_prometheus.query(
            target["expr"], instance=scraped_prometheus.aged, keyspace="shop", table="readings"
        )
        for board in DASHBOARDS.values()
        for _, target in list_panel_queries(board)
        if any(name in target["expr"] for name in METRICS_ABSENT_WHEN_HEALTHY)
    ]
    assert [max(float(sample["value"][1]) for sample in result) for result in results] == [9 * 86400, 2] * 2


def test_panels_show_statements_values_compaction_design_sizes_and_silences(scraped_prometheus):
    shown = {
        title: len(scraped_prometheus.query(target["expr"], namespace="eu", keyspace="shop", table="events"))
        for board in DASHBOARDS.values()
        for title, target in list_panel_queries(board)
        if any(name in target["expr"] for name in METRICS_ABSENT_IN_DEMO)
    }
    assert shown == {
        **dict.fromkeys(("Costly statements", "Large values and collections", "Compaction debt"), 2),
        **dict.fromkeys(("Faults of design", "Silenced findings", "Size on disk", "Partitions"), 1),
    }


def test_two_releases_of_one_name_in_two_namespaces_share_no_line_or_row(scraped_prometheus):
    compared = set()
    for board in DASHBOARDS.values():
        for panel in board["panels"]:
            for target in panel["targets"] if panel["type"] in ("timeseries", "table") else ():
                one, both = (
                    scraped_prometheus.query(
                        target["expr"], namespace=namespaces, keyspace="shop", table="events"
                    )
                    for namespaces in ("eu", "eu|us")
                )
                if one:
                    assert len(both) == 2 * len(one), panel["title"]
                    compared.add(panel["title"])
    assert {"Findings, worst first", "Open findings", "Clusters", "Size on disk"} <= compared
