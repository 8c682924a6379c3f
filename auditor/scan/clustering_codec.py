"""Maps clustering values to ordinals in row order, so that a read can seek within a partition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from statistics import median_high
from uuid import UUID

from auditor.cql import cells
from auditor.cql.types import INTEGER_SIZES
from auditor.model.schema import Column

SIGNIFICANT_DIGITS = 12
_ALPHABETS = b"0123456789", b"0123456789abcdef", bytes(range(32, 127))


@dataclass(frozen=True)
class ClusteringCodec:
    """Maps values to ordinals in [0, `ordinal_count`). An ordinal may have several values, or none."""

    ordinal_count: int
    _decode: Callable[[bytes], int]
    _encode: Callable[[int], bytes]
    _descending: bool

    def to_ordinal(self, cell: bytes) -> int:
        return self._to_row_order(self._decode(cell) if cell else 0)

    def to_cell(self, ordinal: int) -> bytes:
        return self._encode(self._to_row_order(ordinal))

    def estimate_row_spacing(self, values: Sequence[bytes]) -> float:
        """Return the median ordinal distance between adjacent rows, or the mean if the median is 0."""
        gaps = [abs(b - a) for a, b in pairwise(map(self.to_ordinal, values))]
        return median_high(gaps or [0]) or max(1, sum(gaps)) / max(1, len(gaps))

    def _to_row_order(self, number: int) -> int:
        number = min(max(number, 0), self.ordinal_count - 1)
        return self.ordinal_count - 1 - number if self._descending else number


def create_codec(column: Column, examples: Sequence[bytes] = ()) -> ClusteringCodec | None:
    """Return a codec, or None for a type with no simple order. `examples` show which bytes vary."""
    name = column.type.name
    if width := {**INTEGER_SIZES, "timestamp": 8, "varint": 8}.get(name):
        offset = 2 ** (8 * width - 1)

        def encode_integer(number: int) -> bytes:
            return (
                cells.encode_varint(number - offset)
                if name == "varint"
                else (number - offset).to_bytes(width, signed=True)
            )

        return ClusteringCodec(
            2 * offset, lambda cell: cells.decode_integer(cell) + offset, encode_integer, column.descending
        )
    if name in ("date", "time"):
        size, length = (2**32, 4) if name == "date" else (86400 * 10**9, 8)
        return ClusteringCodec(
            size, int.from_bytes, lambda number: number.to_bytes(length), column.descending
        )
    if name == "uuid" and any(cell[6:7] and cell[6] >> 4 != 1 for cell in examples):
        tail = bytes([max(cell[6] for cell in examples if cell) & 0xF0]) + bytes(9)
        return ClusteringCodec(
            2**48, lambda cell: int.from_bytes(cell[:6]), lambda n: n.to_bytes(6) + tail, column.descending
        )
    if name in ("uuid", "timeuuid"):
        return ClusteringCodec(2**60, lambda cell: UUID(bytes=cell).time, _encode_timeuuid, column.descending)
    return _create_text_codec(column, examples) if name in ("text", "ascii", "blob") else None


def _encode_timeuuid(time: int) -> bytes:
    return UUID(fields=(time % 2**32, (time >> 32) % 2**16, time >> 48, 0x80, 0, 0), version=1).bytes


def _create_text_codec(column: Column, examples: Sequence[bytes]) -> ClusteringCodec:
    """Treat text as a fixed prefix and a number, in the smallest alphabet that covers `examples`."""
    shared = takewhile(lambda column: len(set(column)) == 1, zip(*examples, strict=False))
    prefix = bytes(column[0] for column in shared) if len(set(examples)) > 1 else b""
    used = {byte for example in examples for byte in example[len(prefix) :][:SIGNIFICANT_DIGITS]}
    fitting = (alphabet for alphabet in _ALPHABETS if used and used <= set(alphabet))
    alphabet = bytes(range(256)) if column.type.name == "blob" else next(fitting, _ALPHABETS[-1])
    # Adjacent rows share a number's leading digits but other rows do not, so exclude them from the prefix.
    prefix = (
        prefix[:-SIGNIFICANT_DIGITS] + prefix[-SIGNIFICANT_DIGITS:].rstrip(alphabet)
        if len(alphabet) <= 16
        else prefix
    )
    if column.type.name != "blob":
        prefix = prefix.decode(errors="ignore").encode()
    base, length = len(alphabet), 2 * SIGNIFICANT_DIGITS

    def number(cell: bytes) -> int:
        digits = cell[len(prefix) :][:length].ljust(length, alphabet[:1])
        return sum(max(0, alphabet.find(byte)) * int(base**n) for n, byte in enumerate(reversed(digits)))

    def encode_ordinal(number: int) -> bytes:
        digits = bytes(alphabet[number // base**n % base] for n in reversed(range(length)))
        return prefix + digits.rstrip(alphabet[:1])

    return ClusteringCodec(base**length, number, encode_ordinal, column.descending)
