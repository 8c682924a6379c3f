"""Logs on standard error. They never hold an exception's text or a local variable, which may be user data."""

import logging
import sys
import threading
import traceback
from collections.abc import MutableMapping
from typing import Any


class _LazyLogger:
    """A structlog proxy, configured on first use. The import is 25% of start-up; most commands never log."""

    def __getattr__(self, level: str) -> Any:
        import structlog

        if not structlog.is_configured():
            configure_logging(daemon=False)
        return getattr(structlog.get_logger("auditor"), level)


log = _LazyLogger()


def configure_logging(daemon: bool) -> None:
    """Configures JSON logs if `daemon` is set, and otherwise plain text for warnings and errors only."""
    import structlog

    shared_processors: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _redact_exception,
    ]
    renderer = structlog.processors.JSONRenderer() if daemon else structlog.dev.ConsoleRenderer(colors=False)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared_processors))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("auditor").setLevel(logging.INFO if daemon else logging.WARNING)
    logging.captureWarnings(True)
    structlog.configure(
        processors=[*shared_processors, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )


def install_exception_hooks() -> None:
    """Logs uncaught thread and unraisable exceptions, which Python would print unredacted."""

    def log_exception(failure: Any) -> None:
        log.error("thread_failed", exc_info=(failure.exc_type, failure.exc_value, failure.exc_traceback))

    threading.excepthook = sys.unraisablehook = log_exception


def _redact_exception(_logger: object, _method: str, event: MutableMapping[str, Any]) -> Any:
    if info := event.pop("exc_info", None):
        error_type, _, error_traceback = info if isinstance(info, tuple) else sys.exc_info()
        event["error"] = error_type and error_type.__name__
        event["frames"] = [
            f"{frame.filename}:{frame.lineno} in {frame.name}"
            for frame in traceback.extract_tb(error_traceback)
        ]
    return event
