"""Normalizes a statement: keeps its structure and its table, and removes every literal.

The text is built from CQL keywords and the table's identifiers. Anything else becomes `?`, so a value cannot
leak by being mistaken for something else.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from auditor.cql.text import quote_identifier, unquote_word
from auditor.model.schema import Table, TableName
from auditor.model.statement_lexer import Lexeme, tokenize_statement

StatementOperation = Literal["read", "write", "conditional-write"]
AntiPattern = Literal["filtering", "scan", "large-in", "multi-partition-batch", "wide-read"]

MAX_NORMALIZED_LENGTH = 1000
_KEYWORDS = frozenset(
    """SELECT DISTINCT JSON AS FROM WHERE AND IN CONTAINS KEY LIKE BETWEEN NOT GROUP ORDER BY ASC DESC ANN OF PER
    PARTITION LIMIT ALLOW FILTERING INSERT INTO VALUES DEFAULT UNSET IF EXISTS USING TTL TIMESTAMP UPDATE SET
    DELETE""".split()  # noqa: SIM905
)
_FUNCTIONS = frozenset(
    """token count min max sum avg cast writetime maxwritetime ttl now uuid tojson fromjson totimestamp todate
    mintimeuuid maxtimeuuid""".split()  # noqa: SIM905
)
_WRITE_KEYWORDS = "INSERT", "UPDATE", "DELETE"
_WHERE_TERMINATORS = "GROUP", "ORDER", "PER", "LIMIT", "ALLOW", "IF"
_QUOTED_NAME = r'("(?:[^"]|"")*")'
_FORMATTING_RULES = (
    (r" ?([.\[]) ", r"\1"),
    (r" ([,)\]])", r"\1"),
    (r"\( ", "("),
    (r"\b(" + "|".join(_FUNCTIONS) + r") \(", r"\1("),
    (r"\?(?:[ .-]+\?)+|(?<=[=,] )- \?", "?"),
    (r"IN \((\?|\([?, ]*\))(?:, \1)+\)", r"IN (\1, ...)"),
)


class NormalizedStatement(NamedTuple):
    table: TableName
    text: str
    operation: StatementOperation
    # Applies only above a size threshold, which the text may not show.
    anti_pattern: AntiPattern | None = None
    max_partition_count: int | None = 1  # an upper bound; None if an IN list is one bind marker
    filtered_columns: tuple[str, ...] = ()  # the columns outside the partition key that it restricts
    overwritten_collections: tuple[str, ...] = ()  # the collections that it replaces whole
    indexes: tuple[str, ...] = ()  # the indexes that could serve it
    has_token_restriction: bool = False


class StatementNormalizer:
    def __init__(self, tables: Mapping[TableName, Table], others: Iterable[TableName] = ()) -> None:
        """A statement that names no keyspace could be meant for any of the `others` too."""
        self._tables, self._keyspaces = tables, defaultdict[str, set[str]](set)
        for keyspace, name in (*tables, *others):
            self._keyspaces[name].add(keyspace)

    def normalize(self, statement: str, keyspace: str | None = None) -> list[NormalizedStatement]:
        """Returns one normalized statement for each known table that `statement` reads or writes.

        Raises ValueError for text that cannot be parsed.
        """
        lexemes = [word for word in tokenize_statement(statement) if word.text != ";"]
        if not lexemes or lexemes[0].keyword not in ("SELECT", "BEGIN", *_WRITE_KEYWORDS):
            return []
        if lexemes[0].keyword != "BEGIN":
            return list(self._normalize_single_statement(lexemes, keyspace))
        starts = [n for n, word in enumerate(lexemes) if word.keyword in (*_WRITE_KEYWORDS, "APPLY")]
        return merge_batch_statements(
            [
                normalized
                for a, b in pairwise(starts)
                for normalized in self._normalize_single_statement(lexemes[a:b], keyspace)
            ]
        )

    def _normalize_single_statement(
        self, lexemes: Sequence[Lexeme], keyspace: str | None
    ) -> Iterator[NormalizedStatement]:
        start = 1 + [word.keyword in ("FROM", "INTO", "UPDATE") for word in lexemes].index(True)
        end = start + (3 if lexemes[start + 1 : start + 2] == [Lexeme(".")] else 1)
        *qualifier, name = (word.name for word in lexemes[start:end:2])
        keyspaces = qualifier or ([keyspace] if keyspace else sorted(self._keyspaces.get(name, ())))
        tables = [
            self._tables[candidate, name] for candidate in keyspaces if (candidate, name) in self._tables
        ]
        if tables and len(keyspaces) > 1:
            raise ValueError("it names no keyspace, and several have such a table")
        for table in tables:
            head, tail = (
                list(_redact_literals(table, lexemes[:start])),
                list(_redact_literals(table, lexemes[end:])),
            )
            text = f"{_format_lexemes(head)} {table.cql_name} {_format_lexemes(tail)}".rstrip()
            yield _classify_statement(table, _truncate_text(text), head[0], tail, lexemes)


def merge_batch_statements(parts: Sequence[NormalizedStatement]) -> list[NormalizedStatement]:
    """Merges the statements of one batch into one normalized statement for each table."""
    by_table = defaultdict(list)
    for part in parts:
        by_table[part.table].append(part)
    return [
        NormalizedStatement(
            table,
            _truncate_text(
                f"BEGIN BATCH {'; '.join(sorted({statement.text for statement in table_statements}))}; ... APPLY BATCH"
            ),
            "conditional-write" if any(statement.operation != "write" for statement in parts) else "write",
            "multi-partition-batch" if all(statement.operation == "write" for statement in parts) else None,
            sum(statement.max_partition_count or 1 for statement in table_statements),
            overwritten_collections=tuple(
                sorted(
                    {column for statement in table_statements for column in statement.overwritten_collections}
                )
            ),
        )
        for table, table_statements in by_table.items()
    ]


def _redact_literals(table: Table, lexemes: Sequence[Lexeme]) -> Iterator[str]:
    """Yields the words with literals as `?`, keywords in upper case, and column names quoted as needed."""
    depth, last = 0, ""
    for word, following in zip(lexemes, [*lexemes[1:], Lexeme()], strict=False):
        if depth or word.text == "{" or (word.text == "[" and not table.find_column(unquote_word(last))):
            depth += (word.text in ("{", "[")) - (word.text in ("}", "]"))
            text = "" if depth else "?"
        elif word.text == ":" or last == ":":  # a named marker
            text = word.text if word.text == ":" else "?"
        elif following.text == "(" and word.name in _FUNCTIONS and not table.find_column(word.name):
            text = word.name
        elif word.text and table.find_column(word.name) and not _is_used_as_keyword(word, last, following):
            text = quote_identifier(word.name)
        elif word.keyword in _KEYWORDS:
            text = word.keyword
        else:
            text = word.text if word.text and not re.match(r'[\w"]', word.text) else "?"
        last = text or last
        if text not in ("", ":"):
            yield text


def _is_used_as_keyword(word: Lexeme, last: str, following: Lexeme) -> bool:
    """True if `word`, which is also a column name, is a keyword in this position."""
    after = {"KEY": ("CONTAINS",), "TTL": ("USING",), "TIMESTAMP": ("USING",), "FILTERING": ("ALLOW",)}
    return last in after.get(word.keyword, ()) or (word.keyword, following.text) == ("VALUES", "(")


def _format_lexemes(words: Sequence[str]) -> str:
    parts = re.split(_QUOTED_NAME, " ".join(words))
    for pattern, replacement in _FORMATTING_RULES:
        parts[::2] = [re.sub(pattern, replacement, part) for part in parts[::2]]
    return "".join(parts)


def _truncate_text(text: str) -> str:
    half = MAX_NORMALIZED_LENGTH // 2
    return text if len(text) <= MAX_NORMALIZED_LENGTH else f"{text[:half]} ... {text[-half:]}"


def _classify_statement(
    table: Table, text: str, first_keyword: str, tail: list[str], lexemes: Sequence[Lexeme]
) -> NormalizedStatement:
    relations = _split_top_level(_extract_clause(tail, "WHERE", _WHERE_TERMINATORS), "AND")
    key = {quote_identifier(column.name) for column in table.partition_key}
    counts = {r[0]: _count_relation_values(r) for r in relations if r[0] in key and r[1:2] in (["="], ["IN"])}
    has_partition_key = first_keyword == "INSERT" or counts.keys() == key
    partitions = None if None in counts.values() else math.prod(filter(None, counts.values()))
    columns = (next((word for word in relation if word != "("), "") for relation in relations)
    filtered = tuple(
        unquote_word(name)
        for name in columns
        if table.find_column(unquote_word(name)) and not (has_partition_key and name in key)
    )
    indexes = tuple(index.name for index in table.indexes if index.column and index.column.name in filtered)
    has_token_restriction = any(relation[0] == "token" for relation in relations)
    statement = NormalizedStatement(
        table.full_name, text, "read", None, partitions, filtered, (), indexes, has_token_restriction
    )
    if first_keyword != "SELECT":
        operation: StatementOperation = "conditional-write" if "IF" in tail else "write"
        statement = statement._replace(
            operation=operation,
            overwritten_collections=_find_overwritten_collections(table, first_keyword, tail),
        )
    if has_partition_key and partitions != 1:
        return statement._replace(anti_pattern="large-in")
    # A token restriction marks a deliberate scan, as by an export or this auditor.
    if first_keyword != "SELECT" or has_token_restriction:
        return statement
    has_small_limit = any(a.keyword == "LIMIT" and not b.is_large_number for a, b in pairwise(lexemes))
    if has_partition_key:
        return statement._replace(
            anti_pattern=None if filtered or has_small_limit or not table.clustering else "wide-read"
        )
    if "ALLOW" in tail and filtered and not indexes:
        return statement._replace(anti_pattern="filtering")
    counts_rows = "count(" in text or "PER" in tail
    return statement._replace(
        anti_pattern=None if relations or "ANN" in tail or (has_small_limit and not counts_rows) else "scan"
    )


def _extract_clause(words: list[str], opening: str, endings: Sequence[str]) -> list[str]:
    rest = words[words.index(opening) + 1 :] if opening in words else []
    return rest[: next((n for n, word in enumerate(rest) if word in endings), len(rest))]


def _split_top_level(words: Sequence[str], separator: str) -> list[list[str]]:
    """Split outside brackets."""
    items: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += (word == "(") - (word == ")")
        if word == separator and not depth:
            items.append([])
        else:
            items[-1].append(word)
    return list(filter(None, items))


def _count_relation_values(relation: list[str]) -> int | None:
    if relation[1] == "=":
        return 1
    return len(_split_top_level(relation[3:-1], ",")) if relation[2:3] == ["("] else None


def _find_overwritten_collections(table: Table, first_keyword: str, tail: list[str]) -> tuple[str, ...]:
    assignments = _split_top_level(_extract_clause(tail, "SET", ["WHERE"]), ",")
    written = (
        _extract_clause(tail, "(", [")"])
        if first_keyword == "INSERT"
        else [a[0] for a in assignments if a[1:] == ["=", "?"]]
    )
    return tuple(
        c.name for c in table.value_columns if c.type.is_multi_cell and quote_identifier(c.name) in written
    )
