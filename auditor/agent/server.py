"""`agent`: serves tokens and sizes from one node's SSTables to the daemon. Never returns a key."""

import json
import re
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path
from typing import Any

from auditor.agent.throttle import ThrottledReadMeter
from auditor.config.sections import ServerSettings, split_address
from auditor.outputs.auth import BEARER_AUTH_CHALLENGE, create_server_tls_context, is_authorized
from auditor.outputs.listener import (
    JSON_CONTENT_TYPE,
    TEXT_CONTENT_TYPE,
    HttpListener,
    HttpRequest,
    HttpResponse,
)
from auditor.runtime.settings_loader import SettingsError
from auditor.sstable.component_file import SSTableReadError
from auditor.sstable.directories import describe_read_error
from auditor.sstable.disk_usage import (
    DISK_USAGE_PATH,
    SYSTEM_LOCAL_ID,
    DiskUsage,
    find_host_id,
    measure_directories,
)
from auditor.sstable.measurement import MAX_TOKENS, MEASUREMENT_PATH, TableMeasurement
from auditor.sstable.measurer import WORK_BUDGET_MICROSECONDS, TableMeasurer, WorkLimitError
from auditor.sstable.metadata import CONTENTS_PATH, read_contents
from auditor.sstable.search import SSTableReadTimeout

