"""Runs Cassandra's top-partition samplers through Jolokia."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

from auditor.cql.parsing import parse_key_string
from auditor.model.ring import Node
from auditor.model.schema import Table
from auditor.model.tokens import RawKey, deserialize_key
from auditor.sources.jolokia import JolokiaClient

SAMPLER_CAPACITY = 256

# What keys can be ranked by, and the sampler that does it. Rows and tombstones are from 5.0.
SAMPLER_NAMES = {
    "read": "READS",
    "write": "WRITES",
    "rows": "READ_ROW_COUNT",
    "tombstones": "READ_TOMBSTONE_COUNT",
    "write-bytes": "WRITE_SIZE",
    "contention": "CAS_CONTENTIONS",
}
MAX_VALUE_SAMPLERS = "rows", "tombstones"  # these report single reads, whereas the others report sums

TableSampler = tuple[Table, str]


class SamplerResult(NamedTuple):
    key_counts: Counter[RawKey | None]  # a lower bound on the requests for each top key
    unattributed_count: int  # the rest


def run_samplers(
    jolokia: JolokiaClient,
    node: Node,
    samplers: Sequence[TableSampler],
    seconds: float,
    wait: Callable[[float], object],
) -> list[SamplerResult]:
    """Runs `samplers` concurrently for `seconds`. A sampler that is already in use gives an empty result."""

    def start_samplers(*arguments: int) -> list[TableSampler]:
        calls = [_build_sampler_request("beginLocalSampling", *sampler, *arguments) for sampler in samplers]
        return list(
            compress(samplers, (response["status"] == 200 for response in jolokia.send_requests(node, calls)))
        )

    # 3.11 takes no duration.
    started = start_samplers(SAMPLER_CAPACITY, int(1000 * seconds)) or start_samplers(SAMPLER_CAPACITY)
    results = {}
    if started:
        wait(seconds)
        calls = [
            _build_sampler_request("finishLocalSampling", *sampler, SAMPLER_CAPACITY) for sampler in started
        ]
        names = [(table.id, kind) for table, kind in started]
        results = dict(zip(names, jolokia.fetch_values(node, calls), strict=True))
    return [_parse_sampler_result(table, kind, results.get((table.id, kind))) for table, kind in samplers]


def _build_sampler_request(name: str, table: Table, kind: str, *arguments: int) -> dict[str, Any]:
    mbean = f"org.apache.cassandra.db:type=Tables,keyspace={table.keyspace},table={table.name}"
    return {
        "type": "exec",
        "mbean": mbean,
        "operation": name,
        "arguments": [SAMPLER_NAMES[kind], *arguments],
    }


def _parse_sampler_result(table: Table, kind: str, result: Any) -> SamplerResult:
    entries = _flatten_entries(
        list(result["partitions"].values() if isinstance(result, Mapping) else result or ())
    )
    counts: Counter[RawKey | None] = Counter()
    for entry in entries:
        key, count = _parse_sampled_key(table, entry), entry["count"] - entry["error"]
        counts[key] = max(counts[key], count) if kind in MAX_VALUE_SAMPLERS else counts[key] + count
    return SamplerResult(counts, sum(entry["error"] for entry in entries))


def _flatten_entries(entries: list[Any]) -> list[Any]:
    """Flattens the samples, which 3.11 nests one level deep for each column."""
    return [
        leaf
        for entry in entries
        for leaf in (
            [entry] if "count" in entry and "error" in entry else _flatten_entries(list(entry.values()))
        )
    ]


def _parse_sampled_key(table: Table, entry: Mapping[str, Any]) -> RawKey | None:
    with suppress(ValueError):
        if "raw" in entry:
            return deserialize_key(bytes.fromhex(entry["raw"]), len(table.partition_key))
        return parse_key_string([column.type for column in table.partition_key], entry["value"])
    return None
