"""Computes tokens from keys, and encodes tokens as BTI trie paths."""

import struct
from collections.abc import Callable
from typing import NamedTuple

_MASK, _SIGN = 2**64 - 1, 2**63
_C1, _C2 = 0x87C37B91114253D5, 0x4CF5AD432745937F
_NEXT_COMPONENT = b"\x40"
_VARINT_PREFIX, _MIN_VARINT_BYTES = _NEXT_COMPONENT + b"\xff", 7  # one MD5 token in 2**79 is shorter


class SSTablePartitioner(NamedTuple):
    min_token: int  # the ring is (min_token, max_token]
    max_token: int
    compute_token: Callable[[bytes], int]
    encode_trie_path: Callable[[int], bytes]  # from a token to its path in a trie
    decode_min_token: Callable[[bytes], int]  # from the start of a path to the lowest token under it


def _compute_murmur3_token(key: bytes) -> int:
    """Returns Cassandra's Murmur3 token. It reads tail bytes as signed, unlike the usual libraries."""
    tail_start, h1, h2 = len(key) & ~15, 0, 0
    for k1, k2 in struct.iter_unpack("<QQ", key[:tail_start]):
        h1 = (_rotate_left(h1 ^ _mix_block(k1, _C1, 31, _C2), 27) + h2) * 5 + 0x52DCE729 & _MASK
        h2 = (_rotate_left(h2 ^ _mix_block(k2, _C2, 33, _C1), 31) + h1) * 5 + 0x38495AB5 & _MASK
    h1 ^= _mix_block(_decode_signed_tail(key[tail_start : tail_start + 8]), _C1, 31, _C2) ^ len(key)
    h2 ^= _mix_block(_decode_signed_tail(key[tail_start + 8 :]), _C2, 33, _C1) ^ len(key)
    h1 = h1 + h2 & _MASK
    token = ((_apply_final_mix(h1) + _apply_final_mix(h1 + h2 & _MASK) & _MASK) ^ _SIGN) - _SIGN
    return _SIGN - 1 if token == -_SIGN else token


def _rotate_left(word: int, bits: int) -> int:
    return (word << bits | word >> 64 - bits) & _MASK


def _mix_block(word: int, first_multiplier: int, bits: int, second_multiplier: int) -> int:
    return _rotate_left(word * first_multiplier & _MASK, bits) * second_multiplier & _MASK


def _decode_signed_tail(tail: bytes) -> int:
    word = 0
    for index, byte in enumerate(tail):
        word ^= (byte - 256 if byte > 127 else byte) << 8 * index
    return word


def _apply_final_mix(word: int) -> int:
    word = (word ^ word >> 33) * 0xFF51AFD7ED558CCD & _MASK
    word = (word ^ word >> 33) * 0xC4CEB9FE1A85EC53 & _MASK
    return word ^ word >> 33


def _compute_md5_token(key: bytes) -> int:
    import hashlib  # slow to import, and few rings need it

    return abs(int.from_bytes(hashlib.md5(key, usedforsecurity=False).digest(), signed=True))


def _encode_md5_path(token: int) -> bytes:
    size = max(_MIN_VARINT_BYTES, (token.bit_length() + 7) // 8)
    return _VARINT_PREFIX + bytes([size - _MIN_VARINT_BYTES]) + token.to_bytes(size)


def _decode_md5_min_token(path: bytes) -> int:
    if len(path) < 3 or not path.startswith(_VARINT_PREFIX):
        return 0
    size = path[2] + _MIN_VARINT_BYTES
    return max(1 << 8 * (size - 1), int.from_bytes(path[3 : 3 + size].ljust(size, b"\0")))


PARTITIONERS = {
    "Murmur3Partitioner": SSTablePartitioner(
        -_SIGN,
        _SIGN - 1,
        _compute_murmur3_token,
        lambda token: _NEXT_COMPONENT + (token + _SIGN).to_bytes(8),
        lambda path: int.from_bytes(path[1:9].ljust(8, b"\0")) - _SIGN,
    ),
    "RandomPartitioner": SSTablePartitioner(
        -1, 2**127, _compute_md5_token, _encode_md5_path, _decode_md5_min_token
    ),
}
