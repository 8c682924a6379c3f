"""Discovers the ring from a contact point, which may be a load balancer, and connects to each node."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from cassandra.metadata import MD5Token, Murmur3Token
from cassandra.protocol import InvalidRequestException

from auditor.client.driver import ConnectionFactory, CqlConnection
from auditor.client.endpoints import (
    Endpoint,
    NodeRow,
    get_native_address,
    get_native_port,
    translate_endpoints,
)
from auditor.client.error_classifier import describe_connection_error
from auditor.client.errors import ClusterError
from auditor.client.node_connection import NodeConnection
from auditor.client.server_types import detect_server_type
from auditor.config.sections import CassandraSettings
from auditor.model.ring import Node, Ring
from auditor.model.tokens import Partitioner, TokenRange

PARTITIONERS = {
    "Murmur3Partitioner": Partitioner(TokenRange(-(2**63), 2**63 - 1), Murmur3Token.hash_fn),
    "RandomPartitioner": Partitioner(TokenRange(-1, 2**127), MD5Token.hash_fn),
}
MAX_CONCURRENT_CONNECTS = 64  # connections that are being opened
UNKNOWN_LOCATION = "unknown"


class _ContactPoint(NamedTuple):
    endpoint: Endpoint
    connection: CqlConnection
    local_row: NodeRow
    peer_rows: Sequence[NodeRow]


def discover_cluster(
    settings: CassandraSettings, contact_points: Sequence[Endpoint], datacenter: str | None
) -> tuple[str, Ring, dict[str, NodeConnection]]:
    """Returns the cluster name, the ring, and the node connections by host id."""
    factory = ConnectionFactory(settings)
    contact_point = _connect_to_contact_point(factory, contact_points)
    with ExitStack() as on_failure:
        on_failure.callback(contact_point.connection.close)
        partitioner = _get_partitioner(contact_point.local_row)
        node_connections = _create_node_connections(factory, contact_point)
        for node_connection in node_connections:
            on_failure.callback(node_connection.close)
        with ThreadPoolExecutor(MAX_CONCURRENT_CONNECTS) as pool:
            verified_connections = [
                {contact_point.endpoint: contact_point.connection},
                *[{}] * len(node_connections),
            ]
            list(pool.map(NodeConnection.open, node_connections, verified_connections))
        if not node_connections[0].uses_connection(contact_point.connection):
            contact_point.connection.close()
        nodes = {node_connection: _build_node(node_connection) for node_connection in node_connections}
        # A stale peer row may claim its replacement's tokens, so connected nodes come last and override it.
        owners = {
            int(token): nodes[node_connection]
            for node_connection in sorted(
                node_connections, key=lambda node_connection: not node_connection.failure_reason
            )
            for token in node_connection.node_row["tokens"] or ()
        }
        hosts = {endpoint.host for endpoint in contact_points}
        contacted = [
            nodes[node_connections[0]],
            *(
                nodes[node_connection]
                for node_connection in node_connections
                if node_connection.endpoint.host in hosts
            ),
        ]
        releases = (
            re.findall(r"\d+", node_connection.node_row.get("release_version") or "")[:2]
            for node_connection in node_connections
        )
        ring = Ring(
            partitioner,
            owners,
            _resolve_local_datacenter(datacenter, contacted, owners.values()),
            min(tuple(map(int, release)) for release in releases),
            detect_server_type(contact_point.local_row),
            sorted(
                get_native_address(node_row) for node_row in contact_point.peer_rows if not node_row["tokens"]
            ),
        )
        by_id = {nodes[node_connection].id: node_connection for node_connection in node_connections}
        # A row without a host id led to a node twice.
        for node_connection in set(node_connections) - set(by_id.values()):
            node_connection.close()
        on_failure.pop_all()
    return contact_point.local_row["cluster_name"], ring, by_id


def _connect_to_contact_point(
    factory: ConnectionFactory, contact_points: Sequence[Endpoint]
) -> _ContactPoint:
    settings, causes = factory.settings, []
    for endpoint in contact_points:
        try:
            with ExitStack() as on_failure:
                connection = factory.connect(endpoint)
                on_failure.callback(connection.close)
                (local_row,) = connection.fetch_system_rows("SELECT * FROM system.local WHERE key = 'local'")
                contact_point = _ContactPoint(endpoint, connection, local_row, _read_peers(connection))
                on_failure.pop_all()
                return contact_point
        except Exception as error:  # a provider may raise anything
            causes.append(describe_connection_error(settings, error))
    cause = "; ".join(dict.fromkeys(causes)) or "the name does not resolve"
    raise ClusterError(f"cannot connect to {', '.join(settings.hosts)} on port {settings.port}: {cause}")


def _read_peers(connection: CqlConnection) -> Sequence[NodeRow]:
    try:
        return connection.fetch_system_rows("SELECT * FROM system.peers_v2")
    except InvalidRequestException:  # before 4.0
        return connection.fetch_system_rows("SELECT * FROM system.peers")


def _get_partitioner(local_row: NodeRow) -> Partitioner:
    name = local_row["partitioner"].rpartition(".")[2]
    if name not in PARTITIONERS:
        raise ClusterError(f"the cluster uses {name}; only {' and '.join(PARTITIONERS)} can be audited")
    return PARTITIONERS[name]


def _create_node_connections(
    factory: ConnectionFactory, contact_point: _ContactPoint
) -> list[NodeConnection]:
    """Returns a connection for each node, starting with the node behind `contact_point`."""
    settings, local_row, endpoint = factory.settings, contact_point.local_row, contact_point.endpoint
    address = get_native_address(local_row) or endpoint.host
    # A node advertises only its plaintext port. If it was reached on another (TLS), try that for its peers.
    other_port = address == endpoint.host and get_native_port(local_row) != endpoint.port

    def get_endpoints(node_row: NodeRow) -> dict[Endpoint, str]:
        ports = [endpoint.port] * other_port + [get_native_port(node_row), settings.port]
        return dict.fromkeys(
            translate_endpoints(settings, get_native_address(node_row), ports), get_native_address(node_row)
        )

    rows: dict[object, list[NodeRow]] = defaultdict(list)  # a node that has moved may have two
    for node_row in contact_point.peer_rows:
        if node_row["tokens"] and node_row["host_id"] != local_row["host_id"]:
            rows[node_row["host_id"] or get_native_address(node_row)].append(node_row)
    if not rows and address not in settings.translate:
        local_endpoints = {endpoint: endpoint.host}  # the only node, perhaps behind a mapped port
    else:
        # Try the contact point last unless it is an advertised endpoint: it may route to another node later.
        advertised = get_endpoints(local_row) if get_native_address(local_row) else {}
        local_endpoints = dict.fromkeys(
            [*(endpoint if item[:2] == endpoint[:2] else item for item in advertised), endpoint], address
        )
    peers = (
        (host_rows[0], dict(item for node_row in host_rows for item in get_endpoints(node_row).items()))
        for host_rows in rows.values()
    )
    return [
        NodeConnection(factory, local_row["cluster_name"], *item)
        for item in [(local_row, local_endpoints), *peers]
    ]


def _build_node(node_connection: NodeConnection) -> Node:
    node_row = node_connection.node_row
    location = (node_row["data_center"] or UNKNOWN_LOCATION, node_row["rack"] or UNKNOWN_LOCATION)
    return Node(str(node_row["host_id"] or node_connection.address), node_connection.address, *location)


def _resolve_local_datacenter(
    requested: str | None, contacted: Collection[Node], nodes: Collection[Node]
) -> str:
    datacenters = sorted({node.datacenter for node in nodes})
    if not datacenters:
        raise ClusterError("no node owns a token yet")
    if requested is not None:
        if requested not in datacenters:
            raise ClusterError(
                f"there is no datacenter {requested}; the cluster has {', '.join(datacenters)}"
            )
        return requested
    choices = [
        name for name in datacenters if any(node.datacenter == name for node in contacted)
    ] or datacenters
    if len(choices) > 1:
        raise ClusterError(f"set cassandra.local_datacenter to one of {', '.join(choices)}")
    return choices[0]