MAX_CONCURRENT_REQUESTS = 8  # one is processed, and the others are queued
QUEUE_TIMEOUT_SECONDS = 30
# (work budget, timeout in seconds). On a slow disk, the second attempt gives a coarser result.
ATTEMPT_BUDGETS = (WORK_BUDGET_MICROSECONDS, 30), (WORK_BUDGET_MICROSECONDS // 30, 20)


class _AgentHttpError(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class AgentServer:
    def __init__(self, data_dirs: Sequence[Path], settings: ServerSettings, intensity: float) -> None:
        if not intensity:
            raise SettingsError("the agent needs an intensity above 0")
        self._data_dirs, self._settings = sorted({directory.resolve() for directory in data_dirs}), settings
        self._meter = ThrottledReadMeter(intensity)
        self._measurer = TableMeasurer(self._meter)
        self._request_semaphore, self._work_lock = (
            threading.Semaphore(MAX_CONCURRENT_REQUESTS),
            threading.Lock(),
        )

    def listen(self) -> HttpListener:
        address, tls = self._settings.listen, self._settings.tls
        try:
            context = create_server_tls_context(tls.cert_file, tls.key_file) if tls else None
        except ValueError as error:
            raise SettingsError(f"server.tls: {error}") from None
        try:
            return HttpListener(*split_address(address), context, self._handle_request)
        except OSError as error:
            raise SettingsError(f"cannot serve on {address}: {error.strerror}") from None

    def _handle_request(self, request: HttpRequest) -> HttpResponse:
        if request.path == "/healthz":
            return HttpResponse(HTTPStatus.OK, {"Content-Type": TEXT_CONTENT_TYPE}, b"ok\n")
        if not is_authorized(self._settings.token_file, request.authorization):
            return BEARER_AUTH_CHALLENGE
        try:
            handlers = {
                MEASUREMENT_PATH: self._handle_measurement,
                CONTENTS_PATH: self._handle_contents,
                DISK_USAGE_PATH: self._handle_disk_usage,
            }
            if request.method != "GET" or request.path not in handlers:
                raise _AgentHttpError(
                    HTTPStatus.NOT_FOUND, f"the agent answers only GET {', '.join(handlers)}"
                )
            return _build_json_response(handlers[request.path](request))
        except _AgentHttpError as error:
            return _build_json_response({"error": str(error)}, error.status)

    def _handle_measurement(self, request: HttpRequest) -> dict[str, Any]:
        table, (min_size, tokens) = _parse_table_parameters(request), _parse_measurement_parameters(request)
        with_ranges = _get_query_parameter(request, "ranges", "|true|false", "true or false") != "false"
        directories = self._require_directories(*table)
        with self._acquire_work_lock():
            return self._measure_with_retry(directories, min_size, tokens, with_ranges).to_document()

    def _handle_contents(self, request: HttpRequest) -> dict[str, Any]:
        table, gc_grace = (
            _parse_table_parameters(request),
            int(_get_query_parameter(request, "gc_grace", r"\d{1,10}", "a number of seconds")),
        )
        directories = self._require_directories(*table)
        try:
            with self._acquire_work_lock(), self._meter.limit_duration(ATTEMPT_BUDGETS[0][1]):
                return {"format": 1, **asdict(read_contents(directories, time.time(), gc_grace, self._meter))}
        except SSTableReadTimeout:
            raise _AgentHttpError(HTTPStatus.SERVICE_UNAVAILABLE, "the agent ran out of time") from None
        except (SSTableReadError, OSError) as error:
            raise _AgentHttpError(
                HTTPStatus.SERVICE_UNAVAILABLE, f"a file cannot be read: {describe_read_error(error)}"
            ) from None

    def _handle_disk_usage(self, request: HttpRequest) -> dict[str, Any]:
        """Does not wait for the request in progress, so that a slow response means a frozen agent."""
        table, host_id = _parse_table_parameters(request), _parse_uuid(request, "host_id")
        with self._admit_request():
            directories = self._find_directories(*table)
            has_host_id = find_host_id(self._find_directories("system", SYSTEM_LOCAL_ID), host_id)
            try:
                usage = DiskUsage(has_host_id, len(directories), *measure_directories(directories))
            except OSError as error:
                reason = f"cannot list the table's directory: {error.strerror}"
                raise _AgentHttpError(HTTPStatus.SERVICE_UNAVAILABLE, reason) from None
        return {"format": 1, **usage._asdict()}

    def _require_directories(self, keyspace: str, table_id: uuid.UUID) -> list[Path]:
        if directories := self._find_directories(keyspace, table_id):
            return directories
        raise _AgentHttpError(HTTPStatus.NOT_FOUND, "no such table under the agent's data directories")

    def _find_directories(self, keyspace: str, table_id: uuid.UUID) -> list[Path]:
        """Matches by id, since a dropped table leaves a directory of the same name."""
        directories = []
        for data_dir in self._data_dirs:
            try:
                if keyspace in (entry.name for entry in data_dir.iterdir()):
                    tables = (data_dir / keyspace).iterdir()
                    directories += [
                        directory for directory in tables if directory.name.endswith(f"-{table_id.hex}")
                    ]
            except OSError as error:
                reason = f"cannot list a data directory: {error.strerror}"
                raise _AgentHttpError(HTTPStatus.SERVICE_UNAVAILABLE, reason) from None
        return directories

    @contextmanager
    def _admit_request(self) -> Iterator[None]:
        if not self._request_semaphore.acquire(blocking=False):
            raise _AgentHttpError(HTTPStatus.TOO_MANY_REQUESTS, "the agent is busy")
        try:
            yield
        finally:
            self._request_semaphore.release()

    @contextmanager
    def _acquire_work_lock(self) -> Iterator[None]:
        with self._admit_request():
            if not self._work_lock.acquire(timeout=QUEUE_TIMEOUT_SECONDS):
                raise _AgentHttpError(HTTPStatus.TOO_MANY_REQUESTS, "the agent is busy")
            try:
                yield
            finally:
                self._work_lock.release()

    def _measure_with_retry(
        self, directories: list[Path], min_size: int, tokens: list[int], with_ranges: bool
    ) -> TableMeasurement:
        for work_budget, seconds in ATTEMPT_BUDGETS:
            try:
                with self._meter.limit_duration(seconds):
                    return self._measurer.measure_table(
                        directories, min_size, tokens, work_budget, with_ranges
                    )
            except WorkLimitError as error:
                raise _AgentHttpError(HTTPStatus.UNPROCESSABLE_ENTITY, f"too much work: {error}") from None
            except SSTableReadTimeout:
                continue
        raise _AgentHttpError(
            HTTPStatus.SERVICE_UNAVAILABLE, "the agent ran out of time; it keeps what it has read"
        )


def _get_query_parameter(request: HttpRequest, name: str, pattern: str, expected: str) -> str:
    text = ",".join(request.query.get(name, []))
    if not re.fullmatch(pattern, text, re.ASCII):
        raise _AgentHttpError(HTTPStatus.BAD_REQUEST, f"{name}: expected {expected}")
    return text


def _parse_table_parameters(request: HttpRequest) -> tuple[str, uuid.UUID]:
    keyspace = _get_query_parameter(request, "keyspace", r"\w{1,255}", "a keyspace's name")
    return keyspace, _parse_uuid(request, "table_id")


def _parse_uuid(request: HttpRequest, name: str) -> uuid.UUID:
    return uuid.UUID(
        _get_query_parameter(request, name, r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}", "a UUID")
    )


def _parse_measurement_parameters(request: HttpRequest) -> tuple[int, list[int]]:
    min_size = _get_query_parameter(request, "min_size", r"[1-9]\d{0,18}", "a number of bytes above 0")
    tokens = _get_query_parameter(
        request, "tokens", r"(-?\d{1,39}(,-?\d{1,39})*)?", "tokens with commas between"
    )
    if tokens.count(",") >= MAX_TOKENS:
        raise _AgentHttpError(
            HTTPStatus.UNPROCESSABLE_ENTITY, f"too much work: ask for {MAX_TOKENS} tokens at most"
        )
    return int(min_size), [int(token) for token in tokens.split(",") if token]


def _build_json_response(document: dict[str, Any], status: HTTPStatus = HTTPStatus.OK) -> HttpResponse:
    return HttpResponse(
        status,
        {"Content-Type": JSON_CONTENT_TYPE, "Cache-Control": "no-store"},
        json.dumps(document).encode(),
    )
