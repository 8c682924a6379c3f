"""Error types. They never hold the server's messages, which quote keys and values."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from auditor.reasons import reads
from auditor.reasons.base import Reason


class ClusterError(Exception):
    """The cluster cannot be audited at all."""


class AuditStoppedError(Exception):
    """The time limit was reached, or the process is stopping."""


class ErrorKind(StrEnum):
    UNREACHABLE = "unreachable"
    NO_RESPONSE = "silent"  # no response to a request in flight
    OVERLOADED = "overloaded"
    TIMEOUT = "timeout"
    FAILURE = "failure"
    TOMBSTONES = "tombstones"
    TOO_LARGE = "too_large"
    GUARDRAIL = "guardrail"
    DENIED = "denied"
    DENYLISTED = "denylisted"
    INVALID = "invalid"
    SKIPPED = "held_back"  # not sent, because of the auditor's own budget or safety rules


DEFAULT_REASONS = {
    ErrorKind.UNREACHABLE: reads.REPLICAS_UNREACHABLE,
    ErrorKind.NO_RESPONSE: reads.NO_RESPONSE,
    ErrorKind.OVERLOADED: reads.NODE_OVERLOADED,
    ErrorKind.TIMEOUT: reads.READ_TIMEOUT,
    ErrorKind.FAILURE: reads.READ_FAILURE,
    ErrorKind.TOMBSTONES: reads.TOMBSTONE_ABORT,
    ErrorKind.TOO_LARGE: reads.READ_TOO_LARGE,
    ErrorKind.GUARDRAIL: reads.GUARDRAIL_REJECTED,
    ErrorKind.DENIED: reads.PERMISSION_DENIED,
    ErrorKind.DENYLISTED: reads.DENYLISTED_RANGE,
    ErrorKind.INVALID: reads.STATEMENT_REJECTED,
}


@dataclass(frozen=True)
class TombstoneWarning:
    count: int  # 0 where another replica aborted, and its count did not reach us
    token: int | None  # of the last partition read, which need not be the worst


class ReadError(Exception):
    def __init__(
        self,
        error_kind: ErrorKind,
        reason: Reason | None = None,
        warning: TombstoneWarning | None = None,
        fetch_size_limit: int | None = None,
    ) -> None:
        # Pass every argument, so that the error can be unpickled from a Dask worker.
        super().__init__(error_kind, reason, warning, fetch_size_limit)
        self.kind, self.reason = error_kind, reason or DEFAULT_REASONS[error_kind]()
        self.warning, self.fetch_size_limit = warning, fetch_size_limit

    def __str__(self) -> str:
        return self.reason.text


@contextmanager
def suppress_read_errors(*error_kinds: ErrorKind) -> Iterator[None]:
    try:
        yield
    except ReadError as error:
        if error.kind not in error_kinds:
            raise
