"""Classifies server errors and warnings. Their text quotes keys and values, so it is never passed on."""

import re
from collections.abc import Sequence

import cassandra
from cassandra import protocol
from cassandra.connection import ConnectionException

from auditor.client.driver import RequestNotSentError
from auditor.client.errors import ErrorKind, ReadError, TombstoneWarning
from auditor.config.sections import CassandraSettings
from auditor.reasons import reads

# The count precedes the quoted statement and the token follows it, so a key cannot be mistaken for either.
_TOMBSTONE_COUNT = re.compile(
    r"Read \d+ live rows and (\d+) tombstone cells|\d+ nodes scanned (?:up to|over) (\d+) tombstones"
)
_LAST_TOKEN = re.compile(r"; token (-?\d+) \(see tombstone_warn_threshold\)$")
_PAGE_SIZE_GUARDRAIL = re.compile(r"Guardrail page_size violated: .* threshold of (\d+)")
_READ_SIZE = re.compile(r"\d+ nodes loaded over \d+ bytes|Read on table \S+ has exceeded the size")
_PERMISSION_DENIED = re.compile(r"User (.+) has no [A-Z_]+ (?:nor [A-Z_]+ )?permission")
_GUARDRAIL = re.compile(r"Guardrail (\w+) violated")

# Message prefix, error kind and reason. A key can appear only after the prefix.
_ERROR_MESSAGE_PATTERNS = (
    (
        r"Attempted to read a range containing \d+ denylisted|Unable to read denylisted",
        ErrorKind.DENYLISTED,
        None,
    ),
    (r"Unable to perform auth", ErrorKind.OVERLOADED, reads.AUTH_UNAVAILABLE()),
    (r"User .+ has no UNMASK", ErrorKind.SKIPPED, reads.COLUMN_MASKED()),
    (
        r"Guardrail read_consistency_levels violated",
        ErrorKind.GUARDRAIL,
        reads.LOCAL_ONE_DISALLOWED(),
    ),
    (
        r"(?i)unconfigured (table|columnfamily)|(table|keyspace) \S+ does(n't| not) exist",
        ErrorKind.INVALID,
        reads.TABLE_NOT_FOUND(),
    ),
    (r"Undefined (column )?name", ErrorKind.INVALID, reads.COLUMN_NOT_FOUND()),
    (r"Operation failed - .*READ_SIZE from", ErrorKind.TOO_LARGE, None),
    (r"Operation failed - .*INCOMPATIBLE_SCHEMA from", ErrorKind.FAILURE, reads.SCHEMA_DISAGREEMENT()),
)
_ERROR_KINDS_BY_TYPE = (
    (protocol.ReadTimeoutErrorMessage, ErrorKind.TIMEOUT, None),
    (protocol.OverloadedErrorMessage, ErrorKind.OVERLOADED, None),
    (protocol.IsBootstrappingErrorMessage, ErrorKind.OVERLOADED, reads.NODE_BOOTSTRAPPING()),
    (protocol.UnauthorizedErrorMessage, ErrorKind.DENIED, None),
    (protocol.RequestValidationException, ErrorKind.INVALID, None),
    (protocol.UnavailableErrorMessage, ErrorKind.UNREACHABLE, None),
    (protocol.ServerError, ErrorKind.FAILURE, reads.SERVER_ERROR()),
    (protocol.ErrorMessage, ErrorKind.FAILURE, None),
    (RequestNotSentError, ErrorKind.UNREACHABLE, None),
)
_AUTH_ERROR_PATTERNS = (
    (r"Remote end requires authentication", "it needs a username"),
    (r"Password must not be null|password is empty", "it needs a password"),
    (r"and/or password are incorrect", "the username or password was refused"),
    (r"is not permitted to log in", "the role may not log in; give it LOGIN = true"),
    (r"Unable to perform auth|Cannot achieve consistency|Operation timed out", reads.AUTH_UNAVAILABLE().text),
)


