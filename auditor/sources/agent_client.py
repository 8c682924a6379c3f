"""HTTP client for the agent, which reads a node's SSTables."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar
from uuid import UUID

from pydantic import TypeAdapter

from auditor.config.sections import AddressTranslation, AgentSettings, format_http_origin, read_secret
from auditor.sstable.disk_usage import DISK_USAGE_PATH, DiskUsage
from auditor.sstable.measurement import MAX_TOKENS, MEASUREMENT_PATH, TableMeasurement
from auditor.sstable.metadata import CONTENTS_PATH, SSTableContents

T = TypeVar("T")

CONNECT_TIMEOUT_SECONDS = 3
RESPONSE_TIMEOUT_SECONDS = 90  # exceeds the agent's queue timeout plus all of its attempts
DISK_USAGE_TIMEOUT_SECONDS = 10  # the agent only lists directories
MAX_RESPONSE_BYTES = 2**22
_MEASUREMENT_ADAPTER, _CONTENTS_ADAPTER = TypeAdapter(TableMeasurement), TypeAdapter(SSTableContents)
_DISK_USAGE_ADAPTER = TypeAdapter(DiskUsage)


class AgentError(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class AgentUnreachableError(AgentError):
    """The agent did not respond, so requests for other tables would fail too."""


class AgentOutdatedError(AgentError):
    """The agent's version predates `DISK_USAGE_PATH`."""


class AgentClient:
    """A thread-safe client for the agents of all nodes."""

    def __init__(
        self, settings: AgentSettings, translate: Mapping[str, AddressTranslation] | None = None
    ) -> None:
        import urllib3  # slow to import, and most clusters have no agent

        self._settings, self._translations = settings, translate or {}
        self._http_error_type = urllib3.exceptions.HTTPError
        options = settings.tls.build_urllib3_options() if settings.tls else {}
        self._build_timeout = partial(urllib3.Timeout, connect=CONNECT_TIMEOUT_SECONDS)
        self._http = urllib3.PoolManager(maxsize=64, retries=False, **options)

    def close(self) -> None:
        self._http.clear()

    def measure_partitions(
        self,
        address: str,
        keyspace: str,
        table_id: UUID | str,
        min_size: int,
        tokens: Iterable[int] = (),
        with_ranges: bool = False,
    ) -> TableMeasurement:
        """Returns the partitions of `min_size` bytes or more, and those at `tokens`.

        If `with_ranges` is set, the result also has the bytes in each token range.
        """
        requested_tokens = sorted(set(tokens))
        if len(requested_tokens) > MAX_TOKENS:
            raise AgentError(f"ask for {MAX_TOKENS} tokens at most")
        parameters = {"keyspace": keyspace, "table_id": str(table_id), "min_size": str(min_size)}
        parameters |= {"tokens": ",".join(map(str, requested_tokens)), "ranges": json.dumps(with_ranges)}
        return self._fetch_document(address, MEASUREMENT_PATH, parameters, _parse_measurement)

    def read_contents(
        self, address: str, keyspace: str, table_id: UUID | str, gc_grace: int
    ) -> SSTableContents:
        parameters = {"keyspace": keyspace, "table_id": str(table_id), "gc_grace": str(gc_grace)}
        return self._fetch_document(address, CONTENTS_PATH, parameters, _CONTENTS_ADAPTER.validate_python)

    def read_disk_usage(self, address: str, keyspace: str, table_id: UUID | str, host_id: str) -> DiskUsage:
        def parse_disk_usage(document: Any) -> DiskUsage:
            return _DISK_USAGE_ADAPTER.validate_python({name: document[name] for name in DiskUsage._fields})

        fields = {"keyspace": keyspace, "table_id": str(table_id), "host_id": host_id}
        return self._fetch_document(address, DISK_USAGE_PATH, fields, parse_disk_usage)

    def _fetch_document(
        self, address: str, path: str, parameters: dict[str, str], parse: Callable[[Any], T]
    ) -> T:
        status, body = self._send_request(address, path, parameters)
        if status == 401:
            raise AgentError("the agent wants its bearer token in cassandra.agent.token_file")
        try:
            document = json.loads(body)
            if status != 200:
                error_type = AgentOutdatedError if (status, path) == (404, DISK_USAGE_PATH) else AgentError
                raise error_type(f"{document['error']:.200}")
            if document["format"] != 1:
                raise ValueError
            return parse(document)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise AgentError(f"the answer is not an agent's (HTTP {status})") from None

    def _send_request(self, address: str, path: str, fields: dict[str, str]) -> tuple[int, bytes]:
        translation, settings = self._translations.get(address) or AddressTranslation(), self._settings
        url = (
            format_http_origin(
                settings.tls, translation.host or address, translation.agent_port or settings.port
            )
            + path
        )
        timeout_seconds = DISK_USAGE_TIMEOUT_SECONDS if path == DISK_USAGE_PATH else RESPONSE_TIMEOUT_SECONDS
        timeout = self._build_timeout(read=timeout_seconds)
        try:
            with self._http.request(
                "GET",
                url,
                fields=fields,
                headers=self._build_auth_headers(),
                timeout=timeout,
                preload_content=False,
            ) as response:
                return response.status, response.read(MAX_RESPONSE_BYTES)
        except self._http_error_type as error:
            raise AgentUnreachableError(f"the agent did not answer ({type(error).__name__})") from None

    def _build_auth_headers(self) -> dict[str, Any]:
        """The file is read each time, so that a rotated token is picked up."""
        if not self._settings.token_file:
            return {}
        try:
            token = read_secret(self._settings.token_file).strip()
        except (OSError, ValueError):
            token = ""
        if not (token and token.isprintable()):
            raise AgentError("cassandra.agent.token_file cannot be read, or is not one line of text")
        return {"Authorization": f"Bearer {token}".encode()}


def _parse_measurement(document: Any) -> TableMeasurement:
    """Parses a measurement, ignoring fields that a newer agent may add."""
    fields = {name: document[name] for name in TableMeasurement._fields}
    fields["partitions"] = [
        (entry["token"], entry["bytes"], entry["sstables"]) for entry in fields["partitions"]
    ]
    measurement = _MEASUREMENT_ADAPTER.validate_python(fields)
    if any(a.end != b.start for a, b in pairwise(measurement.ranges)):
        raise ValueError
    return measurement
