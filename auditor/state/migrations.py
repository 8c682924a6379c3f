"""Converts the entries of formats 1 and 2 to the current format, from JSON to JSON.

Those formats were dumps of runtime classes that omitted defaults, so the names and defaults here are those of
the releases that wrote them. They must not follow a later rename. Fields that are not named are dropped.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Document = dict[str, Any]

_FORMAT_1_QUARANTINE_SECONDS = 3600
# Old coverage did not record its threshold. No setting reaches this one, so the range is due for a rescan.
_UNKNOWN_THRESHOLD = 2**62
_MEASURES = "rows", "bytes", "tombstones", "cell_bytes", "cell_elements", "growth"
_WORKLOAD_CLASSES = {
    "heat": "hot_keys",
    "leads": "metric_anomalies",
    "rechecks": "rechecks",
    "sweeps": "full_scans",
    "samples": "samples",
}
# The texts on which behaviour depended. Any other is kept as an unclassified reason.
_REASON_CODES = {
    "a partition is on the cluster's denylist (system_distributed.partition_denylist)": "denylisted_range",
    "a node went silent while reading it": "no_response",
}


def split_entry(kind: str, body: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the format 2 entries in an old entry. Format 1 had one, `memory`, for all the state of a table."""
    if kind != "memory":
        yield kind, body
        return
    for part_kind, part in _split_format_1(json.loads(body)):
        yield part_kind, json.dumps(part).encode()


def migrate_entry(kind: str, body: bytes) -> bytes:
    """Convert a format 2 entry. An unknown `kind` is left for the decoder to reject."""
    migrate = _MIGRATIONS.get(kind)
    return json.dumps(migrate(json.loads(body))).encode() if migrate else body


def _split_format_1(table_state: Document) -> Iterator[tuple[str, Document]]:
    duration = _FORMAT_1_QUARANTINE_SECONDS
    quarantines = [
        (token_range, until - duration, duration, reason.partition("because ")[2])
        for token_range, until, reason in table_state.get("quarantine", ())
    ]
    yield "safety", {"row_bytes": table_state.get("row_bytes", 100), "set_aside": quarantines}
    yield (
        "drift",
        _select_fields(table_state, comparisons=[])
        | {"whole_started": table_state.get("comparison_started", 0)},
    )
    yield "indexes", _select_fields(table_state, indexes={})
    partitions = table_state.get("partitions", {})
    for token, old in table_state.get("graves", {}).items():
        unsized = {"token": old["token"], "rows": old["live_rows"], "bytes": 0, "seen": old["seen"]}
        partition = partitions.setdefault(token, unsized | {"whole": old["exact"]})
        partition["tombstones"] = old | {"count": old["tombstones"]}
    scans = {
        name: scan
        | {"ended": max(scan["started"], table_state.get("visited_at", 0)) if scan["ended"] else None}
        for name in ("sweep", "last_sweep")
        if (scan := table_state.get(name))
    }
    yield "partitions", table_state | scans | {"partitions": partitions}


def _select_fields(old: Document, *required: str, **defaults: object) -> Document:
    """Return the fields that keep their name."""
    return {name: old[name] for name in required} | {
        name: old.get(name, value) for name, value in defaults.items()
    }


def _convert_array_to_object(items: list[Any], *required: str, **defaults: object) -> Document:
    """Convert an array to an object. Items that were added later have `defaults`."""
    return defaults | dict(zip((*required, *defaults), items, strict=False))


def _migrate_reason(text: str | None) -> Document | None:
    if text is None:
        return None
    if code := _REASON_CODES.get(text):
        return {"code": code, "parameters": {}, "text": text}
    return {"code": "unclassified", "parameters": {"text": text}, "text": text}


def _migrate_usage(old: Document) -> Document:
    return {
        "day": old.get("day", 0),
        "scanned_bytes": old.get("walked", {}),
        "scanned_bytes_by_class": {
            host_id: {_WORKLOAD_CLASSES[name]: count for name, count in counts.items()}
            for host_id, counts in old.get("by_lane", {}).items()
        },
    }


def _migrate_report(old: Document) -> Document:
    resolved = (
        _convert_array_to_object(items, "finding", "time", resolution="fixed")
        for items in old.get("resolved", ())
    )
    return _select_fields(old, "time", "cluster", "cost", error=None, history_since=None) | {
        "results": list(map(_migrate_result, old["results"])),
        "findings": list(map(_migrate_finding, old["findings"])),
        "silenced": list(map(_migrate_finding, old["silenced"])),
        "tables": list(map(_migrate_table_profile, old["tables"])),
        "full_scan_ends_at": old.get("sweep_ends"),
        "resolved": [entry | {"finding": _migrate_finding(entry["finding"])} for entry in resolved],
    }


