"""A keyspace whose replication does not fit the cluster."""

from collections import Counter
from collections.abc import Iterator, Mapping

from auditor.checks.base import Check, CheckConfig, CheckConfigs, CheckResult
from auditor.checks.context import KeyspaceContext
from auditor.cql.text import quote_identifier, quote_string
from auditor.model.ring import Ring
from auditor.model.schema import Replication
from auditor.reasons.schema import SINGLE_NODE_CLUSTER
from auditor.report.models import Finding, MeasuredValue
from auditor.units import format_percentage

RECOMMENDED_REPLICATION_FACTOR = 3


class ReplicationConfig(CheckConfig):
    pass


def evaluate_check(context: KeyspaceContext, _: CheckConfigs) -> CheckResult | None:
    is_known_strategy = context.replication.strategy in ("SimpleStrategy", "NetworkTopologyStrategy")
    if not is_known_strategy or (context.name == "system_auth" and not context.uses_authentication):
        return None
    if len(context.ring.nodes) == 1:  # a development node, which is often given the production schema
        replica_count = sum(factor for _, factor in context.replication.factors)
        is_exact = replica_count == context.ring.count_local_replicas(context.replication)
        return CheckResult(note=None if is_exact else SINGLE_NODE_CLUSTER())
    if not (problems := list(_iter_problems(context))):
        return CheckResult()
    summary = " ".join(text for text, _ in problems)
    remediation, statements = _build_remediation(context)
    return CheckResult(
        [Finding("warning", summary, remediation, {"replicas": problems[0][1]}, statements=statements)]
    )


def _iter_problems(context: KeyspaceContext) -> Iterator[tuple[str, MeasuredValue]]:
    nodes = context.ring.nodes
    node_counts = Counter(node.datacenter for node in nodes)
    racks = {(node.datacenter, node.rack) for node in nodes}
    for datacenter, factor in context.replication.factors:
        available = len(nodes) if datacenter is None else node_counts[datacenter]
        if datacenter is None and len(racks) > 1:
            text = "SimpleStrategy ignores this cluster's datacenters and racks, so one outage can take every replica."
            yield text, MeasuredValue(factor)
        if factor > available:
            text = f"It asks for more replicas than {datacenter or 'the cluster'} has nodes."
            absent_text = f"It has replicas in {datacenter}, a datacenter that does not exist."
            yield text if available else absent_text, MeasuredValue(factor, limit=available)
    if len(context.ring.get_placement(context.replication).replica_sets[0]) == 1:
        auth_text = "Roles have one replica, so losing that node locks their users out."
        data_text = (
            "Each row has one replica, so it is unavailable while that node is down, and lost with its disk."
        )
        yield auth_text if context.name == "system_auth" else data_text, MeasuredValue(1, limit=2)


def _build_remediation(context: KeyspaceContext) -> tuple[str, tuple[str, ...]]:
    """Returns the remediation text and statements.

    A node that gains a token range serves it at once, with no rows. So no statement adds a replica, unless
    the keyspace has none.
    """
    ring, current, target = context.ring, context.replication, _choose_target_replication(context)
    replicas_by_datacenter = Counter(node.datacenter for node in ring.get_placement(current).replica_sets[0])
    if not replicas_by_datacenter:
        remediation = (
            "No node is a replica, so every read fails today. If the keyspace held data under an earlier "
            "setting, restore that setting. Otherwise run this statement."
        )
        return remediation, (_build_alter_keyspace_cql(context, target),)
    equivalent = _build_network_topology(replicas_by_datacenter)
    # Configured replicas that do not exist make ALL fail, so they must be removed first.
    has_missing_replicas = sum(factor for _, factor in current.factors) > replicas_by_datacenter.total()
    if _compute_moved_share(ring, current, equivalent) or (equivalent != target and not has_missing_replicas):
        return _describe_migration(context, target), ()
    remediation = "This statement leaves every row on the nodes that hold it now, so it needs no repair."
    if equivalent != target:
        remediation += f" Run it first. {_describe_migration(context, target)}"
    return remediation, (_build_alter_keyspace_cql(context, equivalent),)


def _describe_migration(context: KeyspaceContext, target: Replication) -> str:
    """Returns the steps to migrate to `target`.

    Every range keeps one replica, its first node in each datacenter, and a read at ALL includes it.
    """
    moved = format_percentage(_compute_moved_share(context.ring, context.replication, target))
    repair = f"run `nodetool repair --full {context.name}` on every node"
    warning = f"The setting to reach is {_format_replication_options(target)}. It gives {moved} of the ring new, empty replicas"
    if context.name == "system_auth":
        return (
            f"{warning}, so logins and permission checks can fail until they are repaired. In a maintenance "
            f"window, keep a superuser's session open, alter the keyspace, and at once {repair}."
        )
    return (
        f"{warning}, so an ALTER alone can make reads miss rows, even at QUORUM. With every node up: "
        f"(1) make all clients read and write at ALL, or stop them; (2) {repair}; (3) alter the keyspace; "
        f"(4) repair every node again; (5) put the clients back, and run `nodetool cleanup {context.name}`. "
        "Lightweight transactions ignore ALL, so stop those throughout."
    )


def _compute_moved_share(ring: Ring, old: Replication, new: Replication) -> float:
    """The share of the ring whose replicas differ."""
    before, after = ring.get_placement(old), ring.get_placement(new)
    full_range = ring.partitioner.full_range
    subranges = full_range.split_at(
        token_range.end for token_range in before.token_ranges + after.token_ranges
    )
    moved = (
        subrange
        for subrange in subranges
        if before.get_replicas(subrange.end) != after.get_replicas(subrange.end)
    )
    return sum(subrange.width for subrange in moved) / full_range.width


def _choose_target_replication(context: KeyspaceContext) -> Replication:
    node_counts = Counter(node.datacenter for node in context.ring.nodes)
    factors = dict(context.replication.factors)
    # A name that differs from a real datacenter's only in case was meant for it.
    misspelt = {name.lower(): factor for name, factor in factors.items() if name and name not in node_counts}
    target = {
        name: factors.get(name) or misspelt.get(name.lower()) or factors.get(None, 0) for name in node_counts
    }
    if sum(min(factor, node_counts[name]) for name, factor in target.items()) == 1:
        # Add replicas in the same datacenter if it has the nodes: another may not be allowed this data.
        target = {
            name: RECOMMENDED_REPLICATION_FACTOR
            for name, factor in target.items()
            if factor and node_counts[name] > 1
        }
    if context.name == "system_auth" or not any(target.values()):
        target = dict.fromkeys(node_counts, RECOMMENDED_REPLICATION_FACTOR)
    return _build_network_topology({name: min(factor, node_counts[name]) for name, factor in target.items()})


def _build_network_topology(factors: Mapping[str, int]) -> Replication:
    return Replication("NetworkTopologyStrategy", tuple(sorted(item for item in factors.items() if item[1])))


def _format_replication_options(replication: Replication) -> str:
    factors = "".join(f", {quote_string(name or '')}: {factor}" for name, factor in replication.factors)
    return f"{{'class': '{replication.strategy}'{factors}}}"


def _build_alter_keyspace_cql(context: KeyspaceContext, replication: Replication) -> str:
    return f"ALTER KEYSPACE {quote_identifier(context.name)} WITH replication = {_format_replication_options(replication)};"


CHECK = Check("replication", ReplicationConfig, evaluate_check, per_keyspace=True)
