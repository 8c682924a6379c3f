"""Parses values that the server printed back into bytes. Ambiguous text raises ValueError."""

import re
from collections.abc import Sequence

from auditor.cql import cells, scalars
from auditor.cql.cells import Cell
from auditor.cql.text import CqlLexer, unquote_word
from auditor.cql.types import STRING_LITERAL_TYPES, TEXT_TYPES, CqlType

# Cassandra 4.1 prints dates, times and addresses unquoted, colons and all. In a map, the key ends at ": ".
_UNQUOTED_VALUE_PATTERN = re.compile(r"\s*((?:[\w.+-]|:(?! ))+)")
_KEY_SEPARATOR_PATTERN = re.compile(r"(?<!\\):")


def read_literal(cql_type: CqlType, lexer: CqlLexer) -> Cell:
    """Reads one value in CQL's own syntax."""
    if lexer.accept_words("NULL"):
        return None
    if not cql_type.subtypes:
        return _read_scalar(cql_type.name, lexer)
    opening, closing = cql_type.brackets
    lexer.require_word(opening)
    items: dict[int, Cell] = {}
    while not lexer.accept_words(closing):
        position = len(items)
        if cql_type.name == "udt":
            position = cql_type.field_names.index(unquote_word(lexer.read_word()))
            lexer.require_word(":")
        items[position] = read_literal(cql_type.subtypes[position % len(cql_type.subtypes)], lexer)
        _ = lexer.accept_words(",") or lexer.accept_words(":")
    if cql_type.name in ("tuple", "udt"):
        return cells.pack_elements(cql_type, map(items.get, range(max(items, default=-1) + 1)))
    # Nothing else can hold a null, so that is how the server printed an empty value.
    return cells.pack_elements(cql_type, (item or b"" for item in items.values()))


def _read_scalar(name: str, lexer: CqlLexer) -> bytes:
    if lexer.peek_word().startswith("'"):
        return scalars.from_text(name, unquote_word(lexer.read_word()))
    if name in TEXT_TYPES:
        raise ValueError("expected a string")
    return scalars.from_text(
        name, lexer.read_word(_UNQUOTED_VALUE_PATTERN) if name in STRING_LITERAL_TYPES else lexer.read_word()
    )


def parse_key_string(types: Sequence[CqlType], text: str) -> tuple[bytes, ...]:
    """Reads a key as JMX and `system.top_partitions` show it: unquoted parts joined by colons."""
    # Of several parts, one that ends in a backslash or in "!" has had a "!" added.
    parts = [part.replace("\\:", ":").removesuffix("!") for part in _KEY_SEPARATOR_PATTERN.split(text)]
    return tuple(
        _parse_key_component(*pair) for pair in zip(types, parts if types[1:] else [text], strict=True)
    )


def format_key_string(types: Sequence[CqlType], key: Sequence[Cell]) -> str | None:
    """A key as nodetool takes it. None where the server might read it as another."""
    try:
        parts = [
            _format_key_component(cql_type, cell or b"") for cql_type, cell in zip(types, key, strict=True)
        ]
    except ValueError:
        return None
    if not all(part and part.isprintable() for part in parts):
        return None
    if not parts[1:]:
        return parts[0]
    is_unambiguous = not any("\\" in part or part.endswith("!") or part == "_" for part in parts)
    return ":".join(part.replace(":", "\\:") for part in parts) if is_unambiguous else None


def _format_key_component(cql_type: CqlType, cell: bytes) -> str:
    if cql_type.name == "timestamp":  # any other form depends on the server's version and zone
        return str(cells.decode_integer(cell))
    return cell.hex() if cql_type.name == "blob" else scalars.to_text(cql_type.name, cell)


def _parse_key_component(cql_type: CqlType, text: str) -> bytes:
    if not cql_type.subtypes:
        return scalars.from_text(cql_type.name, text)
    if cql_type.name not in ("tuple", "udt"):
        return bytes.fromhex(text)
    # Strict, because a field that ends in a backslash swallows the next one.
    fields = zip(cql_type.subtypes, _KEY_SEPARATOR_PATTERN.split(text), strict=True)
    return cells.pack_elements(
        cql_type,
        (
            None if part == "@" else _parse_key_component(t, re.sub(r"\\([:@])", r"\1", part))
            for t, part in fields
        ),
    )