def _migrate_result(old: Document) -> Document:
    return _select_fields(
        old, "check", "keyspace", "table", "outcome", coverage=None, as_of=None, owner=None
    ) | {
        "reason": _migrate_reason(old.get("reason")),
        "complete_at": old.get("whole_at"),
    }


def _migrate_finding(old: Document) -> Document:
    nullable = ("table", "token", "token_range", "index", "operation", "confirm", "source", "first_seen",
                "last_measured", "kind", "column", "statement", "owner")  # fmt: skip
    activity, mitigation, silence = old.get("activity"), old.get("first_aid"), old.get("silence")
    return {
        **_select_fields(
            old, "severity", "summary", "evidence", "check", "keyspace", **dict.fromkeys(nullable)
        ),
        **_select_fields(old, replicas=[], statements=[], history=[]),
        "remediation": old["remedy"],
        "examples": [
            _select_fields(example, "kind", "token", "confirm") for example in old.get("examples", ())
        ],
        "activity": activity
        and _convert_array_to_object(activity, "state", reads_per_second=None, writes_per_second=None),
        "mitigation": mitigation and _select_fields(mitigation, "text", commands=[]),
        "levels": [
            _convert_array_to_object(level, "time", "severity", "evidence") for level in old.get("levels", ())
        ],
        "silence": silence and _convert_array_to_object(silence, "reason", "until"),
    }


def _migrate_table_profile(old: Document) -> Document:
    node_fields = "node", "max_partition_bytes", "tombstones_per_read", "rows_per_read"
    return {
        **_select_fields(old, "keyspace", "table", id="", disk_bytes=None, owner=None),
        **_select_fields(old, partitions_by_rows=[], rows_per_value={}, drift={}),
        "nodes": [_convert_array_to_object(node, *node_fields) for node in old.get("nodes", ())],
        "scanned_ranges": old.get("swept", []),
        "quarantined_range_count": old.get("set_aside", 0),
        "partition_count": old.get("partitions"),
        "max_partition_bytes": old.get("largest_partition"),
        "disabled_checks": old.get("checks_off", []),
    }


def _migrate_safety(old: Document) -> Document:
    quarantines = (
        _convert_array_to_object(
            items, "token_range", "started_at", "duration_seconds", "cause", trip_count=0
        )
        for items in old.get("set_aside", ())
    )
    return {
        "quarantines": [entry | {"cause": _migrate_reason(entry["cause"])} for entry in quarantines],
        "max_fetch_size": old.get("page_limit"),
        "max_fetch_size_since": old.get("page_limit_since", 0),
        "row_bytes": old.get("row_bytes", 100),
        "denylisted_ranges": old.get("refused", []),
    }


def _migrate_partitions(old: Document) -> Document:
    """Unfinished searches and SSTable sizes are dropped: the next cycle derives them from node metrics again."""
    partitions, cells = old.get("partitions", {}), old.get("cells", {})
    scan, last_scan = old.get("sweep"), old.get("last_sweep")
    # Only the current scan's ranges get an entry. The others sort first, so the scan resumes where it stopped.
    coverage = (
        [
            (token_range, scan["started"], scan["started"], _UNKNOWN_THRESHOLD, "cql", None)
            for token_range in scan.get("visited", {}).get("spans", ())
        ]
        if scan
        else []
    )
    return {
        "partitions": {
            token: _migrate_partition(int(token), partitions.get(token, {}), cells.get(token))
            for token in partitions | cells
        },
        "coverage": dict.fromkeys(_MEASURES, coverage) if coverage else {},
        "full_scan": scan and _migrate_full_scan(scan),
        "last_full_scan": last_scan and _migrate_full_scan(last_scan),
        "lifetimes": old.get("lifetimes", []),
        "tombstone_ranges": [
            _convert_array_to_object(items, "token_range", "tombstone_count")
            for items in old.get("suspect_ranges", ())
        ],
        "size_anomalies": {},
        "tombstone_anomalies": {},
        "max_warned_tombstones": old.get("loudest", 0),
        "probed_tokens": old.get("hints_followed", {}),
        "sstable_sizes": None,
    }


def _migrate_full_scan(old: Document) -> Document:
    """The counts start again: without `live_bytes`, old ones would describe a table with no live data."""
    return {
        "started_at": old["started"],
        "start_token": old["start_token"],
        "table_totals": old.get("totals"),
        "ended_at": old.get("ended"),
        "scanned_bytes": old.get("walked", 0),
        "visited": [],
        "partitions_by_rows": [],
        "row_count": 0,
        "live_bytes": 0,
        "max_partition_bytes": 0,
        "row_counts": {},
        "stop_reason": None,
    }


