"""A minimal client of protocol v4 that runs one prepared statement.

The driver spends most of a core on 5,000 requests a second. This sends a burst in one write and never
decodes a row, which leaves the core to the server.
"""

import socket
import struct

from cassandra import ConsistencyLevel

from tests.lab.addresses import CQL_PORT

TIMEOUT_SECONDS = 5
_HEADER = struct.Struct(">BBhBi")  # version, flags, stream, opcode, length
_ERROR, _STARTUP, _AUTHENTICATE, _PREPARE, _EXECUTE, _AUTH_RESPONSE = 0x00, 0x01, 0x03, 0x09, 0x0A, 0x0F
_VALUES_AND_NO_METADATA = 0x03
_UNPREPARED = (0x2500).to_bytes(4)


class WireConnection:
    """A connection to one node."""

    def __init__(self, connection_options, address, cql):
        self.socket = socket.create_connection((address, CQL_PORT), TIMEOUT_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context := connection_options.build_ssl_context():
            self.socket = context.wrap_socket(self.socket, server_hostname=address)
        self._buffer = bytearray()
        opcode, _ = self._send_request(
            _STARTUP, b"\0\1" + _encode_string(b"CQL_VERSION") + _encode_string(b"3.0.0")
        )
        if opcode == _AUTHENTICATE:
            self._send_request(
                _AUTH_RESPONSE, _encode_value("\0{}\0{}".format(*connection_options.login).encode())
            )
        self._cql, self._statement_id = cql, None

    def send(self, requests):
        """Sends one execution for each list of serialised values."""
        if not self._statement_id:
            _, prepared = self._send_request(_PREPARE, _encode_value(self._cql.encode()))
            self._statement_id = prepared[4 : 6 + int.from_bytes(prepared[4:6])]  # with its length
        options = struct.pack(">HBH", ConsistencyLevel.LOCAL_ONE, _VALUES_AND_NO_METADATA, len(requests[0]))
        bodies = (self._statement_id + options + b"".join(map(_encode_value, values)) for values in requests)
        self.socket.sendall(
            b"".join(_encode_frame(_EXECUTE, body, stream) for stream, body in enumerate(bodies))
        )

    def receive(self):
        """Reads once, and returns the error message, or None, of each reply that this completed."""
        errors = [body if opcode == _ERROR else None for opcode, body in self._read()]
        if any(error and error.startswith(_UNPREPARED) for error in errors):
            self._statement_id = None  # nodes forget statements, after a schema change for one
        return [error and _decode_error_message(error) for error in errors]

    def _send_request(self, opcode, body):
        self.socket.sendall(_encode_frame(opcode, body))
        while not (replies := self._read()):
            pass
        if replies[0][0] == _ERROR:
            raise ConnectionError(_decode_error_message(replies[0][1]))
        return replies[0]

    def _read(self):
        if not (received := self.socket.recv(1 << 18)):
            raise ConnectionError("the node closed the connection")
        buffer, replies = self._buffer, []
        buffer += received
        while len(buffer) >= _HEADER.size:
            *_, opcode, length = _HEADER.unpack_from(buffer)
            end = _HEADER.size + length
            if len(buffer) < end:
                break
            replies.append((opcode, bytes(buffer[_HEADER.size : end])))
            del buffer[:end]
        return replies


def _encode_frame(opcode, body, stream=0):
    return _HEADER.pack(4, 0, stream, opcode, len(body)) + body


def _decode_error_message(error):
    return error[6 : 6 + int.from_bytes(error[4:6])].decode()


def _encode_string(text):
    return len(text).to_bytes(2) + text


def _encode_value(value):
    return b"\xff\xff\xff\xff" if value is None else len(value).to_bytes(4) + value
