"""Verifies from the nodes' scan counters which replica served the auditor's reads."""

import asyncio
from collections.abc import Sequence

from auditor.model.ring import Node
from auditor.model.schema import Table
from auditor.sources.poller import MetricsPoller


class ReplicaReadVerifier:
    """Compares scan counters from before and after some reads. Create it before the reads.

    A coordinator may route a read to another replica, whose tombstone warning never reaches the client.
    """

    def __init__(self, poller: MetricsPoller, table: Table, nodes: Sequence[Node], since: float) -> None:
        self._poller, self._table_name, self._since = poller, table.full_name, since
        self._initial_unserved_counts = {
            node: poller.get_unserved_count(self._table_name, node) for node in nodes
        }

    async def get_confirmed_replicas(self, nodes: Sequence[Node] = ()) -> dict[Node, float | None]:
        """Return the maximum tombstones per read (None if unknown) of each node that served its reads."""
        nodes = nodes or list(self._initial_unserved_counts)
        scans = await asyncio.gather(
            *(self._poller.fetch_scan_metrics(self._table_name, node, self._since) for node in nodes)
        )
        confirmed: dict[Node, float | None] = {}
        for node, after in zip(nodes, scans, strict=True):
            before = self._initial_unserved_counts[node]
            if len(self._initial_unserved_counts) == 1 or (
                after and before is not None and after.unserved_count <= before
            ):
                confirmed[node] = after.max_tombstones if after else None
        return confirmed