def _migrate_partition(token: int, old: Document, cells: Document | None) -> Document:
    """Merge the old records of one token: its size and tombstones, and its large cells."""
    values: Document = {}
    if old:
        is_complete = old.get("whole", True)
        values["rows"] = _create_bounded_value(old["rows"], old["seen"], is_complete)
        # Unless every row was read, the size was extrapolated from a sample and is no upper bound.
        values["bytes"] = _create_bounded_value(
            old["bytes"], old["seen"], is_complete and old.get("weighed", False)
        )
    if tombstones := old.get("tombstones") or {}:
        values["tombstones"] = _create_bounded_value(
            tombstones["count"], tombstones["seen"], tombstones.get("exact", True)
        )
    large_cells = {
        column: _convert_array_to_object(size, "size_bytes", "element_count")
        for column, size in (cells or {}).get("columns", {}).items()
    }
    if cells and large_cells:
        for measure, name in ("cell_bytes", "size_bytes"), ("cell_elements", "element_count"):
            maximum = max(size[name] for size in large_cells.values())
            values[measure] = _create_bounded_value(maximum, cells["seen"], is_exact=False)
    return {
        "token": token,
        "values": values,
        "large_cells": large_cells,
        "stored_bytes": None,
        "writes": _select_fields(old, ttl=0, first_write=None, last_write=None, grew_at=None)
        | {
            "written_rows_per_day": old.get("written_per_day"),
            "clustered_rows_per_day": old.get("clustered_per_day"),
            "sizes": old.get("history", []),
        },
        "aborts": tombstones.get("aborts", False),
        "tombstone_cause": tombstones.get("cause", "deletes") if tombstones else None,
        "limitation": None,
        "scanned_at": 0,  # the old record lacks upper bounds, so the partition is due to be read again
        "table_totals": old.get("totals") or (cells or {}).get("totals"),
        "table_bytes": tombstones.get("disk", 0),
    }


def _create_bounded_value(value: int, measured_at: float, is_exact: bool) -> Document:
    return {"lower": value, "upper": value if is_exact else None, "source": "cql", "measured_at": measured_at}


def _migrate_traffic(old: Document) -> Document:
    return {
        "hot_keys": {
            operation: {
                "tokens": _migrate_hysteresis(history.get("keys", {})),
                "is_moving": history.get("moves", False),
            }
            for operation, history in old.get("episodes", {}).items()
        },
        "anti_patterns": _migrate_hysteresis(old.get("habits", {})),
    }


def _migrate_hysteresis(old: Document) -> Document:
    return {
        name: {"last_seen_at": value["last_hot"], "miss_count": value.get("misses", 0)}
        for name, value in old.items()
    }


def _migrate_drift(old: Document) -> Document:
    return {
        "comparisons": list(map(_migrate_comparison, old.get("comparisons", ()))),
        "full_comparison_started_at": old.get("whole_started", 0),
        "table_totals": old.get("totals"),
    }


def _migrate_comparison(old: Document) -> Document:
    return _select_fields(old, "time", copy_rows_checked=0, counts={}, coverage=0) | {
        "source_rows_checked": old.get("rows_checked", 0),
        "examples": [
            _convert_array_to_object(row, "kind", "in_copy", "token", key_hash_bits=None)
            for row in old.get("examples", ())
        ],
        "is_sample": old.get("sampled", False),
        "scanned_bytes": old.get("walked", 0),
        "previous_drifted_rows": old.get("before", 0),
        "limitation": _migrate_reason(old.get("doubt")),
        "design_effect": old.get("clump", 1),
    }


def _migrate_indexes(old: Document) -> Document:
    return {
        "indexes": {name: _migrate_cardinality(index) for name, index in old.get("indexes", {}).items()},
        "scanned_bytes": old.get("walked", 0),
        "table_totals": old.get("totals"),
    }


def _migrate_cardinality(old: Document) -> Document:
    return _select_fields(
        old, "time", "coverage", "rows_sampled", "table_rows", "rows_per_value", target=""
    ) | {
        "distinct_values": old["distinct"],
        "top_value_rows": old["commonest"],
        "top_value_share": old["commonest_share"],
    }


_MIGRATIONS: Mapping[str, Callable[[Document], Document]] = {
    "usage": _migrate_usage,
    "report": _migrate_report,
    "trend": lambda old: _select_fields(old, points=[]),
    "safety": _migrate_safety,
    "partitions": _migrate_partitions,
    "traffic": _migrate_traffic,
    "drift": _migrate_drift,
    "indexes": _migrate_indexes,
}
