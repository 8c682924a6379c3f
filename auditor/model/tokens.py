"""Token ranges, and sets of them."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

RawKey = tuple[bytes, ...]  # the undecoded cells of a partition key


class TokenRange(NamedTuple):
    """The token range `(start, end]`. It never wraps around the ring."""

    start: int
    end: int

    @classmethod
    def from_token(cls, token: int) -> "TokenRange":
        return cls(token - 1, token)

    @property
    def width(self) -> int:
        return self.end - self.start

    def contains_token(self, token: int) -> bool:
        return self.start < token <= self.end

    def count_overlap(self, other: "TokenRange") -> int:
        return max(0, min(self.end, other.end) - max(self.start, other.start))

    def split_at(self, tokens: Iterable[int]) -> list["TokenRange"]:
        inner = sorted({token for token in tokens if self.start < token < self.end})
        return [TokenRange(*ends) for ends in pairwise([self.start, *inner, self.end])]

    def split_evenly(self, parts: int) -> list["TokenRange"]:
        return self.split_at(self.start + self.width * part // parts for part in range(1, parts))


@dataclass
class TokenRangeSet:
    """Sorted token ranges that neither overlap nor touch."""

    ranges: list[TokenRange] = field(default_factory=list)

    @classmethod
    def from_ranges(cls, token_ranges: Iterable[TokenRange]) -> "TokenRangeSet":
        result = cls()
        for token_range in token_ranges:
            result.add(token_range)
        return result

    @property
    def width(self) -> int:
        return sum(token_range.width for token_range in self.ranges)

    def add(self, token_range: TokenRange) -> None:
        if token_range.width <= 0:
            return
        first, last = self._find_touching_indexes(token_range)
        merged = [token_range, *self.ranges[first:last]]
        self.ranges[first:last] = [TokenRange(min(s.start for s in merged), max(s.end for s in merged))]

    def iter_gaps(self, within: TokenRange) -> Iterator[TokenRange]:
        """The parts of `within` that are not in this set."""
        first, last = self._find_touching_indexes(within)
        position = within.start
        for token_range in self.ranges[first:last]:
            if token_range.start > position:
                yield TokenRange(position, token_range.start)
            position = max(position, token_range.end)
        if position < within.end:
            yield TokenRange(position, within.end)

    def _find_touching_indexes(self, token_range: TokenRange) -> tuple[int, int]:
        first = bisect_left(self.ranges, token_range.start, key=lambda s: s.end)
        return first, bisect_right(self.ranges, token_range.end, key=lambda s: s.start)


@dataclass(frozen=True)
class Partitioner:
    full_range: TokenRange
    hash: Callable[[bytes], int]

    def compute_token(self, key: RawKey) -> int:
        return self.hash(serialize_key(key))

    def compute_ring_fraction(self, token_ranges: TokenRange | TokenRangeSet) -> float:
        """Returns the share of the ring. It is 1 only for the whole ring, despite float rounding."""
        return (
            1.0
            if token_ranges.width == self.full_range.width
            else min(token_ranges.width / self.full_range.width, 0.999999)
        )


def serialize_key(key: RawKey) -> bytes:
    """Returns `key` in the serialized form that Cassandra hashes."""
    if len(key) == 1:
        return key[0]
    return b"".join(struct.pack(">H", len(cell)) + cell + b"\0" for cell in key)


def deserialize_key(serialized: bytes, column_count: int) -> RawKey:
    """The cells of a partition key, from the form that Cassandra hashes."""
    if column_count == 1:
        return (serialized,)
    cells, position = [], 0
    for _ in range(column_count):
        end = position + 2 + int.from_bytes(serialized[position : position + 2])
        cells.append(serialized[position + 2 : end])
        position = end + 1
    if position != len(serialized):
        raise ValueError("not a key of this table")
    return tuple(cells)


def sort_ranges_from_token(token: int, token_ranges: Sequence[TokenRange]) -> list[TokenRange]:
    """The same tokens, in the order met when going round the ring from `token`."""
    subranges = [subrange for token_range in token_ranges for subrange in token_range.split_at([token])]
    return sorted(subranges, key=lambda subrange: (subrange.start < token, subrange.start))
