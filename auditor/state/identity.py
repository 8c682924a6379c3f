"""Tells whether a state file and a connection are of the same cluster."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

# Ids that unrelated clusters can share: Cassandra 6.0 derives host ids and table ids from a counter, and a
# version 3 UUID is a hash of a table's name (system tables, and `use_deterministic_table_id`).
_DETERMINISTIC_ID = re.compile(r"6d194555-f6eb-41d0-c000-|1b255f4d-ef25-40a6-|\w{8}-\w{4}-3")


@dataclass(frozen=True)
class ClusterIdentity:
    """Formats 1 and 2 stored no token, and a name only in their report; None matches any value."""

    name: str | None
    nodes: Mapping[str, int | None]  # each node's lowest token, by host id

    def __str__(self) -> str:
        name = f'"{self.name}"' if self.name else "an unknown name"
        if not self.nodes:
            return name
        host_id, token = min(self.nodes.items())
        return f"{name} (host id {host_id}" + (")" if token is None else f", lowest token {token})")

    def is_same_cluster(self, live: "ClusterIdentity", shared_table_ids: Collection[str]) -> bool:
        """A name alone proves nothing: "Test Cluster" is the default. Table ids outlast replaced nodes."""
        shared_host_ids = self.nodes.keys() & live.nodes.keys()
        if any(map(is_unique_id, shared_host_ids)):
            return True
        return self.name in (None, live.name) and (
            any(map(is_unique_id, shared_table_ids))
            or any(self.nodes[host_id] in (None, live.nodes[host_id]) for host_id in shared_host_ids)
            or (not self.nodes and bool(shared_table_ids))
        )


def is_unique_id(uuid: str) -> bool:
    return not _DETERMINISTIC_ID.match(uuid)
