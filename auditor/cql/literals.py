"""Printing an undecoded cell as a CQL literal that gives the same bytes when it is run."""

from contextlib import suppress
from itertools import cycle

from auditor.cql import cells, scalars
from auditor.cql.cells import Cell
from auditor.cql.text import quote_identifier, quote_string
from auditor.cql.types import STRING_LITERAL_TYPES, TEXT_TYPES, CqlType


def format_literal(cql_type: CqlType, cell: Cell) -> str:
    if cell is None:
        return "null"
    with suppress(ValueError):
        return _format_compound(cql_type, cell) if cql_type.subtypes else _format_scalar(cql_type.name, cell)
    # Only the native types have a function that takes their bytes. Tuples and custom types take them bare.
    native = not cql_type.subtypes and cql_type.name.isalpha()
    return f"blobAs{cql_type.name.capitalize()}(0x{cell.hex()})" if native else f"0x{cell.hex()}"


def _format_scalar(name: str, cell: bytes) -> str:
    text = scalars.to_text(name, cell)
    if not text.isprintable():
        raise ValueError("control characters would not survive a terminal or a paste")
    quoted = name in TEXT_TYPES or (name in STRING_LITERAL_TYPES and not scalars.is_integer(text))
    return quote_string(text) if quoted else text


def _format_compound(cql_type: CqlType, cell: bytes) -> str:
    if not cell:
        raise ValueError("an empty value has no items")
    texts = list(map(format_literal, cycle(cql_type.subtypes), cells.unpack_elements(cql_type, cell)))
    if cql_type.name == "map":
        texts = [f"{key}: {value}" for key, value in zip(texts[::2], texts[1::2], strict=True)]
    elif cql_type.name == "udt":
        texts = [
            f"{quote_identifier(name)}: {text}"
            for name, text in zip(cql_type.field_names, texts, strict=False)
        ]
    opening, closing = cql_type.brackets
    return opening + ", ".join(texts) + closing
