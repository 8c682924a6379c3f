"""Two tables that should hold the same rows: a base table and its view, or a source and a denormalized table."""

import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from auditor.cql import cells
from auditor.cql.cells import Row
from auditor.cql.parsing import read_literal
from auditor.cql.text import CqlLexer, unquote_word
from auditor.cql.types import CqlType
from auditor.model.schema import Column, Table
from auditor.model.tokens import RawKey

MAX_KEY_BYTES = 65535
_KEY_KINDS = {"partition_key", "clustering"}
_COMPARISON_OPERATORS: Mapping[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class ViewCondition:
    """One relation of a view's WHERE clause, over the cells at some positions of a row."""

    column_indexes: tuple[int, ...]
    types: tuple[CqlType, ...]
    operator: str
    operands: tuple[Row, ...]

    def matches_row(self, row: Row) -> bool:
        values = tuple(row[position] for position in self.column_indexes)
        if self.operator in ("=", "IN"):
            return values in self.operands or (self._has_decimal and self._matches_by_value(values))
        left = self.get_sort_keys(values)
        return None not in left and _COMPARISON_OPERATORS[self.operator](left, self._operand_sort_keys[0])

    def _matches_by_value(self, values: Row) -> bool:
        """Compares decoded values: the decimals 1.0 and 1.00 are equal, though their bytes differ."""
        left = self.get_sort_keys(values)
        return None not in left and left in self._operand_sort_keys

    @cached_property
    def _has_decimal(self) -> bool:
        return any(cql_type.name == "decimal" for cql_type in self.types)

    @cached_property
    def _operand_sort_keys(self) -> list[tuple[object, ...]]:
        return list(map(self.get_sort_keys, self.operands))

    def get_sort_keys(self, row: Row) -> tuple[object, ...]:
        return tuple(
            None if c is None else cells.get_sort_key(t, c) for t, c in zip(self.types, row, strict=True)
        )


@dataclass(frozen=True)
class TablePair:
    """A source and its copy. Both are read with the same column order, the copy's primary key first."""

    source: Table
    copy: Table
    source_columns: tuple[Column, ...] = ()
    copy_columns: tuple[Column, ...] = ()
    conditions: tuple[ViewCondition, ...] = ()
    mismatch_reason: str | None = None  # why the rows cannot be matched

    def get_table_and_columns(self, in_copy: bool) -> tuple[Table, tuple[Column, ...]]:
        return (self.copy, self.copy_columns) if in_copy else (self.source, self.source_columns)

    @cached_property
    def static_column_indexes(self) -> list[int]:
        """The indexes of the columns that are static on either side and a key on neither. They come last."""
        columns = zip(self.source_columns, self.copy_columns, strict=True)
        return [index for index, column_pair in enumerate(columns) if _is_static_pair(column_pair)]

    def without_columns(self, indexes: Collection[int]) -> "TablePair":
        source, copy = (
            tuple(column for index, column in enumerate(columns) if index not in indexes)
            for columns in (self.source_columns, self.copy_columns)
        )
        return replace(self, source_columns=source, copy_columns=copy)

    def extract_primary_key(self, in_copy: bool, row: Row) -> Row:
        table, columns = self.get_table_and_columns(in_copy)
        return tuple(row[columns.index(column)] for column in table.primary_key)

    def extract_partition_key(self, in_copy: bool, row: Row) -> RawKey | None:
        """Returns the partition key on that side, or None if it cannot hold a row with these keys."""
        key = self.extract_primary_key(in_copy, row)
        partition_key = tuple(
            cell or b"" for cell in key[: len(self.get_table_and_columns(in_copy)[0].partition_key)]
        )
        too_long = any(len(cell or b"") > MAX_KEY_BYTES for cell in key)
        return None if None in key or too_long or partition_key == (b"",) else partition_key

    def mask_non_key_cells(self, row: Row) -> Row:
        """The row with every cell blanked that neither table's primary key needs."""
        columns = zip(row, self.source_columns, self.copy_columns, strict=False)
        return tuple(
            cell if {source_column.kind, copy_column.kind} & _KEY_KINDS else None
            for cell, source_column, copy_column in columns
        )

    def filter_expected_rows(self, rows: list[Row]) -> list[Row]:
        """The rows that the copy ought to hold."""
        width, is_single_column_key = len(self.copy.primary_key), len(self.copy.partition_key) == 1
        # A single-column partition key may not be empty, so such a row cannot be read from the copy.
        rows = [
            row
            for row in rows
            if (None not in row or None not in row[:width]) and (row[0] or not is_single_column_key)
        ]
        for condition in self.conditions:
            rows = list(filter(condition.matches_row, rows))
        return rows


def build_table_pair(source: Table, copy: Table, rename: Mapping[str, str]) -> TablePair:
    try:
        source_by_copy_column = _match_columns(source, copy, rename)
        conditions = _parse_view_filter(copy.view_filter, tuple(source_by_copy_column))
    except ValueError as error:
        return TablePair(source, copy, mismatch_reason=str(error))
    return TablePair(
        source, copy, tuple(source_by_copy_column.values()), tuple(source_by_copy_column), conditions
    )


def _match_columns(source: Table, copy: Table, rename: Mapping[str, str]) -> dict[Column, Column]:
    for old, new in rename.items():
        if not source.find_column(old) or not copy.find_column(new):
            raise ValueError(f"the rename {old}: {new} names a column that does not exist")
    by_new_name = {column.name: column for column in source.columns if column.name not in rename}
    by_new_name |= {rename[column.name]: column for column in source.columns if column.name in rename}
    source_by_copy_column = {
        column: by_new_name[column.name] for column in copy.columns if column.name in by_new_name
    }
    for table, other, shared in (
        (copy, source, source_by_copy_column.keys()),
        (source, copy, source_by_copy_column.values()),
    ):
        for column in table.primary_key:
            if column not in shared:
                raise ValueError(
                    f"{other.name} lacks {table.name}'s key column {column.name}, so rows cannot be matched"
                )
    for column, source_column in source_by_copy_column.items():
        if column.type != source_column.type:
            raise ValueError(
                f"{column.name} is {column.type_text} in the copy but {source_column.type_text} in the source"
            )
        if column.masked or source_column.masked:
            raise ValueError(f"{column.name} is masked; grant UNMASK and set cassandra.can_unmask")
    return dict(sorted(source_by_copy_column.items(), key=_is_static_pair))


def _is_static_pair(column_pair: tuple[Column, Column]) -> bool:
    kinds = {column.kind for column in column_pair}
    return "static" in kinds and not kinds & _KEY_KINDS


def _parse_view_filter(text: str, columns: tuple[Column, ...]) -> tuple[ViewCondition, ...]:
    """Parses a view's WHERE clause, to be evaluated client-side.

    With ALLOW FILTERING, one page could scan any number of rows.
    """
    lexer, conditions = CqlLexer(text), []
    try:
        while lexer.peek_word():
            is_multi_column = lexer.peek_word() == "("
            names = (
                _parse_list(lexer, lambda: unquote_word(lexer.read_word()))
                if is_multi_column
                else [unquote_word(lexer.read_word())]
            )
            if not lexer.accept_words("IS", "NOT", "NULL"):
                positions = tuple([column.name for column in columns].index(name) for name in names)
                conditions.append(
                    _parse_condition(
                        lexer, positions, tuple(columns[p].type for p in positions), is_multi_column
                    )
                )
            if lexer.peek_word():
                lexer.require_word("AND")
    except ValueError:
        raise ValueError(
            "the view's WHERE clause has a form that cannot be evaluated off the server"
        ) from None
    return tuple(conditions)


def _parse_condition(
    lexer: CqlLexer, positions: tuple[int, ...], types: tuple[CqlType, ...], is_multi_column: bool
) -> ViewCondition:
    def parse_operand() -> Row:
        if not is_multi_column:
            return (read_literal(types[0], lexer),)
        tuple_type = CqlType("tuple", types)
        return tuple(cells.unpack_elements(tuple_type, read_literal(tuple_type, lexer) or b""))

    relation = lexer.read_word().upper()
    operands = tuple(_parse_list(lexer, parse_operand)) if relation == "IN" else (parse_operand(),)
    condition = ViewCondition(positions, types, relation, operands)
    if relation not in ("=", "IN") and (
        relation not in _COMPARISON_OPERATORS or None in condition.get_sort_keys(operands[0])
    ):
        raise ValueError(relation)
    return condition


def _parse_list(lexer: CqlLexer, parse_item: Callable[[], Any]) -> list[Any]:
    lexer.require_word("(")
    items = []
    while not lexer.accept_words(")"):
        items.append(parse_item())
        lexer.accept_words(",")
    return items
