"""The daemon's HTTP server. Every response comes from the last report, so no request reaches Cassandra."""

import json
import ssl
import threading
from functools import cached_property
from http import HTTPStatus
from typing import Protocol

from auditor.config.sections import ServerSettings, split_address
from auditor.config.table_patterns import find_closest_name, parse_table_name
from auditor.model.schema import TableName
from auditor.outputs import auth, filters, html, json_report, metrics, runbooks
from auditor.outputs.listener import (
    JSON_CONTENT_TYPE,
    TEXT_CONTENT_TYPE,
    HttpListener,
    HttpRequest,
    HttpResponse,
)
from auditor.report.models import Report
from auditor.runtime.settings_loader import SettingsError

HTML_CONTENT_TYPE = "text/html; charset=utf-8"
METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ALLOWED_METHODS_BY_PATH = dict.fromkeys(
    ("/", "/metrics", "/healthz", "/readyz", "/api/v1/report"), "GET, HEAD"
)
_ALLOWED_METHODS_BY_PATH["/api/v1/recheck"] = "POST"
MAX_TABLE_NAME_LENGTH = 500  # more than Cassandra allows a keyspace and a table together
RENDER_CACHE_SIZE = 8
_COMMON_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class ReportSnapshot:
    """A report and its cached renderings. The metrics are rendered eagerly, so that no scrape waits.

    `report` is newer than `last_successful` during a long cycle. Until the first cycle, both can come from
    the previous process, which keeps its alerts firing.
    """

    def __init__(
        self,
        report: Report | None,
        last_successful: Report | None,
        max_series: int,
        not_ready: str | None = None,
    ) -> None:
        self.report, self.not_ready_reason = report, not_ready
        self.metrics = metrics.render_cycle_metrics(last_successful) if last_successful else b""
        self.metrics += metrics.render_report_metrics(report, max_series) if report else b""
        self._render_cache: dict[tuple[str, filters.ReportFilter, bool], bytes] = {}
        self._render_lock = threading.Lock()

    def render_report(
        self, kind: str, report_filter: filters.ReportFilter = (), trends: bool = False
    ) -> bytes:
        """Renders the report under a lock, so that concurrent requests cannot starve the cycle."""
        with self._render_lock:
            key = kind, report_filter, trends
            self._render_cache[key] = self._render_cache.pop(key, b"") or self._render_uncached(*key)
            if len(self._render_cache) > RENDER_CACHE_SIZE:
                del self._render_cache[next(iter(self._render_cache))]
            return self._render_cache[key]

    @cached_property
    def table_names(self) -> set[TableName]:
        if not self.report:
            return set()
        checked = {(entry.keyspace, entry.table) for entry in self.report.results if entry.table}
        return checked | {(entry.keyspace, entry.table) for entry in self.report.tables}

    def _render_uncached(self, kind: str, report_filter: filters.ReportFilter, trends: bool) -> bytes:
        report = self.report and filters.filter_report(self.report, report_filter)
        if kind == JSON_CONTENT_TYPE and report:
            return json_report.render_json(report, trends).encode()
        return html.render_page(report, only=filters.format_filter(report_filter)).encode()


class SnapshotProvider(Protocol):
    snapshot: ReportSnapshot

    def get_status(self) -> metrics.DaemonStatus: ...

    def is_alive(self) -> bool: ...

    def request_recheck(self, table: TableName) -> None: ...


