"""Read-only access to SSTable components, whose contents may be corrupt."""

import os
import stat
import struct
from typing import Any


class SSTableReadError(Exception):
    """An SSTable cannot be read. The message never contains a key."""


class ReadMeter:
    """Counts the bytes of every read."""

    def __init__(self) -> None:
        self.bytes_read = 0

    def record_read(self, size: int) -> None:
        self.bytes_read += size


class ComponentFile:
    """An open component, still readable after compaction deletes it.

    It is not memory-mapped, since a truncated file would then crash the process with SIGBUS.
    """

    def __init__(self, path: str, meter: ReadMeter) -> None:
        self.name, self._meter = path.rpartition("-")[2], meter
        self._file_descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe would block
        self.stat_result = os.fstat(self._file_descriptor)
        self.size = self.stat_result.st_size
        if not stat.S_ISREG(self.stat_result.st_mode):
            self.close()
            raise self.create_corruption_error("is not a file")

    def close(self) -> None:
        os.close(self._file_descriptor)

    def create_corruption_error(self, problem: str = "is damaged") -> SSTableReadError:
        return SSTableReadError(f"{self.name} {problem}")

    def read(self, position: int, size: int, ahead: int = 0) -> bytes:
        """Reads exactly `size` bytes at `position`, plus up to `ahead` more."""
        if not 0 <= position <= position + size <= self.size:
            raise self.create_corruption_error("is damaged or cut short")
        data = os.pread(self._file_descriptor, size + ahead, position)
        self._meter.record_read(len(data))
        if len(data) < size:
            raise self.create_corruption_error("was cut short")
        return data

    def unpack(self, layout: str, position: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(position, struct.calcsize(layout)))

    def read_length_prefixed(self, position: int) -> tuple[bytes, int]:
        """Returns the bytes after a 2-byte length, as keys and names are stored, and their end position."""
        data = self.read(position, 2, ahead=38)
        end = 2 + int.from_bytes(data[:2])
        return data[2:end] if end <= len(data) else self.read(position + 2, end - 2), position + end

    def read_index_entry(self, position: int) -> tuple[bytes, int]:
        """Returns a key and its data offset, as both Index.db and Rows.db store them."""
        key, end = self.read_length_prefixed(position)
        data = self.read(end, 1, ahead=8)
        offset, vint_length = decode_vint(data, 0)
        if vint_length > len(data):
            raise self.create_corruption_error("is cut short")
        return key, offset


def decode_vint(data: bytes, position: int) -> tuple[int, int]:
    """Returns an unsigned vint and its end position. Its first byte has a leading 1 per extra byte."""
    first = data[position]
    if first < 0x80:
        return first, position + 1
    size = 9 - (first ^ 0xFF).bit_length()
    value = int.from_bytes(data[position : position + size])
    return value & ((1 << (64 if size == 9 else 7 * size)) - 1), position + size
