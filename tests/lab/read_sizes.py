"""The server's own record of how large each read was. Cassandra 4.1 and later."""

from typing import NamedTuple

# Logs every read over 64 MiB, and aborts one over 80 MiB so that the node survives a failing test.
READ_THRESHOLDS = {
    "read_thresholds_enabled": True,
    "local_read_size_warn_threshold": "64MiB",
    "coordinator_read_size_warn_threshold": "64MiB",
    "local_read_size_fail_threshold": "80MiB",
    "coordinator_read_size_fail_threshold": "80MiB",
}
# The histograms are filled only if a threshold is set. No read reaches these, so they do not help the auditor.
READ_SIZE_TRACKING = {
    "read_thresholds_enabled": True,
    "local_read_size_warn_threshold": "64GiB",
    "coordinator_read_size_warn_threshold": "64GiB",
}
_THRESHOLD_MESSAGE = "local_read_size_(warn|fail)_threshold|exceeded the size (warning|failure)"


class ReadSizes(NamedTuple):
    """Lower bounds in bytes: histogram buckets are 20% apart. 0 if nothing was read."""

    replica: int
    coordinator: int


class ReadSizeMonitor:
    """Compares the LocalReadSize and CoordinatorReadSize histograms of a keyspace with their earlier values.

    LocalReadSize measures rows after the SSTables are merged, so it does not count overwritten versions.
    """

    def __init__(self, cluster, keyspace):
        self._nodes, self._keyspace = cluster.nodes, keyspace
        self.reset()

    def reset(self):
        self._baseline = self._read_histograms()

    def get_max_sizes(self):
        """The largest read on any node since the last reset."""
        return ReadSizes(
            *(
                max(map(_get_max_size, before, after))
                for before, after in zip(self._baseline, self._read_histograms(), strict=True)
            )
        )

    def _read_histograms(self):
        mbean = f"org.apache.cassandra.metrics:type=Keyspace,keyspace={self._keyspace},name="
        return [
            [node.call(mbean + name, "values") for node in self._nodes]
            for name in ("LocalReadSize", "CoordinatorReadSize")
        ]


def get_oversized_reads(cluster, keyspace):
    """The first node's log lines for reads over READ_THRESHOLDS."""
    return [
        line[:400] for line in cluster.nodes[0].find_log_lines(_THRESHOLD_MESSAGE) if f" {keyspace}." in line
    ]


def _get_max_size(counts_before, counts_after):
    """The lower bound of the highest bucket whose count rose. Offsets follow Cassandra's EstimatedHistogram."""
    max_size, lower_bound = 0, 0
    for before, after in zip(counts_before, counts_after, strict=True):
        if after > before:
            max_size = lower_bound + 1
        lower_bound = max(lower_bound + 1, int(lower_bound * 1.2 + 0.5))
    return max_size