def parse_tombstone_warning(warnings: Sequence[str]) -> TombstoneWarning | None:
    """Returns the warning with the most tombstones. A node may split a request and warn for each read."""
    parsed_warnings = []
    for text in warnings:
        if count := _TOMBSTONE_COUNT.match(text):
            token = _LAST_TOKEN.search(text)
            parsed_warnings.append(
                TombstoneWarning(int(count[1] or count[2]), int(token[1]) if token else None)
            )
    return max(parsed_warnings, key=lambda warning: warning.count, default=None)


def parse_fetch_size_limit(message: str, rows: int) -> int | None:
    """Returns a fetch size that avoids the size warning or error in `message`, or None if it is neither."""
    if match := _PAGE_SIZE_GUARDRAIL.search(message):
        return max(1, int(match[1]))
    return max(1, rows // 2) if _READ_SIZE.match(message) else None


def parse_denied_role(error: Exception) -> str | None:
    match = isinstance(error, protocol.UnauthorizedErrorMessage) and _PERMISSION_DENIED.match(error.message)
    return match[1] if match else None


def classify_read_error(error: Exception) -> ReadError:
    text = error.message if isinstance(error, protocol.ErrorMessage) else ""
    for pattern, error_kind, reason in _ERROR_MESSAGE_PATTERNS:
        if re.match(pattern, text):
            return ReadError(error_kind, reason)
    if isinstance(error, protocol.ReadFailureMessage):
        # A remote replica's warning is not forwarded, but from 4.0 the coordinator reports its failure
        # reason.
        warning = parse_tombstone_warning(error.warnings or ())
        if warning or "READ_TOO_MANY_TOMBSTONES" in text:
            return ReadError(ErrorKind.TOMBSTONES, warning=warning or TombstoneWarning(0, None))
    if guardrail := _GUARDRAIL.match(text):
        if limit := parse_fetch_size_limit(text, 0):
            return ReadError(ErrorKind.TOO_LARGE, fetch_size_limit=limit)
        return ReadError(ErrorKind.GUARDRAIL, reads.GUARDRAIL_VIOLATED(guardrail=guardrail[1]))
    matches = (
        ReadError(error_kind, reason)
        for error_type, error_kind, reason in _ERROR_KINDS_BY_TYPE
        if isinstance(error, error_type)
    )
    return next(matches, ReadError(ErrorKind.NO_RESPONSE))


def describe_connection_error(settings: CassandraSettings, error: Exception) -> str:
    if isinstance(error, cassandra.AuthenticationFailed):
        matches = (cause for pattern, cause in _AUTH_ERROR_PATTERNS if re.search(pattern, str(error)))
        return next(matches, "the login was refused, for a cause that the auditor does not know")
    if isinstance(error, protocol.ErrorMessage):
        return classify_read_error(error).reason.text
    if isinstance(error, cassandra.OperationTimedOut):
        return "timed out"
    if not isinstance(error, OSError | ConnectionException):  # a provider's text may hold a secret
        return f"the connection failed ({type(error).__name__})"
    cause = re.sub(r"\[(Errno|SSL).*?\] | \(_ssl.c:\d+\)", "", str(error).rpartition("Last error: ")[2])
    if "certificate is not valid for" in cause:
        return f"{cause} (set cassandra.tls.server_name, or cassandra.tls.verify: ca)"
    if re.search("refused|timed out|verify failed|unreachable|No route|not known", cause, re.IGNORECASE):
        return cause
    # A node that rejects the handshake closes the connection without an error message.
    cause = "the node hung up" if isinstance(error, ConnectionException) else cause
    if not settings.tls:
        return f"{cause} (if the node requires TLS, set cassandra.tls)"
    if "wrong version" in cause:
        return "this port does not speak TLS; if the nodes have a native_transport_port_ssl, set cassandra.port to it"
    if not settings.tls.cert_file:
        return f"{cause} (if the node requires a client certificate, set cassandra.tls.cert_file)"
    return cause
