"""The hot-partition check: one partition key that takes a large share of a table's reads or writes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean, median, median_low

from auditor.checks.base import TIME_LIMIT_REASON, Check, CheckConfig, CheckConfigs, CheckResult, Limitation
from auditor.checks.context import CheckContext
from auditor.checks.traffic.key_samples import OPERATIONS, HotKey, OperationSamples
from auditor.checks.traffic.state import COLLECTOR_NAME, HotKeyState, TrafficSamples, TrafficState
from auditor.config.quantities import Count, Duration, Ratio
from auditor.model.normalized_statement import StatementOperation
from auditor.model.ring import Node
from auditor.model.schema import Table
from auditor.reasons import traffic as reasons
from auditor.remediation.partition_split import PartitionKeySplit, build_split_advice
from auditor.remediation.table_definition import Advice, round_up_to_power_of_two
from auditor.report.models import Finding, MeasuredValue
from auditor.sources.metrics import Operation

OVERLOAD_RATIO = 2  # times the median node's load
_REMEDIES = {
    "read": "Cache this partition in the application, or let concurrent readers share one request.",
    "conditional-write": "Have one process own the key and apply its changes in turn, or split what it guards over several keys. "
    "Retry after a random and growing pause. Do not cache it: a stale copy defeats the condition.",
}


class HotPartitionConfig(CheckConfig):
    min_rate: Count = 100
    min_share: Ratio = 0.1
    sample_for: Duration = 30
    sample_queries: bool = True  # whether `system_views.queries` may be polled


def evaluate_check(context: CheckContext, configs: CheckConfigs) -> CheckResult:
    config, samples = configs[HotPartitionConfig], context.table_state.get_or_create(TrafficSamples)
    hot_key_states = context.table_state.get_or_create(TrafficState).hot_keys
    if samples.sampled_at is None:
        return CheckResult(
            limitation=Limitation("unknown", context.collector_errors.get(COLLECTOR_NAME, TIME_LIMIT_REASON))
        )
    findings: list[Finding] = []
    limitations = [limitation] if (limitation := _check_missing_rates(context)) else []
    inconclusive_operations = set(OPERATIONS if limitations else ())
    for operation, operation_samples in samples.by_operation.items():
        if (
            (keys := operation_samples.find_hot_keys())
            and operation in hot_key_states
            and hot_key_states[operation].is_moving
        ):
            findings.append(
                _build_moving_key_finding(
                    _build_finding(context, operation_samples, keys[0], config), hot_key_states[operation]
                )
            )
        elif keys:
            findings += [_build_finding(context, operation_samples, key, config) for key in keys]
        elif operation_samples.limitation or not operation_samples.is_balanced():
            findings += (
                _iter_skew_findings(context, operation_samples) if operation not in hot_key_states else ()
            )
            limitations.append(_build_sampling_limitation(operation_samples))
            inconclusive_operations.add(operation)
    # The write phase of a conditional write would duplicate its finding.
    conditional_tokens = {finding.token for finding in findings if finding.operation == "conditional-write"}
    findings = [f for f in findings if f.operation != "write" or f.token not in conditional_tokens]
    limitation = max(
        limitations,
        key=lambda limitation: (not limitation.reason.type.is_permanent, limitation.outcome == "unknown"),
        default=None,
    )
    if limitation and any(finding.severity != "info" for finding in findings):
        limitation = Limitation("partial", limitation.reason)

    def is_unverified(previous: Finding) -> bool:
        operation = get_sampled_operation(previous)
        if previous.token in conditional_tokens or any(
            (get_sampled_operation(f), f.token) == (operation, previous.token) for f in findings
        ):
            return False
        hot_key_state = next(
            (hot_key_state for name, hot_key_state in hot_key_states.items() if name == operation), None
        )
        if hot_key_state and previous.severity != "info":
            return (
                previous.token is None if hot_key_state.is_moving else previous.token in hot_key_state.tokens
            )
        return operation in inconclusive_operations

    as_of = min(
        [
            samples.sampled_at,
            *(operation_samples.oldest_sample_at for operation_samples in samples.by_operation.values()),
        ]
    )
    return CheckResult(findings, limitation, as_of=as_of, unverified_predicate=is_unverified)


def get_sampled_operation(finding: Finding) -> Operation | None:
    """Returns the operation under which `finding` is sampled. A conditional write is sampled as a read."""
    if not finding.operation:
        return None
    return "write" if finding.operation == "write" else "read"


def _build_moving_key_finding(latest: Finding, hot_key_state: HotKeyState) -> Finding:
    summary = f"The hot key moves: {len(hot_key_state.tokens)} have taken turns lately. {latest.summary}"
    return replace(latest, summary=summary, token=None, key=None)


def _check_missing_rates(context: CheckContext) -> Limitation | None:
    """Returns a limitation if a replica has no request rates, since the table cannot then be shown idle."""
    nodes_without_rates = [
        node for node in context.placement.range_indexes_by_node if node not in context.table_metrics.rates
    ]
    if not nodes_without_rates:
        return None
    reason = context.table_metrics.missing_reasons.get(
        nodes_without_rates[0], reasons.REQUEST_RATES_PENDING()
    )
    return Limitation("partial" if context.table_metrics.rates else "unknown", reason)


def _build_sampling_limitation(operation_samples: OperationSamples) -> Limitation:
    if operation_samples.limitation:
        return Limitation(
            "partial" if operation_samples.sample_count else "unknown", operation_samples.limitation
        )
    if "Jolokia" in operation_samples.sources:
        return Limitation("partial", reasons.TOO_FEW_JOLOKIA_SAMPLES(operation=operation_samples.operation))
    return Limitation("partial", reasons.TOO_FEW_POLLED_REQUESTS(operation=operation_samples.operation))


def _build_finding(
    context: CheckContext, operation_samples: OperationSamples, key: HotKey, config: HotPartitionConfig
) -> Finding:
    operation, measured_values = _classify_operation(context, operation_samples, key.token), {}
    if key.share:
        share, low, high = (round(number, 3) for number in key.share)
        measured_values["share"] = MeasuredValue(
            share, "estimated", config.min_share, (low, high) if low < high else None
        )
    measured_values["requests_per_second"] = MeasuredValue(round(key.rate), "estimated", config.min_rate)
    measured_values["samples"] = MeasuredValue(key.sample_count)
    if skew := _measure_node_skew(context, operation_samples):
        measured_values["skew"] = MeasuredValue(skew[1])
    is_overloaded = _has_overloaded_replicas(context, key.token)
    remediation, statements = _build_remediation(context.table, operation, measured_values, config)
    return Finding(
        "critical" if is_overloaded else "warning",
        f"One key takes far more of this table's {operation.replace('-', ' ')}s than the others."
        + " They take turns on a partition, so they retry and time out long before its replicas are busy."
        * (operation == "conditional-write")
        + " Its replicas carry twice the load of the median node." * is_overloaded,
        remediation,
        measured_values,
        token=key.token,
        key=context.format_partition_key(key.token),
        operation=operation,
        replicas=context.get_replica_addresses(key.token),
        confirm=context.table.build_key_lookup_query(key.token),
        statements=statements,
        source=", ".join(sorted(operation_samples.sources)),
    )


def _has_overloaded_replicas(context: CheckContext, token: int) -> bool:
    """True if the replicas' mean load exceeds `OVERLOAD_RATIO` times the median of their datacenter.

    Datacenters are compared separately, since they often serve very different loads.
    """
    loads = context.table_metrics.node_request_rates
    replicas = [node for node in context.placement.get_replicas(token) if node in loads]
    for datacenter in {node.datacenter for node in replicas}:
        median_load = median(load for node, load in loads.items() if node.datacenter == datacenter)
        if (
            fmean(loads[node] for node in replicas if node.datacenter == datacenter)
            > OVERLOAD_RATIO * median_load
        ):
            return True
    return False


def _build_remediation(
    table: Table,
    operation: StatementOperation,
    measured_values: Mapping[str, MeasuredValue],
    config: HotPartitionConfig,
) -> Advice:
    if operation == "write":
        return build_split_advice(
            table, PartitionKeySplit(shard_count=compute_shard_count(measured_values, config))
        )
    return Advice(_REMEDIES[operation])


def compute_shard_count(measured_values: Mapping[str, MeasuredValue], config: HotPartitionConfig) -> int:
    """Returns the shard count (a power of two, at most 64) that brings each shard to half of `min_share`.

    Without a share, it brings each shard to `min_rate`.
    """
    if "share" in measured_values and config.min_share:
        return round_up_to_power_of_two(min(2 * measured_values["share"].value / config.min_share, 64))
    return round_up_to_power_of_two(
        min(measured_values["requests_per_second"].value / max(1, config.min_rate), 64)
    )


def _classify_operation(
    context: CheckContext, operation_samples: OperationSamples, token: int
) -> StatementOperation:
    """Returns the operation to report. A conditional write reads first, so it is sampled as a read."""
    is_conditional = token in operation_samples.contended_tokens or context.table_state.get_or_create(
        TrafficSamples
    ).workload.is_conditional("read")
    return (
        "conditional-write"
        if operation_samples.operation == "read" and is_conditional
        else operation_samples.operation
    )


def _measure_node_skew(
    context: CheckContext, operation_samples: OperationSamples
) -> tuple[Node, float] | None:
    """Returns the busiest node and its rate divided by its peers' median, if at least `OVERLOAD_RATIO`."""
    if not operation_samples.rates:
        return None
    busiest = max(operation_samples.rates, key=operation_samples.rates.__getitem__)
    peers = [
        getattr(rates, operation_samples.operation)
        for node, rates in context.table_metrics.rates.items()
        if node != busiest
        and node.datacenter == busiest.datacenter
        and node in context.placement.range_indexes_by_node
    ]
    ratio = operation_samples.rates[busiest] / max(1, median_low(peers)) if peers else 1
    return (busiest, round(ratio, 1)) if ratio >= OVERLOAD_RATIO else None


def _iter_skew_findings(context: CheckContext, operation_samples: OperationSamples) -> Iterator[Finding]:
    """Yields an info finding for uneven node load, for use when no hot key was identified."""
    if skew := _measure_node_skew(context, operation_samples):
        node, ratio = skew
        yield Finding(
            "info",
            f"One node serves far more of this table's {operation_samples.operation}s than its peers. No key could be named.",
            "Set cassandra.jolokia, or run `nodetool toppartitions` on that node.",
            {
                "skew": MeasuredValue(ratio, "measured", OVERLOAD_RATIO),
                "requests_per_second": MeasuredValue(round(operation_samples.rates[node])),
            },
            operation=operation_samples.operation,
            replicas=(node.address,),
            source="request counters",
        )


CHECK = Check("hot-partition", HotPartitionConfig, evaluate_check)