class ReportServer:
    def __init__(self, settings: ServerSettings, source: SnapshotProvider) -> None:
        self._settings, self._provider = settings, source

    def start(self) -> str:
        """Returns the address that it listens on."""
        try:
            listener = HttpListener(
                *split_address(self._settings.listen), self._create_tls_context(), self._handle_request
            )
        except OSError as error:
            raise SettingsError(f"cannot serve on {self._settings.listen}: {error.strerror}") from None
        # The thread ends with the process, so it does not poll for a shutdown request.
        threading.Thread(target=listener.serve_forever, args=[None], daemon=True).start()
        return listener.address

    def _create_tls_context(self) -> ssl.SSLContext | None:
        if not (tls := self._settings.tls):
            return None
        try:
            return auth.create_server_tls_context(tls.cert_file, tls.key_file)
        except ValueError as error:
            raise SettingsError(f"server.tls: {error}") from None

    def _handle_request(self, request: HttpRequest) -> HttpResponse:
        snapshot = self._provider.snapshot
        allowed, is_get = _ALLOWED_METHODS_BY_PATH.get(request.path), request.method == "GET"
        match request.path:
            case _ if allowed and request.method not in allowed:
                response = _build_error_response(HTTPStatus.METHOD_NOT_ALLOWED, f"use {allowed}")
                return response._replace(headers={**response.headers, "Allow": allowed})
            case "/healthz" if not self._provider.is_alive():
                return _build_response(
                    b"cycles have stopped\n", TEXT_CONTENT_TYPE, HTTPStatus.SERVICE_UNAVAILABLE
                )
            case "/healthz" | "/readyz":
                return _build_response(b"ok\n", TEXT_CONTENT_TYPE)
            case _ if not auth.is_authorized(self._settings.token_file, request.authorization, is_get):
                is_browser_request = is_get and not request.path.startswith(("/api/", "/metrics"))
                return auth.BASIC_AUTH_CHALLENGE if is_browser_request else auth.BEARER_AUTH_CHALLENGE
            case "/metrics":
                return _build_response(
                    metrics.render_status_metrics(self._provider.get_status()) + snapshot.metrics,
                    METRICS_CONTENT_TYPE,
                )
            case "/":
                return _build_report_response(snapshot, HTML_CONTENT_TYPE, request)
            case "/api/v1/report" if snapshot.not_ready_reason:
                return _build_error_response(HTTPStatus.SERVICE_UNAVAILABLE, snapshot.not_ready_reason)
            case "/api/v1/report":
                return _build_report_response(snapshot, JSON_CONTENT_TYPE, request)
            case "/api/v1/recheck":
                return self._handle_recheck(request.query.get("table", []), snapshot)
            case path if is_get and (runbook := runbooks.render_runbook(path)):
                return _build_response(
                    runbook.encode(), HTML_CONTENT_TYPE, policy=runbooks.CONTENT_SECURITY_POLICY
                )
        return _build_response(b"not found\n", TEXT_CONTENT_TYPE, HTTPStatus.NOT_FOUND)

    def _handle_recheck(self, names: list[str], snapshot: ReportSnapshot) -> HttpResponse:
        """Queues a recheck. Accepts only audited tables, which bounds the size of the queue."""
        try:
            (name,) = names
            table = parse_table_name(name if len(name) <= MAX_TABLE_NAME_LENGTH else None)
        except ValueError:
            return _build_error_response(
                HTTPStatus.BAD_REQUEST, "name one table, as in ?table=KEYSPACE.TABLE"
            )
        if not snapshot.report:
            return _build_error_response(
                HTTPStatus.SERVICE_UNAVAILABLE, f"no tables are known: {snapshot.not_ready_reason}"
            )
        name = ".".join(table)
        if table not in snapshot.table_names:
            suggestion = find_closest_name(name, [".".join(known) for known in snapshot.table_names])
            suffix = f"; did you mean {suggestion}?" if suggestion else ""
            return _build_error_response(
                HTTPStatus.NOT_FOUND, f"the last cycle audited no table {name}{suffix}"
            )
        self._provider.request_recheck(table)
        return _build_response(
            json.dumps({"table": name, "status": "queued"}).encode(), JSON_CONTENT_TYPE, HTTPStatus.ACCEPTED
        )


def _build_report_response(snapshot: ReportSnapshot, kind: str, request: HttpRequest) -> HttpResponse:
    trends = kind == JSON_CONTENT_TYPE and request.query.get("trend", ["false"])[-1] not in ("false", "0")
    try:
        return _build_response(
            snapshot.render_report(kind, filters.parse_filter(request.query), trends), kind
        )
    except filters.NoFilterMatchError as error:
        if kind == JSON_CONTENT_TYPE:
            return _build_error_response(HTTPStatus.NOT_FOUND, str(error))
        return _build_response(f"{error}\n".encode(), TEXT_CONTENT_TYPE, HTTPStatus.NOT_FOUND)


def _build_error_response(status: HTTPStatus, message: str) -> HttpResponse:
    return _build_response(json.dumps({"error": message}).encode(), JSON_CONTENT_TYPE, status)


def _build_response(
    body: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK, policy: str = html.CONTENT_SECURITY_POLICY
) -> HttpResponse:
    return HttpResponse(
        status, {"Content-Type": kind, "Content-Security-Policy": policy, **_COMMON_HEADERS}, body
    )
