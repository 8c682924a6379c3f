"""Persistent state, in SQLite. It holds tokens and metrics, and never a key or a cell value."""

from auditor.state.runtime import AuditorState
from auditor.state.store import FILE_NAME, StateError, StateStore

__all__ = ["FILE_NAME", "AuditorState", "StateError", "StateStore"]
