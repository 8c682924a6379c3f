"""The driver's connection, configured so that it neither overloads a node nor decodes user data.

Driver sessions are not used: they treat a contact point as a node, omit peers that they consider invalid, and
retry requests.
"""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from cassandra import ConsistencyLevel
from cassandra.cluster import DefaultConnection
from cassandra.connection import ConnectionBusy, ConnectionShutdown, DefaultEndPoint
from cassandra.cqltypes import BytesType
from cassandra.protocol import ProtocolHandler, QueryMessage, ResultMessage

from auditor.client.auth import create_auth_provider
from auditor.client.endpoints import Endpoint
from auditor.client.requests import CqlRequest, SystemQuery
from auditor.config.sections import CassandraSettings
from auditor.cql.cells import Row

# Every supported server speaks version 4. The driver's version 5 framing breaks
# when a socket read ends inside a segment header.
PROTOCOL_VERSION = 4
CONNECT_TIMEOUT_SECONDS = 5

ResponseCallback = Callable[[Any], None]  # gets the server's message, or an exception


class RawPage(list[Row]):
    """Undecoded rows, with their size on the wire and the types that would decode them."""

    size_bytes = 0
    column_types: Sequence[Any] = ()


class _RawResult(ProtocolHandler.message_types_by_opcode[ResultMessage.opcode]):  # type: ignore[misc]
    """Leaves cells undecoded. A driver decoding error would mark the node down and log the row."""

    column_metadata: list[Any]

    def recv_results_metadata(self, stream: Any, user_types: Any) -> None:
        super().recv_results_metadata(stream, user_types)
        self.declared_types = [column[3] for column in self.column_metadata]
        self.column_metadata = [(*column[:3], BytesType) for column in self.column_metadata]

    def recv_results_rows(self, stream: Any, *rest: Any) -> None:
        super().recv_results_rows(stream, *rest)
        self.parsed_rows: RawPage = RawPage(self.parsed_rows)
        self.parsed_rows.size_bytes, self.parsed_rows.column_types = stream.tell(), self.declared_types


class _RawHandler(ProtocolHandler):  # type: ignore[misc]
    message_types_by_opcode = ProtocolHandler.message_types_by_opcode | {ResultMessage.opcode: _RawResult}


def decode_rows(page: Any) -> list[tuple[Any, ...]]:
    decoders = [column_type.from_binary for column_type in page.column_types] if page else []
    return [
        tuple(decode(cell, PROTOCOL_VERSION) for decode, cell in zip(decoders, row, strict=True))
        for row in page
    ]


class RequestNotSentError(Exception):
    pass


class CqlConnection(DefaultConnection):  # type: ignore[misc]
    """A CQL connection that sends each request once and calls its callback exactly once."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.on_close: Callable[[], None] = lambda: None
        self._pending_callbacks: dict[object, ResponseCallback] = {}
        super().__init__(*arguments, **options)

    def send_request(self, request: CqlRequest[Any], seconds: float, callback: ResponseCallback) -> None:
        """Sends `request` unprepared, and passes the response or an exception to `callback`.

        Preparing would write to a system table and evict the application's prepared statements.
        """
        message = QueryMessage(
            request.cql,
            ConsistencyLevel.LOCAL_ONE,  # anything stronger can trigger read repair
            fetch_size=request.fetch_size,
            paging_state=request.paging_state,
        )
        message.query_params = request.values or None  # the protocol binds values to these statements too
        request_handle = object()
        self._pending_callbacks[request_handle] = callback
        timer = self.create_timer(
            seconds, partial(self._complete_request, request_handle, TimeoutError("timed out"))
        )

        def on_response(response: Any) -> None:
            timer.cancel()
            self._complete_request(request_handle, response)

        with self.lock:
            stream = self.get_request_id()
        try:
            self.send_msg(message, stream, on_response, decoder=_RawHandler.decode_message)
        except (ConnectionShutdown, ConnectionBusy):
            on_response(RequestNotSentError())

    def fetch_system_rows(self, cql: str) -> list[dict[str, Any]]:
        """Returns all rows of a small system table. Unpaged, so that no page size guardrail applies."""
        future: Future[Any] = Future()
        self.send_request(SystemQuery(cql, len), CONNECT_TIMEOUT_SECONDS, future.set_result)
        if isinstance(response := future.result(), Exception):
            raise response
        return [
            dict(zip(response.column_names, row, strict=True)) for row in decode_rows(response.parsed_rows)
        ]

    def close(self) -> None:
        if self.is_closed:
            return
        super().close()
        # Otherwise, if the node closes the connection during the handshake, the caller waits until the
        # timeout.
        self.last_error: Exception = self.last_error or ConnectionShutdown("the node hung up")
        self.connected_event.set()
        for request_handle in list(self._pending_callbacks):
            self._complete_request(request_handle, self.last_error)
        self.on_close()

    def _complete_request(self, request_handle: object, response: Any) -> None:
        if callback := self._pending_callbacks.pop(request_handle, None):  # a response can race its timeout
            callback(response)


class ConnectionFactory:
    """Opens connections. Reads the secrets and certificates once for all nodes."""

    def __init__(self, settings: CassandraSettings) -> None:
        # The driver logs the server's warnings, and even receive buffers, with the keys in them.
        logging.getLogger("cassandra").setLevel(logging.CRITICAL + 1)
        CqlConnection.initialize_reactor()
        self.settings, self._auth_provider = settings, create_auth_provider(settings)
        self._ssl_context = settings.tls and settings.tls.create_ssl_context()

    def connect(self, endpoint: Endpoint) -> CqlConnection:
        tls = self.settings.tls
        if tls and tls.server_name:
            return self._open_connection(endpoint, tls.server_name)
        try:
            return self._open_connection(endpoint, endpoint.host)
        except OSError as error:
            if not (endpoint.certificate_name and "certificate is not valid for" in str(error)):
                raise
            return self._open_connection(endpoint, endpoint.certificate_name)

    def _open_connection(self, endpoint: Endpoint, name: str) -> CqlConnection:
        connection: CqlConnection = CqlConnection.factory(
            DefaultEndPoint(endpoint.host, endpoint.port),
            CONNECT_TIMEOUT_SECONDS,
            protocol_version=PROTOCOL_VERSION,
            user_type_map={},  # without one, a reply that holds a user-defined type breaks the connection
            authenticator=self._auth_provider and self._auth_provider.new_authenticator(endpoint.host),
            ssl_context=self._ssl_context,
            ssl_options=self._ssl_context and {"server_hostname": name},
        )
        return connection
