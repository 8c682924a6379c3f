"""Data.db: its length before compression, and the key at an offset. No row is ever decoded."""

import zlib

from auditor.sstable.component_file import ComponentFile, SSTableReadError

MAX_CHUNK_BYTES = 2**24
MAX_COMPRESSION_OPTIONS = 100
_END_OF_PARTITION = b"\x01"


class UncompressedDataFile:
    def __init__(self, data: ComponentFile) -> None:
        self._data_file, self.length = data, data.size

    def validate_file(self, first_key: bytes) -> None:
        """Rejects a compressed file without its CompressionInfo.db, which would be read as a smaller one."""
        if self.read_key(0) != first_key or self._data_file.read(self.length - 1, 1) != _END_OF_PARTITION:
            raise self._data_file.create_corruption_error("is damaged, or CompressionInfo.db is missing")

    def read_key(self, offset: int) -> bytes:
        return self._data_file.read_length_prefixed(offset)[0]


class CompressedDataFile:
    def __init__(self, data: ComponentFile, info: ComponentFile, version: str) -> None:
        self._data_file, self._compression_info = data, info
        name, position = info.read_length_prefixed(0)
        self._compressor = name.rpartition(b".")[2]
        (option_count,) = info.unpack(">I", position)
        if option_count > MAX_COMPRESSION_OPTIONS:
            raise info.create_corruption_error()
        position += 4
        for _ in range(2 * option_count):
            position = info.read_length_prefixed(position)[1]
        self._chunk_bytes, self._max_compressed_length = info.unpack(">II", position)
        if version.startswith("m"):  # 3.x compresses every chunk, and has no such field
            self._max_compressed_length, position = 2**31, position - 4
        self.length: int
        self.length, self._chunk_count = info.unpack(">QI", position + 8)
        self._chunk_offsets_position = position + 20

    def validate_file(self, first_key: bytes) -> None:
        unused_bytes = self._chunk_count * self._chunk_bytes - self.length
        if not (self.length and 0 <= unused_bytes < 2 * self._chunk_bytes <= 2 * MAX_CHUNK_BYTES):
            raise self._compression_info.create_corruption_error()
        if self._read_chunk_offset(self._chunk_count - 1) >= self._data_file.size:
            raise self._data_file.create_corruption_error("is cut short")

    def read_key(self, offset: int) -> bytes:
        chunk_index, chunk_offset = divmod(offset, self._chunk_bytes)
        data = b""
        while len(data) < 2 or len(data) < 2 + int.from_bytes(data[:2]):
            data += self._read_chunk(chunk_index)[chunk_offset:]
            chunk_index, chunk_offset = chunk_index + 1, 0
        return data[2 : 2 + int.from_bytes(data[:2])]

    def read_prefix(self, max_bytes: int) -> bytes:
        """Return the uncompressed chunks that hold the first `max_bytes`."""
        self.validate_file(b"")
        chunk_count = -(-min(self.length, max_bytes) // self._chunk_bytes)
        return b"".join(map(self._read_chunk, range(chunk_count)))

    def _read_chunk_offset(self, chunk_index: int) -> int:
        if chunk_index == self._chunk_count:
            return self._data_file.size
        return int.from_bytes(self._compression_info.read(self._chunk_offsets_position + 8 * chunk_index, 8))

    def _read_chunk(self, chunk_index: int) -> bytes:
        size = min(self._chunk_bytes, self.length - chunk_index * self._chunk_bytes)
        start, end = self._read_chunk_offset(chunk_index), self._read_chunk_offset(chunk_index + 1)
        if size <= 0 or not 4 < end - start <= 2 * self._chunk_bytes + 1024:
            raise self._data_file.create_corruption_error()
        stored = self._data_file.read(start, end - start)
        body = stored[:-4]
        if zlib.crc32(body) != int.from_bytes(stored[-4:]):
            raise self._data_file.create_corruption_error("fails its checksum")
        chunk = body if len(body) >= self._max_compressed_length else self._decompress_chunk(body, size)
        if len(chunk) < size:
            raise self._data_file.create_corruption_error()
        return chunk[:size]

    def _decompress_chunk(self, body: bytes, size: int) -> bytes:
        import cramjam  # seldom needed: only BTI leaves keys out of its index

        chunk = bytearray(size)
        try:
            match self._compressor:
                case b"LZ4Compressor":
                    size = cramjam.lz4.decompress_block_into(body[4:], chunk, output_len=size)
                case b"SnappyCompressor":
                    size = cramjam.snappy.decompress_raw_into(body, chunk)
                case b"ZstdCompressor" | b"ZstdDictionaryCompressor":
                    size = cramjam.zstd.decompress_into(body, chunk)
                case b"DeflateCompressor":
                    return zlib.decompressobj().decompress(body, size)
                case b"NoopCompressor":
                    return body
                case _:
                    raise SSTableReadError("a key is needed from Data.db, whose compressor is unknown")
        except (cramjam.DecompressionError, zlib.error):
            raise SSTableReadError(
                "a key is needed from Data.db, which is damaged or needs a dictionary"
            ) from None
        return bytes(chunk[:size])


DataFile = UncompressedDataFile | CompressedDataFile
