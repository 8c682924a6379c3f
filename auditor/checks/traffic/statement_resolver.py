"""Resolves a coordinator's running tasks to normalized statements, looking up prepared statements by id."""

import asyncio
import re
from contextlib import suppress

from auditor.client.errors import ErrorKind, ReadError
from auditor.client.requests import ClusterClient, build_missing_grant_reason
from auditor.model.normalized_statement import (
    NormalizedStatement,
    StatementNormalizer,
    merge_batch_statements,
)
from auditor.model.ring import Node
from auditor.model.statement_lexer import split_outside_strings
from auditor.reasons import traffic as reasons
from auditor.reasons.base import Reason

PREPARED_STATEMENTS_TABLE = "system.prepared_statements"
PREPARED_STATEMENTS_CQL = (
    f"SELECT prepared_id, logged_keyspace, query_string FROM {PREPARED_STATEMENTS_TABLE}"
)
# Unbounded otherwise, if an application prepares statements that contain literals.
MAX_PREPARED_STATEMENTS = 2000

_TASK_PATTERN = re.compile(
    r"(?:QUERY (?P<text>.*?)(?: \[pageSize = -?\d+\])?|EXECUTE (?P<id>[0-9a-f]{32}) with \d+ values"
    r"|BATCH of \[(?P<parts>.*)\])(?: at consistency \w+)?",
    re.DOTALL,
)
_BATCH_SEPARATOR_PATTERN = re.compile(r" with \d+ values(?:, |$)")
_PREPARED_ID_PATTERN = re.compile(r"[0-9a-f]{32}")


class StatementResolver:
    def __init__(self, normalizer: StatementNormalizer, client: ClusterClient) -> None:
        self._normalizer, self._client = normalizer, client
        self._prepared: dict[str, list[NormalizedStatement] | None] = {}
        self.lookup_reason: Reason | None = None  # why prepared statements cannot be looked up
        self.listing_reason: Reason | None = None  # why `list_prepared_statements` is incomplete

    async def resolve_task(self, node: Node, task: str) -> list[NormalizedStatement] | None:
        """Returns the normalized statements that `task` runs, or None if they are unknown."""
        if not (match := _TASK_PATTERN.fullmatch(task)):
            return []
        with suppress(ValueError):
            if match["text"] is not None:
                return self._normalizer.normalize(match["text"])
            if match["id"]:
                return await self._resolve_statement(node, match["id"])
            texts = split_outside_strings(match["parts"], _BATCH_SEPARATOR_PATTERN)[:-1]
            parts = {text: await self._resolve_statement(node, text) for text in dict.fromkeys(texts)}
            if None not in parts.values():
                return merge_batch_statements(
                    [statement for text in texts for statement in parts[text] or ()]
                )
        return None

    async def list_prepared_statements(self, node: Node) -> list[NormalizedStatement] | None:
        """Returns the statements prepared on `node`. Drivers prepare on every node, so one node suffices."""
        try:
            ids = await self._fetch_prepared_statements(node, f"LIMIT {MAX_PREPARED_STATEMENTS + 1}")
        except ReadError as error:
            self.listing_reason = self.lookup_reason or error.reason
            return None
        is_truncated = len(ids) > MAX_PREPARED_STATEMENTS
        self.listing_reason = (
            reasons.PREPARED_STATEMENTS_TRUNCATED(limit=MAX_PREPARED_STATEMENTS) if is_truncated else None
        )
        return [statement for id in ids for statement in self._prepared[id] or ()]

    async def _resolve_statement(self, node: Node, text: str) -> list[NormalizedStatement] | None:
        if not _PREPARED_ID_PATTERN.fullmatch(text):
            return self._normalizer.normalize(text)
        if (
            text not in self._prepared
            and not self.lookup_reason
            and len(self._prepared) < 2 * MAX_PREPARED_STATEMENTS
        ):
            with suppress(ReadError):
                await self._fetch_prepared_statements(node, f"WHERE prepared_id = 0x{text}")
            self._prepared.setdefault(text, None)
        return self._prepared.get(text)

    async def _fetch_prepared_statements(self, node: Node, clause: str) -> list[str]:
        """Caches the prepared statements that `clause` selects, and returns their ids.

        The table mirrors a cache in the node's memory, which bounds its size.
        """
        try:
            rows = await asyncio.to_thread(
                list, self._client.iter_system_rows(node, f"{PREPARED_STATEMENTS_CQL} {clause}")
            )
        except ReadError as error:
            if error.kind is ErrorKind.DENIED:
                self.lookup_reason = build_missing_grant_reason(self._client, PREPARED_STATEMENTS_TABLE)
            raise
        for id, keyspace, text in rows:
            self._prepared[id.hex()] = None
            with suppress(ValueError):
                self._prepared[id.hex()] = self._normalizer.normalize(text or "", keyspace)
        return [id.hex() for id, *_ in rows]
