"""Parses a partition key from user input."""

import re
from contextlib import suppress
from datetime import datetime

from auditor.cql import scalars
from auditor.cql.parsing import read_literal
from auditor.cql.text import CqlLexer, unquote_word
from auditor.cql.types import TEXT_TYPES, CqlType

MAX_KEY_BYTES = 65_535
_QUOTED_PATTERN = re.compile(r"'(?:[^']|'')*+'|\"(?:[^\"]|\"\")*+\"")
_BLOB_FUNCTION_PATTERN = re.compile(r"blob_?as_?\w+\(\s*0x([0-9a-f]*)\s*\)", re.IGNORECASE)


def parse_key_component(cql_type: CqlType, text: str) -> bytes:
    """Parses a CQL literal, a value as cqlsh shows it, or an unquoted value.

    Raises ValueError with a message that says what was expected.
    """
    if len(text) > 2 * MAX_KEY_BYTES + 2:
        raise ValueError("it is longer than a key can be")
    if raw := _BLOB_FUNCTION_PATTERN.fullmatch(text.strip()):
        return bytes.fromhex(raw[1])
    if cql_type.name not in TEXT_TYPES or _QUOTED_PATTERN.fullmatch(text.strip()):
        text = text.strip()
    unquoted = unquote_word(text) if _QUOTED_PATTERN.fullmatch(text) else text
    with suppress(ValueError, RecursionError):
        if cql_type.subtypes:
            return _parse_compound_value(cql_type, unquoted)
        return scalars.from_text(
            cql_type.name, _normalize_timestamp(unquoted) if cql_type.name == "timestamp" else unquoted
        )
    if cql_type.name == "timestamp":
        raise ValueError(
            "give a time with its zone, such as 2027-01-04 12:00:00+0000, or milliseconds since 1970"
        )
    raise ValueError("it is not a value of that type")


def _parse_compound_value(cql_type: CqlType, text: str) -> bytes:
    if text.startswith("0x"):
        return bytes.fromhex(text[2:])
    lexer = CqlLexer(text)
    cell = read_literal(cql_type, lexer)
    if cell is None or lexer.peek_word():
        raise ValueError
    return cell


def _normalize_timestamp(text: str) -> str:
    """Converts a timestamp to millisecond precision, since cqlsh shows microseconds."""
    if not scalars.is_integer(text):
        with suppress(ValueError):
            return datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$", "Z", text)).isoformat(
                timespec="milliseconds"
            )
    return text
