"""Writes SSTables with any partition sizes, without a server. Data.db is sparse unless its rows are given."""

import struct
import zlib
from itertools import accumulate, groupby
from pathlib import Path

import cramjam
from cassandra.metadata import MD5Token, Murmur3Token

TOKENS = {"Murmur3Partitioner": Murmur3Token.hash_fn, "RandomPartitioner": MD5Token.hash_fn}
PAGE_BYTES = 4096
COMPRESSORS = {
    "LZ4Compressor": cramjam.lz4.compress_block,
    "SnappyCompressor": cramjam.snappy.compress_raw,
    "ZstdCompressor": cramjam.zstd.compress,
    "DeflateCompressor": zlib.compress,
    "NoopCompressor": bytes,
}
# The kinds of trie node, by the bits of a pointer.
_SINGLE = {4: 1, 8: 2, 12: 3, 16: 4}
_SPARSE = {8: 5, 12: 6, 16: 7, 24: 8, 40: 9}
_DENSE = {12: 10, 16: 11, 24: 12, 32: 13, 40: 14, 64: 15}


def write_sstable(
    directory,
    generation,
    sizes,
    form="big",
    partitioner="Murmur3Partitioner",
    *,
    interval=128,
    chance=None,
    body=None,
):
    """Writes one SSTable and returns its descriptor: the path prefix that its components share.

    `sizes` maps keys to partition sizes in bytes. `chance`, a Random, varies every encoding choice that
    the format allows. `body(size)` returns the bytes that follow a key in Data.db.
    """
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = directory / f"{'nb' if form == 'big' else 'da'}-{generation}-{form}"
    tokens, keys = zip(*sorted((TOKENS[partitioner](key), key) for key in sizes), strict=True)
    *offsets, length = accumulate((sizes[key] for key in keys), initial=0)
    name = encode_short_bytes(f"org.apache.cassandra.dht.{partitioner}".encode())
    files = {"Statistics": struct.pack(">IIIII", 1, 0xC0FFEE, 0, 20, 0) + name}
    if form == "big":
        files |= _build_big_index(keys, offsets, interval, chance)
    else:
        files |= _build_bti_index(
            keys, [_encode_trie_path(partitioner, token) for token in tokens], offsets, sizes, chance
        )
    for component, content in files.items():
        Path(f"{descriptor}-{component}.db").write_bytes(content)
    with Path(f"{descriptor}-Data.db").open("wb") as data:
        for key, offset in zip(keys, offsets, strict=True):
            if body:
                data.write(encode_short_bytes(key) + body(sizes[key]))
            elif offset == 0 or (form == "bti" and (chance or sizes[key] < 16_384)):
                data.seek(offset)
                data.write(encode_short_bytes(key))
        data.seek(length - 1)
        data.write(b"\x01")
    return descriptor


def compress_data_file(descriptor, compressor, chunk_bytes, stored_from=2**31 - 1):
    """Compresses Data.db. A chunk that compresses to `stored_from` bytes or more is stored uncompressed."""
    file, chunks = Path(f"{descriptor}-Data.db"), []
    data = file.read_bytes()
    for start in range(0, len(data), chunk_bytes):
        uncompressed = data[start : start + chunk_bytes]
        compressed = bytes(COMPRESSORS[compressor](uncompressed))
        compressed = compressed if len(compressed) < stored_from else uncompressed.ljust(stored_from, b"\0")
        chunks.append(compressed + zlib.crc32(compressed).to_bytes(4))
    file.write_bytes(b"".join(chunks))
    starts = accumulate(map(len, chunks[:-1]), initial=0)
    options = struct.pack(">I", 1) + encode_short_bytes(b"level") + encode_short_bytes(b"3")
    chunk_info = struct.pack(
        f">IIQI{len(chunks)}Q", chunk_bytes, stored_from, len(data), len(chunks), *starts
    )
    Path(f"{descriptor}-CompressionInfo.db").write_bytes(
        encode_short_bytes(compressor.encode()) + options + chunk_info
    )


def encode_short_bytes(data):
    return len(data).to_bytes(2) + data


