"""Sends one request to one node."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from auditor.client.discovery import PARTITIONERS, discover_cluster
from auditor.client.driver import decode_rows
from auditor.client.endpoints import Endpoint, resolve_contact_points
from auditor.client.error_classifier import (
    classify_read_error,
    parse_denied_role,
    parse_fetch_size_limit,
    parse_tombstone_warning,
)
from auditor.client.errors import ClusterError, ErrorKind, ReadError
from auditor.client.requests import CqlRequest, CqlResponse, SystemQuery, T
from auditor.config.sections import CassandraSettings
from auditor.cql.text import quote_identifier
from auditor.model.ring import Node
from auditor.reasons import reads

__all__ = ["PARTITIONERS", "CqlClient", "connect", "parse_tombstone_warning"]

INITIAL_FETCH_SIZE = 100  # until the node's page size guardrails are known
MAX_FALLBACK_ENDPOINTS = 3  # each unresponsive endpoint costs a connection timeout


class _TimedMessage(NamedTuple):
    message: Any  # the server's response, or an exception
    elapsed_seconds: float


def connect(settings: CassandraSettings, previous_client: object) -> "CqlClient":
    """Connects to the cluster. If the contact points are down, tries the nodes of `previous_client`."""
    try:
        return CqlClient(settings)
    except ClusterError:
        if not isinstance(previous_client, CqlClient) or previous_client.settings != settings:
            raise
        fallback_endpoints = [
            endpoint
            for endpoint in previous_client.get_local_endpoints()
            if endpoint.host not in settings.hosts
        ]
        if not fallback_endpoints:
            raise
        with suppress(ClusterError):
            client = CqlClient(
                settings,
                random.sample(fallback_endpoints, min(len(fallback_endpoints), MAX_FALLBACK_ENDPOINTS)),
                previous_client.ring.datacenter,
            )
            if client.name == previous_client.name:  # the address may now belong to another cluster
                return client
            client.close()
        raise


class CqlClient:
    def __init__(
        self, settings: CassandraSettings, contact_points: Sequence[Endpoint] = (), datacenter: str = ""
    ) -> None:
        self.settings = settings
        self.system_query_count = 0
        self.fetch_size_limits: dict[str, int] = {}
        self._min_round_trip_seconds: dict[Node, float] = {}
        self._role, _ = settings.read_credentials() or ("anonymous", "")
        self.name, self.ring, self._node_connections = discover_cluster(
            settings,
            contact_points or resolve_contact_points(settings),
            datacenter or settings.local_datacenter,
        )

    def close(self) -> None:
        for node_connection in self._node_connections.values():
            node_connection.close()

    def get_local_endpoints(self) -> list[Endpoint]:
        return [self._node_connections[node.id].endpoint for node in self.ring.local_nodes]

    def send(self, node: Node, request: CqlRequest[T]) -> CqlResponse[T]:
        future: Future[_TimedMessage] = Future()
        self._start_request(node, request, future.set_result)
        return self._build_response(node, request, future.result())

    async def read(self, node: Node, request: CqlRequest[T]) -> CqlResponse[T]:
        future: Future[_TimedMessage] = Future()
        future.set_running_or_notify_cancel()  # a request in flight cannot be cancelled
        self._start_request(node, request, future.set_result)
        return self._build_response(node, request, await asyncio.wrap_future(future))

    def get_network_latency(self, node: Node) -> float:
        """Returns the minimum round-trip time to `node` so far, in seconds, as the network latency."""
        return self._min_round_trip_seconds.get(node, 0)

    def format_grant_statement(self, resource: str, permission: str = "SELECT") -> str:
        return f"GRANT {permission} ON {resource} TO {quote_identifier(self._role)};"

    def iter_system_rows(self, node: Node, cql: str) -> Iterator[tuple[Any, ...]]:
        """Yields the decoded rows of a system table.

        It holds no user rows, so the reads are not throttled.
        """
        paging_state = None
        while True:
            self.system_query_count += 1
            fetch_size = self.fetch_size_limits.get(node.id, INITIAL_FETCH_SIZE)
            try:
                response = self.send(
                    node, SystemQuery(cql, decode_rows, fetch_size=fetch_size, paging_state=paging_state)
                )
            except ReadError as error:
                if error.kind is not ErrorKind.TOO_LARGE or fetch_size == 1:
                    raise
                self.fetch_size_limits[node.id] = error.fetch_size_limit or fetch_size // 4 or 1
                continue
            if response.fetch_size_limit:
                self.fetch_size_limits[node.id] = response.fetch_size_limit
            yield from response.value
            if (paging_state := response.paging_state) is None:
                return

    def _start_request(
        self, node: Node, request: CqlRequest[T], callback: Callable[[_TimedMessage], None]
    ) -> None:
        if (
            not self.ring.is_cassandra
            and isinstance(request, SystemQuery)
            and "FROM system_views." in request.cql
        ):
            raise ReadError(ErrorKind.INVALID, reads.VIRTUAL_TABLES_UNSUPPORTED(server=self.ring.server_type))
        started = time.perf_counter()

        def on_response(message: Any) -> None:
            callback(_TimedMessage(message, time.perf_counter() - started))

        self._node_connections[node.id].get_connection().send_request(
            request, self.settings.request_timeout, on_response
        )

    def _build_response(self, node: Node, request: CqlRequest[T], outcome: _TimedMessage) -> CqlResponse[T]:
        message, seconds = outcome
        if isinstance(message, Exception):
            # A certificate or a provider logs in as a role that the settings do not name.
            self._role = parse_denied_role(message) or self._role
            raise classify_read_error(message)
        self._min_round_trip_seconds[node] = min(seconds, self._min_round_trip_seconds.get(node, seconds))
        page, warnings = message.parsed_rows, message.warnings or ()
        return CqlResponse(
            request.reduce(page),
            node,
            len(page),
            page.size_bytes,
            seconds,
            message.paging_state,
            parse_tombstone_warning(warnings),
            request.get_last_key(page),
            min(filter(None, (parse_fetch_size_limit(text, len(page)) for text in warnings)), default=None),
        )
