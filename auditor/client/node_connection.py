"""The connection to one node. Verifies the cluster name and host id on every connect."""

import threading
from collections.abc import Mapping
from contextlib import suppress

from auditor.client.driver import ConnectionFactory, CqlConnection
from auditor.client.endpoints import Endpoint, NodeRow
from auditor.client.error_classifier import describe_connection_error
from auditor.client.errors import ErrorKind, ReadError
from auditor.reasons import reads
from auditor.reasons.base import Reason

IDENTITY_QUERY = (
    "SELECT cluster_name, host_id, data_center, rack, release_version FROM system.local WHERE key = 'local'"
)
MAX_RECONNECT_DELAY_SECONDS = 30


class NodeConnection:
    def __init__(
        self, factory: ConnectionFactory, cluster: str, record: NodeRow, endpoints: Mapping[Endpoint, str]
    ) -> None:
        """`endpoints` are tried in order.

        Each maps to the address that identifies the node when it is used.
        """
        self._factory, self._cluster_name, self._endpoints = factory, cluster, endpoints
        self.node_row = dict(record)  # updated from the node's own system.local, which overrides the peer row
        self.endpoint = next(iter(endpoints))
        self.failure_reason: Reason | None = None
        self._connection: CqlConnection | None = None
        self._closed = threading.Event()

    @property
    def address(self) -> str:
        return self._endpoints[self.endpoint]

    def get_connection(self) -> CqlConnection:
        if not self._connection or self._connection.is_closed:
            raise ReadError(ErrorKind.UNREACHABLE, self.failure_reason)
        return self._connection

    def open(self, verified_connections: Mapping[Endpoint, CqlConnection]) -> None:
        """Connects, reusing an entry of `verified_connections` when its endpoint is tried."""
        if not self._try_endpoints(verified_connections):
            self._schedule_reconnect()

    def uses_connection(self, connection: CqlConnection) -> bool:
        return connection is self._connection

    def close(self) -> None:
        self._closed.set()
        if self._connection:
            self._connection.close()

    def _try_endpoints(self, verified_connections: Mapping[Endpoint, CqlConnection]) -> bool:
        failures = []
        for endpoint in self._endpoints:
            try:
                connection = verified_connections.get(endpoint) or self._verify_identity(
                    self._factory.connect(endpoint)
                )
            except Exception as error:  # a provider may raise anything
                is_read_error = isinstance(error, ReadError)
                failures.append(
                    f"{endpoint}: {error if is_read_error else describe_connection_error(self._factory.settings, error)}"
                )
                continue
            self.endpoint, self.failure_reason, self._connection = endpoint, None, connection
            connection.on_close = self._schedule_reconnect
            if self._closed.is_set():
                connection.close()
            elif connection.is_closed:  # closed before `on_close` was set
                self._schedule_reconnect()
            return True
        self.failure_reason = reads.CONNECTION_FAILED(errors="; ".join(failures))
        return False

    def _verify_identity(self, connection: CqlConnection) -> CqlConnection:
        try:
            (identity,) = connection.fetch_system_rows(IDENTITY_QUERY)
            expected = self.node_row.get("host_id") or identity["host_id"]
            if (identity["cluster_name"], identity["host_id"]) != (self._cluster_name, expected):
                raise ReadError(
                    ErrorKind.UNREACHABLE, reads.HOST_ID_MISMATCH(host_id=str(identity["host_id"]))
                )
        except BaseException:
            connection.close()
            raise
        self.node_row |= identity
        return connection

    def _schedule_reconnect(self) -> None:
        if not self._closed.is_set():
            with suppress(RuntimeError):  # Python is exiting
                threading.Thread(target=self._reconnect_with_backoff, daemon=True).start()

    def _reconnect_with_backoff(self) -> None:
        delay_seconds = 1
        while not self._closed.wait(delay_seconds) and not self._try_endpoints({}):
            delay_seconds = min(2 * delay_seconds, MAX_RECONNECT_DELAY_SECONDS)
