"""The ways to name a partition: its token, its key, or as the server's log prints it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from auditor.cql.keys import MAX_KEY_BYTES, parse_key_component
from auditor.cql.parsing import parse_key_string
from auditor.cql.text import quote_identifier
from auditor.model.schema import Table, TableName, format_column_names
from auditor.model.tokens import RawKey, serialize_key
from auditor.runtime.scope import UnknownNameError

FINDING_ID_PATTERN = re.compile(r"(?:.*#finding-)?([0-9a-f]{12})")
# With or without the words around it, which end in its size or in its SSTable.
_LOGGED_PARTITION_PATTERN = re.compile(
    r"(?:.*?[Pp]artition )??(\w+)[/.](\w+):(.*?)(?: \([\d.,]+ ?(?:[KMGT]i?B|bytes)\)(?: to sstable .*)?| on sstable .*)?",
    re.DOTALL,
)


class PartitionTarget(NamedTuple):
    table: TableName
    token: int | None = None
    key_values: Sequence[str] = ()  # one for each column of the key
    logged_key: str | None = None

    def resolve_key(self, table: Table) -> RawKey | None:
        if self.token is not None:
            return None
        key = (
            _parse_key_values(table, self.key_values)
            if self.logged_key is None
            else _parse_logged_key(table, self.logged_key)
        )
        if any(len(cell) > MAX_KEY_BYTES for cell in key) or len(serialize_key(key)) > MAX_KEY_BYTES:
            raise UnknownNameError("that is longer than a key can be")
        if key == (b"",) and not table.base_table_name:
            raise UnknownNameError("a key cannot be empty")
        return key


def parse_logged_partition(text: str) -> PartitionTarget | None:
    found = (
        _LOGGED_PARTITION_PATTERN.fullmatch(text.strip("\r\n")) if len(text) <= 3 * MAX_KEY_BYTES else None
    )
    return PartitionTarget((found[1], found[2]), logged_key=found[3]) if found else None


def _parse_key_values(table: Table, values: Sequence[str]) -> RawKey:
    columns = table.partition_key
    if len(values) != len(columns):
        raise UnknownNameError(
            f"give --key once for each column of the partition key, in this order: {format_column_names(columns)}"
        )
    # As a finding prints it, with the column's name before the value.
    named = {
        column: found[1]
        for column in columns
        for value in values
        if (found := re.fullmatch(rf"{re.escape(quote_identifier(column.name))} ?= ?(.+)", value, re.DOTALL))
    }
    key = []
    for column, value in (
        named if len(named) == len(columns) else dict(zip(columns, values, strict=True))
    ).items():
        try:
            key.append(parse_key_component(column.type, value))
        except ValueError as error:
            raise UnknownNameError(
                f"--key for {quote_identifier(column.name)}, of type {column.type_text}: {error}"
            ) from None
    return tuple(key)


def _parse_logged_key(table: Table, text: str) -> RawKey:
    try:
        return parse_key_string([column.type for column in table.partition_key], text)
    except ValueError:
        expected = ":".join(column.type_text for column in table.partition_key)
        raise UnknownNameError(
            f"the key of {table.cql_name} is logged as {expected}, and this is not that"
        ) from None
