"""JMX over HTTP, where the nodes run the Jolokia agent."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from auditor.client.errors import ErrorKind, ReadError
from auditor.config.sections import AddressTranslation, JolokiaSettings, format_http_origin
from auditor.model.ring import Node
from auditor.model.schema import Table, TableName
from auditor.reasons import sources as reasons
from auditor.reasons.base import Reason
from auditor.sources.metrics import NodeMetricsSnapshot, ReadThresholds

TIMEOUT_SECONDS = 5
_METRICS_MBEAN_PREFIX = "org.apache.cassandra.metrics:type="
_STORAGE_SERVICE_MBEAN = "org.apache.cassandra.db:type=StorageService"
_FIELDS_BY_METRIC = {
    "MaxPartitionSize": {"Value": "max_partition_size"},
    "TotalDiskSpaceUsed": {"Count": "disk_bytes"},
    "LiveScannedHistogram": {"Max": "rows_max"},
    "TombstoneScannedHistogram": {
        "50thPercentile": "tombstones_median",
        "99thPercentile": "tombstones_p99",
        "Max": "tombstones_max",
    },
    "RangeLatency": {"Count": "scans", "Max": "has_recent_scans"},
    "ReadLatency": {"Count": "reads"},
    "WriteLatency": {"Count": "writes"},
}


class JolokiaClient:
    def __init__(
        self, settings: JolokiaSettings, translate: Mapping[str, AddressTranslation] | None = None
    ) -> None:
        import urllib3  # slow to import, and most clusters have no agent

        credentials, options = (
            settings.read_credentials(),
            settings.tls.build_urllib3_options() if settings.tls else {},
        )
        headers = urllib3.make_headers(basic_auth=credentials and ":".join(credentials))
        self._http = urllib3.PoolManager(timeout=TIMEOUT_SECONDS, retries=False, **options)
        self._headers, self._translations = headers, translate or {}
        self._http_error_type = urllib3.exceptions.HTTPError
        self._tls, self._port = settings.tls, settings.port

    def close(self) -> None:
        self._http.clear()

    def read_stats(self, node: Node) -> NodeMetricsSnapshot:
        reads = [
            build_read_request(f"{_METRICS_MBEAN_PREFIX}Table,keyspace=*,scope=*,name={name}", *attributes)
            for name, attributes in _FIELDS_BY_METRIC.items()
        ]
        results = self._fetch_verified_values(node, reads)
        if None in results:
            raise ReadError(ErrorKind.DENIED, reasons.JOLOKIA_READ_DENIED(subject="table metrics"))
        metrics: dict[TableName, dict[str, Any]] = defaultdict(dict)
        for columns, mbeans in zip(_FIELDS_BY_METRIC.values(), results, strict=True):
            for mbean, values in mbeans.items():
                name = dict(part.split("=") for part in mbean.partition(":")[2].split(","))
                metrics[name["keyspace"], name["scope"]].update(
                    {columns[attribute]: value or 0 for attribute, value in values.items()}
                )
        return NodeMetricsSnapshot.from_values(metrics)

    def read_pending_compactions(self, node: Node) -> int | None:
        (values,) = self.fetch_values(
            node, [build_read_request(f"{_METRICS_MBEAN_PREFIX}Compaction,name=PendingTasks", "Value")]
        )
        return values["Value"] if values else None

    def read_thresholds(self, node: Node) -> ReadThresholds:
        names = "TombstoneWarnThreshold", "TombstoneFailureThreshold"
        (values,) = self._fetch_verified_values(node, [build_read_request(_STORAGE_SERVICE_MBEAN, *names)])
        if values is None:
            raise ReadError(ErrorKind.DENIED, reasons.JOLOKIA_READ_DENIED(subject="thresholds"))
        return ReadThresholds(values[names[0]], values[names[1]])

    def read_max_heap(self, node: Node) -> int | None:
        """Return the JVM's maximum heap in bytes, or None if it is undefined or the access policy hides it."""
        (values,) = self._fetch_verified_values(
            node, [build_read_request("java.lang:type=Memory", "HeapMemoryUsage")]
        )
        max_bytes: int = values["HeapMemoryUsage"]["max"] if values else 0
        return max_bytes if max_bytes > 0 else None

    def read_data_directory_count(self, node: Node) -> int | None:
        # From 4.0 the second also lists local_system_data_file_directory.
        names = "NonLocalSystemKeyspacesDataFileLocations", "AllDataFileLocations"
        responses = self._fetch_verified_values(
            node, [build_read_request(_STORAGE_SERVICE_MBEAN, name) for name in names]
        )
        locations = (response[name] for name, response in zip(names, responses, strict=True) if response)
        return next((len(paths) for paths in locations if isinstance(paths, list)), None)

    def fetch_values(self, node: Node, requests: list[dict[str, Any]]) -> list[Any]:
        return [response.get("value") for response in self.send_requests(node, requests)]

    def send_requests(self, node: Node, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
        translation = self._translations.get(node.address) or AddressTranslation()
        origin = format_http_origin(
            self._tls, translation.host or node.address, translation.jolokia_port or self._port
        )
        # A policy with <strict-checking/> refuses a request that names no origin.
        headers = self._headers | {"Origin": origin}
        try:
            response = self._http.request("POST", f"{origin}/jolokia/", json=requests, headers=headers)
            responses = _parse_json(response.data) if response.status == 200 else None
        except (self._http_error_type, ValueError) as error:
            raise ReadError(ErrorKind.UNREACHABLE, _classify_connection_error(origin, error)) from None
        if not isinstance(responses, list):
            raise ReadError(ErrorKind.DENIED, _classify_http_error(origin, response.status, responses))
        return responses

    def _fetch_verified_values(self, node: Node, requests: list[dict[str, Any]]) -> list[Any]:
        """Fetches the values and verifies the host id, unless the access policy hides it.

        A wrong address translation must not attribute one node's metrics to another.
        """
        identity, *values = self.fetch_values(
            node, [build_read_request(_STORAGE_SERVICE_MBEAN, "LocalHostId"), *requests]
        )
        if identity and identity["LocalHostId"] != node.id:
            raise ReadError(ErrorKind.DENIED, reasons.JOLOKIA_WRONG_NODE(node=node.address))
        return values


def _classify_connection_error(origin: str, error: Exception) -> Reason:
    if isinstance(error.__cause__, ConnectionRefusedError):
        return reasons.JOLOKIA_CONNECTION_REFUSED(origin=origin)
    if "certificate verify failed" in str(error):
        return reasons.JOLOKIA_CERTIFICATE_REJECTED(origin=origin)
    return reasons.JOLOKIA_UNREACHABLE(origin=origin, exception=type(error).__name__)


def _classify_http_error(origin: str, status: int, response: Any) -> Reason:
    """Returns the reason for an HTTP error. Some versions respond 200 with the real status in the body."""
    status = (
        response["status"]
        if isinstance(response, dict) and isinstance(response.get("status"), int)
        else status
    )
    by_status = {401: reasons.JOLOKIA_UNAUTHORIZED(), 403: reasons.JOLOKIA_FORBIDDEN(origin=origin)}
    return by_status.get(status) or reasons.JOLOKIA_HTTP_ERROR(status=status)


def _parse_json(body: bytes) -> Any:
    """Parses JSON, fixing Jolokia 2's control character escapes, which use : to ? for hex digits a to f."""

    def fix_escape(escape: re.Match[bytes]) -> bytes:
        return escape[1] + b"%x" % (escape[2][0] - ord("0")) if escape[1] else escape[0]

    return json.loads(re.sub(rb"\\\\|(\\u00[01])([:-?])", fix_escape, body))


def format_table_metric_mbean(table: Table, name: str) -> str:
    return f"{_METRICS_MBEAN_PREFIX}Table,keyspace={table.keyspace},scope={table.name},name={name}"


def build_read_request(mbean: str, *attributes: str) -> dict[str, Any]:
    return {"type": "read", "mbean": mbean, "attribute": attributes}
