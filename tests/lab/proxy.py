"""A proxy in front of a node, which records each request and can inject network faults."""

import itertools
import queue
import socket
import struct
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

_HEADER = struct.Struct(">BBhBi")  # version, flags, stream, opcode, length
_ERROR, _QUERY = 0x00, 0x07
_OVERLOADED = struct.pack(">iH", 0x1001, 4) + b"busy"
_HAS_WARNING = 0x08  # among a reply's flags
_HAS_TIMESTAMP = 0x20  # among a query's
_INT_CELL = struct.Struct(">ii")  # length, value
_RING_PORT = 19042

DROP_REQUEST, OVERLOAD = "swallow", "overload"


class RecordedStatement(str):
    """The text of a query. Two that also have the same `arguments` are the same read."""

    arguments = b""  # its values, page size and paging state, as sent


@contextmanager
def start_proxies(cluster):
    """Yields {node: Proxy}. A client of one proxy discovers the other proxies, not the nodes."""
    with ExitStack() as stack:
        yield {node: stack.enter_context(Proxy(cluster, node)) for node in cluster.nodes}


class Proxy:
    """`rule` is called with each statement before it is forwarded, and may return DROP_REQUEST or OVERLOAD.

    Without a `node`, it proxies a single-node cluster.
    """

    def __init__(self, cluster, node=None):
        self._node = node
        self._target = (node or cluster.nodes[0]).address, cluster.port
        self._listener = socket.create_server((node.address, _RING_PORT) if node else ("127.0.0.1", 0))
        self._sockets = []
        address, self.port = self._listener.getsockname()
        self.cassandra = {"hosts": [address], "port": self.port}
        self.latency = 0  # seconds added to each round trip
        self.warnings = 0  # the number of replies with a warning
        self.rule = lambda cql: None
        self.rewrites = {}  # text in a reply -> what the client sees instead
        self.chunk = 1 << 16  # bytes of a reply in each write
        self.is_down = False
        self.statements, self.opcodes, self.versions, self.flags = [], set(), set(), set()
        self.consistencies = {}

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.drop_connections()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def drop_connections(self):
        """Drops every connection, and each new one until `is_down` is cleared."""
        self.is_down = True
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def find_statements(self, name):
        return [cql for cql in list(self.statements) if name in cql]

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as node:
            self._sockets += [client, node]
            for connection in (client, node):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            write_lock, replies = threading.Lock(), queue.SimpleQueue()
            threading.Thread(target=self._receive_replies, args=(node, replies), daemon=True).start()
            threading.Thread(
                target=self._send_replies, args=(replies, client, write_lock), daemon=True
            ).start()
            for header, body in () if self.is_down else _iter_frames(client):
                action = self._apply_rule(header, body)
                if action == OVERLOAD:
                    stream = _HEADER.unpack(header)[2]
                    with write_lock:
                        client.sendall(_HEADER.pack(0x84, 0, stream, _ERROR, len(_OVERLOADED)) + _OVERLOADED)
                elif action != DROP_REQUEST:
                    node.sendall(header + body)
            node.shutdown(socket.SHUT_RDWR)
            client.shutdown(socket.SHUT_RDWR)

    def _apply_rule(self, header, body):
        version, flags, _, opcode, _ = _HEADER.unpack(header)
        self.versions.add(version)
        self.flags.add(flags)
        self.opcodes.add(opcode)
        if opcode != _QUERY:
            return None
        end = 4 + int.from_bytes(body[:4])
        cql = RecordedStatement(body[4:end].decode())
        cql.arguments = body[end + 2 : -8 if body[end + 2] & _HAS_TIMESTAMP else None]
        self.statements.append(cql)
        self.consistencies[cql] = int.from_bytes(body[end : end + 2])
        return self.rule(cql)

    def _receive_replies(self, node, replies):
        # On another thread than `_send_replies`, so that the delays overlap, as on a high-latency link.
        with suppress(OSError):
            for header, body in _iter_frames(node):
                self.warnings += bool(_HEADER.unpack(header)[1] & _HAS_WARNING)
                body = self._rewrite_text(self._rewrite_ports(body))
                replies.put((time.monotonic() + self.latency, header[:-4] + len(body).to_bytes(4) + body))
        replies.put(None)

    def _rewrite_ports(self, body):
        """Replaces the nodes' ports in a reply with the ports of their proxies."""
        if self._node and (b"native_port" in body or b"rpc_port" in body):
            return body.replace(_INT_CELL.pack(4, self._target[1]), _INT_CELL.pack(4, self.port))
        return body

    def _rewrite_text(self, body):
        """Applies `rewrites` to length-prefixed text: column names (2-byte prefix) and values (4-byte)."""
        for pair in self.rewrites.items():
            body = body.replace(*(len(text).to_bytes(2) + text.encode() for text in pair))
        return body

    def _send_replies(self, replies, client, write_lock):
        with suppress(OSError):
            for send_at, frame in iter(replies.get, None):
                time.sleep(max(0, send_at - time.monotonic()))
                with write_lock:
                    for start in range(0, len(frame), self.chunk):
                        client.sendall(frame[start : start + self.chunk])
            client.shutdown(socket.SHUT_RDWR)  # as the node did


@contextmanager
def run_port_forwarder(*targets):
    """Yields a port of 127.0.0.1 that forwards connections round-robin to `targets`, each (address, port)."""

    def forward_bytes(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def serve_client(client, target):
        with suppress(OSError), client, socket.create_connection(target) as server:
            for connection in (client, server):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=forward_bytes, args=(server, client), daemon=True).start()
            forward_bytes(client, server)

    def accept_clients():
        with suppress(OSError):
            for target in itertools.cycle(targets):
                threading.Thread(
                    target=serve_client, args=(listener.accept()[0], target), daemon=True
                ).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_clients, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _iter_frames(connection):
    with connection.makefile("rb") as stream:
        while len(header := stream.read(_HEADER.size)) == _HEADER.size:
            yield header, stream.read(_HEADER.unpack(header)[-1])
