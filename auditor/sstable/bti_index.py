"""The BTI format. Partitions.db is a trie over tokens, whose leaves point into Rows.db or the data."""

from auditor.sstable.component_file import ComponentFile
from auditor.sstable.data_file import DataFile
from auditor.sstable.index_scan import NO_HASH, IndexScan
from auditor.sstable.partitioners import SSTablePartitioner

MAX_TRIE_DEPTH = 256  # a token takes 19 bytes at most, and only keys that share one go deeper
# By node type: 0 is a leaf, 1 to 4 have a single child, 5 to 9 are sparse, and the rest are dense.
_POINTER_BITS = (0, 4, 8, 12, 16, 8, 12, 16, 24, 40, 12, 16, 24, 32, 40, 64)
_HAS_HASH_FLAG = 8


class _TrieNode:
    """`labels` has the byte that leads to each child. A leaf has none, and has a `target` instead."""

    def __init__(self, file: ComponentFile, position: int) -> None:
        data = file.read(position, 3, ahead=21)  # a footer follows the last node
        kind, flags = divmod(data[0], 16)
        self._position, self._pointer_bits = position, _POINTER_BITS[kind]
        self.labels: bytes | range
        if kind == 0:
            self.labels = b""
            self.hash_byte = data[1] if flags >= _HAS_HASH_FLAG else NO_HASH
            payload = data[2 : 3 + flags - _HAS_HASH_FLAG] if flags >= _HAS_HASH_FLAG else data[1 : 1 + flags]
            self.target = int.from_bytes(payload, signed=True)
        elif kind in (1, 3):  # the pointer starts where others have their flags
            self.labels, self._first_bit, flags = data[1:2] if kind == 1 else data[2:3], 4, 0
        elif kind < 5:
            self.labels, self._first_bit = data[1:2], 16
        else:
            count, first_byte = (data[1], 2 + data[1]) if kind < 10 else (data[2] + 1, 3)
            size = first_byte + (count * self._pointer_bits + 7) // 8
            data = data if size <= len(data) else file.read(position, size)
            self.labels = data[2:first_byte] if kind < 10 else range(data[1], data[1] + count)
            self._first_bit = 8 * first_byte
        self._data = data
        # No key is a prefix of another, so a node has a payload or children, never both.
        if bool(flags) == bool(self.labels) or (
            self.labels and (self.labels[-1] > 255 or not self._read_child_distance(0))
        ):
            raise file.create_corruption_error()

    def get_child_position(self, slot: int) -> int:
        return self._position - self._read_child_distance(slot)

    def find_occupied_slot(self, start: int, stop: int) -> int | None:
        """Returns the first slot in [`start`, `stop`) that has a child. A dense node may have gaps."""
        return next(filter(self._read_child_distance, range(start, stop)), None)

    def _read_child_distance(self, slot: int) -> int:
        end = self._first_bit + (slot + 1) * self._pointer_bits
        word = int.from_bytes(self._data[(end - self._pointer_bits) // 8 : (end + 7) // 8])
        return word >> -end % 8 & (1 << self._pointer_bits) - 1


class BtiIndex:
    def __init__(
        self, partitions: ComponentFile, rows: ComponentFile, partitioner: SSTablePartitioner, data: DataFile
    ) -> None:
        self._partitions_file, self._rows_file, self._partitioner, self._data = (
            partitions,
            rows,
            partitioner,
            data,
        )
        self._partition_count: int
        keys_position, self._partition_count, self._root_position = partitions.unpack(
            ">QQQ", partitions.size - 24
        )
        self.first_key, position = partitions.read_length_prefixed(keys_position)
        self.last_key, position = partitions.read_length_prefixed(position)
        if position != partitions.size - 24 or self._root_position >= keys_position:
            raise partitions.create_corruption_error("is damaged or cut short")

    def estimate_scan_cost(self, threshold: int) -> int:
        """Returns the estimated duration of a scan, in microseconds."""
        return 50 * min(self._data.length // threshold, self._partition_count)

    def scan_partitions(self, scan: IndexScan) -> None:
        root = _TrieNode(self._partitions_file, self._root_position)
        if self._read_data_offset(root) != 0:
            raise self._partitions_file.create_corruption_error()
        # Each entry is a node, its path, a range of its slots, and the data offsets that they cover.
        pending = [(root, b"", 0, len(root.labels), 0, self._data.length)]
        while pending:
            node, path, low, high, start, end = pending.pop()
            first_path = path + bytes(node.labels[low : low + 1])
            if len(path) > MAX_TRIE_DEPTH or start >= end:
                raise self._partitions_file.create_corruption_error("is out of order")
            if end - start < scan.threshold:
                scan.add_small_partitions(start, end, self._partitioner.decode_min_token, first_path)
            elif not node.labels:
                scan.add_partition(start, end, self._read_key_and_token(node, path)[1], node.hash_byte)
            elif high - low == 1:
                child = _TrieNode(self._partitions_file, node.get_child_position(low))
                pending.append((child, first_path, 0, len(child.labels), start, end))
            else:
                half = (low + high) // 2
                if (slot := node.find_occupied_slot(half, high)) is not None:
                    middle = self._read_data_offset(
                        _TrieNode(self._partitions_file, node.get_child_position(slot))
                    )
                    if not start < middle < end:
                        raise self._partitions_file.create_corruption_error("is out of order")
                    pending.append((node, path, slot, high, middle, end))
                    end = middle
                pending.append((node, path, low, half, start, end))

    def find_partition(self, token: int, hash_byte: int) -> tuple[bytes, int] | None:
        """Returns the key and size in bytes of the partition at `token`, or None."""
        node, path, next_position = _TrieNode(self._partitions_file, self._root_position), b"", None
        for label in self._partitioner.encode_trie_path(token):
            if not node.labels:
                break
            if (
                label not in node.labels
                or node.find_occupied_slot(slot := node.labels.index(label), slot + 1) is None
            ):
                return None
            if (next_slot := node.find_occupied_slot(slot + 1, len(node.labels))) is not None:
                next_position = node.get_child_position(next_slot)
            node, path = (
                _TrieNode(self._partitions_file, node.get_child_position(slot)),
                path + bytes([label]),
            )
        leaf = self._find_first_leaf(node)
        if NO_HASH not in (hash_byte, leaf.hash_byte) and hash_byte != leaf.hash_byte:
            return None
        key, leaf_token = self._read_key_and_token(leaf, path)
        if leaf_token != token:
            return None
        start = self._read_data_offset(leaf)
        end = (
            self._data.length
            if next_position is None
            else self._read_data_offset(_TrieNode(self._partitions_file, next_position))
        )
        if not start < end <= self._data.length:
            raise self._partitions_file.create_corruption_error("is out of order")
        return key, end - start

    def _find_first_leaf(self, node: _TrieNode) -> _TrieNode:
        for _ in range(MAX_TRIE_DEPTH):
            if not node.labels:
                return node
            node = _TrieNode(self._partitions_file, node.get_child_position(0))
        raise self._partitions_file.create_corruption_error()

    def _read_data_offset(self, node: _TrieNode) -> int:
        target = self._find_first_leaf(node).target
        return ~target if target < 0 else self._rows_file.read_index_entry(target)[1]

    def _read_key_and_token(self, leaf: _TrieNode, path: bytes) -> tuple[bytes, int]:
        """Returns the key and token of `leaf`. A single-block partition has its key only in Data.db."""
        key = (
            self._data.read_key(~leaf.target)
            if leaf.target < 0
            else self._rows_file.read_index_entry(leaf.target)[0]
        )
        token = self._partitioner.compute_token(key)
        full_path = self._partitioner.encode_trie_path(token)
        if not full_path.startswith(path[: len(full_path)]):
            raise self._partitions_file.create_corruption_error("does not fit the data")
        return key, token