def encode_vint(value):
    extra = min(max(value.bit_length() - 1, 0) // 7, 8)
    return (value | (0xFF00 >> extra & 0xFF) << 8 * extra).to_bytes(extra + 1)


def _build_big_index(keys, offsets, interval, rng):
    index, samples = bytearray(), []
    for n, (key, offset) in enumerate(zip(keys, offsets, strict=True)):
        if n % interval == 0:
            samples.append(key + len(index).to_bytes(8, "little"))
        row_index = rng.randbytes(rng.choice([0, 0, 0, 0, 40, 5000])) if rng else b""
        index += encode_short_bytes(key) + encode_vint(offset) + encode_vint(len(row_index)) + row_index
    *starts, size = accumulate(map(len, samples), initial=4 * len(samples))
    header = struct.pack(">IIQII", interval, len(samples), size, 128, len(samples))
    entries = struct.pack(f"<{len(starts)}I", *starts) + b"".join(samples)
    return {
        "Index": index,
        "Summary": header
        + entries
        + bytes(2)
        + encode_short_bytes(keys[0])
        + bytes(2)
        + encode_short_bytes(keys[-1]),
    }


def _encode_trie_path(partitioner, token):
    if partitioner == "Murmur3Partitioner":
        return b"\x40" + (token + 2**63).to_bytes(8)
    digits = token.to_bytes(16).lstrip(b"\0")
    return bytes([0x40, 0xFF, len(digits) - 7]) + digits


def _build_bti_index(keys, paths, offsets, sizes, rng):
    trie, rows = bytearray(), bytearray()

    def encode_leaf(n):
        key, target = keys[n], ~offsets[n]
        if rng.random() < 0.5 if rng else sizes[key] >= 16_384:
            target = len(rows)
            rows.extend(encode_short_bytes(key) + encode_vint(offsets[n]) + bytes(4))
        size = target.bit_length() // 8 + 1
        payload = target.to_bytes(size, signed=True)
        # Any byte that depends on the key alone serves as its hash.
        return bytes([size]) + payload if rng and rng.random() < 0.2 else bytes([7 + size, key[-1]]) + payload

    def append_node(encode):
        node = encode()
        if len(trie) % PAGE_BYTES + len(node) > PAGE_BYTES:
            trie.extend(bytes(-len(trie) % PAGE_BYTES))
            node = encode()
        trie.extend(node)
        return len(trie) - len(node)

    def write_subtree(members, depth):
        if len(members) == 1:
            node = encode_leaf(members[0])
            return append_node(lambda: node)
        groups = groupby(members, lambda n: paths[n][depth])
        children = {label: write_subtree(list(group), depth + 1) for label, group in groups}
        return append_node(
            lambda: _encode_trie_node({label: len(trie) - offset for label, offset in children.items()}, rng)
        )

    root = write_subtree(range(len(keys)), 0)
    footer = (
        encode_short_bytes(keys[0])
        + encode_short_bytes(keys[-1])
        + struct.pack(">QQQ", len(trie), len(keys), root)
    )
    return {"Partitions": trie + footer, "Rows": rows}


def _encode_trie_node(distances, rng):
    labels, min_bits = list(distances), max(distances.values()).bit_length()
    label_range = range(labels[0], labels[-1] + 1)
    families = [_SINGLE] * (len(labels) == 1) + [_SPARSE] * (len(labels) < 256) + [_DENSE]
    choices = [(kind, bits) for family in families for bits, kind in family.items() if bits >= min_bits]
    if len(labels) > 1 and 2 * len(labels) > len(label_range):
        choices = choices if rng else [choice for choice in choices if choice[0] >= 10]
    kind, bits = rng.choice(choices) if rng else choices[0]
    if kind in (1, 3):
        return (kind << bits | distances[labels[0]]).to_bytes((bits + 4) // 8) + bytes(labels)
    header = (
        labels
        if kind < 5
        else [len(labels), *labels]
        if kind < 10
        else [label_range[0], len(label_range) - 1]
    )
    pointers = "".join(
        f"{distances.get(label, 0):0{bits // 4}x}" for label in (labels if kind < 10 else label_range)
    )
    return bytes([kind << 4, *header]) + bytes.fromhex(pointers + "0" * (len(pointers) % 2))
