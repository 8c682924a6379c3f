"""Resolves the host and port at which a node is reachable."""

import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from auditor.config.sections import CassandraSettings

NodeRow = Mapping[str, Any]  # a row of system.local, system.peers or system.peers_v2

# Column names across Cassandra versions and DataStax Enterprise, in order of preference.
_ADDRESS_COLUMNS = "native_address", "native_transport_address", "rpc_address", "peer", "broadcast_address"
_PORT_COLUMNS = "native_port", "native_transport_port", "rpc_port"


class Endpoint(NamedTuple):
    host: str
    port: int
    certificate_name: str = ""  # an alternative to `host` for certificate verification

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def resolve_contact_points(settings: CassandraSettings) -> list[Endpoint]:
    """Resolves `settings.hosts`. A host name may resolve to many addresses, or to none."""
    endpoints = []
    for name in settings.hosts:
        with suppress(OSError, UnicodeError):
            for *_, (address, *_) in socket.getaddrinfo(name, settings.port, type=socket.SOCK_STREAM):
                endpoints.append(Endpoint(str(address), settings.port, name if name != address else ""))
    return endpoints


def get_native_address(node_row: NodeRow) -> str:
    """Returns the node's client address, or its internode address if that is a wildcard or absent."""
    return next(
        (node_row[name] for name in _ADDRESS_COLUMNS if node_row.get(name) not in (None, "0.0.0.0", "::")), ""
    )


def get_native_port(node_row: NodeRow) -> int | None:
    return next(filter(None, map(node_row.get, _PORT_COLUMNS)), None)


def translate_endpoints(
    settings: CassandraSettings, address: str, ports: Iterable[int | None]
) -> list[Endpoint]:
    translation = settings.translate.get(address)
    host, alias = (translation.host, address) if translation and translation.host else (address, "")
    return [
        Endpoint(host, port, alias)
        for port in dict.fromkeys([translation.port] if translation and translation.port else ports)
        if port
    ]
