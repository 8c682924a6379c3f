"""The binary form of values: decoding, encoding and sort keys."""

import struct
from collections.abc import Iterable, Iterator
from decimal import Decimal
from uuid import UUID

from auditor.cql.types import COLLECTION_TYPES, INTEGER_SIZES, CqlType

Cell = bytes | None
Row = tuple[Cell, ...]


def decode_integer(cell: bytes) -> int:
    return int.from_bytes(cell, signed=True)


def encode_varint(number: int) -> bytes:
    return number.to_bytes((number + (number < 0)).bit_length() // 8 + 1, signed=True)


def decode_decimal(cell: bytes) -> Decimal:
    sign, digits, _ = Decimal(decode_integer(cell[4:])).as_tuple()
    return Decimal((sign, digits, -decode_integer(cell[:4])))


def decode_float(cell: bytes) -> float:
    return float(struct.unpack(">f" if len(cell) == 4 else ">d", cell)[0])


def unpack_elements(cql_type: CqlType, cell: bytes) -> list[Cell]:
    """The items of a collection, tuple, vector or user type. A map's keys and values alternate."""
    if cql_type.name == "vector":
        return list(_iter_vector_elements(cell, cql_type.subtypes[0].fixed_size))
    items: list[Cell] = []
    position = 4 if cql_type.name in COLLECTION_TYPES else 0
    while position < len(cell):
        size = decode_integer(cell[position : position + 4])
        position += 4 + max(size, 0)
        items.append(None if size < 0 else cell[position - size : position])
    return items


def pack_elements(cql_type: CqlType, items: Iterable[Cell]) -> bytes:
    if cql_type.name == "vector":
        has_length_prefix = not cql_type.subtypes[0].fixed_size
        return b"".join(_encode_vint(len(item or b"")) * has_length_prefix + (item or b"") for item in items)
    packed = [
        struct.pack(">i", -1) if item is None else struct.pack(">i", len(item)) + item for item in items
    ]
    count = (
        struct.pack(">i", len(packed) // len(cql_type.subtypes)) if cql_type.name in COLLECTION_TYPES else b""
    )
    return count + b"".join(packed)


def _iter_vector_elements(cell: bytes, fixed_size: int) -> Iterator[bytes]:
    position = 0
    while position < len(cell):
        size = fixed_size
        if not fixed_size:
            extra = 8 - (cell[position] ^ 0xFF).bit_length()
            size = int.from_bytes(cell[position : position + extra + 1]) % 2 ** (7 * (extra + 1))
            position += extra + 1
        yield cell[position : position + size]
        position += size


def _encode_vint(size: int) -> bytes:
    """Each leading 1 bit announces one more byte."""
    extra = max(0, size.bit_length() - 1) // 7
    return (size | ((1 << extra) - 1) << (7 * extra + 8)).to_bytes(extra + 1)


def get_sort_key(cql_type: CqlType, cell: bytes) -> float | Decimal | bytes | None:
    """A value that sorts as Cassandra sorts the cell, or None for a type that has no simple one."""
    match cql_type.name:
        case "text" | "ascii" | "blob" | "boolean" | "inet":
            return cell
        case _ if not cell:
            return None
        case name if name in (*INTEGER_SIZES, "varint", "timestamp", "time"):
            return decode_integer(cell)
        case "date":
            return int.from_bytes(cell)
        case "float" | "double":
            return decode_float(cell)
        case "decimal":
            return decode_decimal(cell)
        case "uuid" | "timeuuid":
            value = UUID(bytes=cell)
            version = cell[6] >> 4
            return version << 128 | (value.time << 64 | value.int % 2**64 if version == 1 else value.int)
    return None
