"""Seeded schemas and values. Values are raw bytes, encoded here independently of `auditor`."""

import itertools
import random
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from uuid import UUID

from cassandra.marshal import uvint_pack, varint_pack
from cassandra.metadata import escape_name
from cassandra.query import BoundStatement
from hypothesis import HealthCheck, settings

# Generates the same examples in every run, regardless of machine load.
deterministic_settings = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

EDGE_CASE_NAMES = [
    "select",
    'a"b',
    "a b",
    "Mixed",
    "token",
    "2nd",
    "class",
    "naïve",
    "x'y",
    "a.b",
    "FROM",
    "true",
    "?",
]
TEXTS = [
    "",
    "a",
    "o'x",
    "''",
    '"',
    "a:b",
    ":",
    "@",
    "a\\:b",
    "end!",
    "null",
    "12",
    " a ",
    "$$",
    "%s",
    "x" * 200,
]
TEXTS += ["a\nb", "\0", "\x1b[31m", "' AND b = 'c", "}, {", "back\\"]


def pack_values(form, *values):
    return [struct.pack(form, value) for value in values]


def decode_hex_values(*texts):
    return list(map(bytes.fromhex, texts))


def list_boundary_integers(size):
    limit = 2 ** (8 * size - 1)
    return [number.to_bytes(size, signed=True) for number in (0, 1, -1, 42, -limit, limit - 1)]


FLOATS = (0.0, -0.0, 0.1, -1.5, 1e-45, 1e16, 3.4028234e38, float("inf"), float("-inf"), float("nan"))
TIME_UUIDS = [UUID(int=n << 100 | n, version=1).bytes for n in (1, 2**27 + 5, 0xE1234)]
# Values that the server prints unambiguously.
REGULAR_VALUES = {
    "ascii": [text.encode() for text in TEXTS],
    "text": [text.encode() for text in [*TEXTS, "żółć", "😀", "\u202eabc"]],
    "blob": decode_hex_values("", "00", "ff" * 40, "3a"),
    "boolean": decode_hex_values("00", "01"),
    "tinyint": list_boundary_integers(1),
    "smallint": list_boundary_integers(2),
    "int": list_boundary_integers(4),
    "bigint": list_boundary_integers(8),
    "varint": list(map(varint_pack, (0, -1, 127, 128, -128, -129, 10**40, -(10**40)))),
    "decimal": [
        struct.pack(">i", scale) + varint_pack(digits)
        for scale, digits in ((0, 0), (2, 150), (8, 0), (-3, 7), (40, -1), (3, 10**45 + 1))
    ],
    "float": pack_values(">f", *FLOATS),
    "double": pack_values(">d", *FLOATS, 5e-324, 1.7976931348623157e308),
    "uuid": [bytes(16), b"\xff" * 16, UUID("12345678-1234-4234-8234-12345e789012").bytes, *TIME_UUIDS],
    "timeuuid": TIME_UUIDS,
    "inet": decode_hex_values("00000000", "0a000001", "00" * 16, "00" * 15 + "01", "20010db8" + "00" * 12),
    "timestamp": pack_values(">q", 0, -1, 1798761600123, 253402300799999, 1798761600123456, 2**63 - 1),
    "date": pack_values(">I", 2**31, 2**31 - 1, 2**31 + 20819, 2**31 - 719162, 2**32 - 1),
    "time": pack_values(">q", 0, 1, 45296789000000, 86399999999999),
}
# Valid values that the server prints like some other value.
EDGE_CASE_VALUES = {
    "boolean": decode_hex_values("", "02"),
    "int": [b""],
    "bigint": [b""],
    "varint": [b"", b"\0\1", varint_pack(10**4400)],
    "decimal": decode_hex_values("", "000000010001"),
    "float": decode_hex_values("", "7fc00001", "ffc00000"),
    "double": decode_hex_values("", "7ff8000000000001"),
    "uuid": [b""],
    "inet": decode_hex_values("", "00" * 10 + "ffff01020304"),
    "timestamp": [b"", *pack_values(">q", -(2**63), -62135596800001, -(2 * 10**13))],
    "date": pack_values(">I", 0, 2**31 - 719163),
}
FIXED_SIZE_TYPES = {"boolean", "int", "bigint", "float", "double", "uuid", "timeuuid", "timestamp"}


@dataclass
class GeneratedType:
    cql: str
    draw: Callable[[], bytes]


def encode_length_prefixed(items):
    return b"".join(struct.pack(">i", -1 if item is None else len(item)) + (item or b"") for item in items)


@dataclass
class SchemaGenerator:
    """Generates CQL types and values. `definitions` collects the CREATE TYPE statements that they need."""

    keyspace: str
    seed: int
    vectors: bool = True
    odd: bool = True
    definitions: list = field(default_factory=list)
    user_types: dict = field(default_factory=dict)

    def __post_init__(self):
        self.random = random.Random(self.seed)
        # Round-robin rather than random, so that a few tables cover every type.
        self._natives = itertools.cycle(self.random.sample(list(REGULAR_VALUES), len(REGULAR_VALUES)))
        kinds = [
            self._generate_list,
            self._generate_set,
            self._generate_map,
            self._generate_tuple,
            self._generate_user_type,
            self._generate_vector,
        ]
        self._kinds = itertools.cycle(kinds if self.vectors else kinds[:-1])

    def generate_native_type(self, name=None, nested=False):
        name = name or next(self._natives)
        # The server refuses an empty number inside some collections.
        values = REGULAR_VALUES[name] + [
            value for value in EDGE_CASE_VALUES.get(name, []) if self.odd and (value or not nested)
        ]
        return GeneratedType(name, itertools.cycle(self.random.sample(values, len(values))).__next__)

    def generate_compound_type(self, depth=2):
        return next(self._kinds)(depth)

    def generate_multi_cell_type(self):
        """Returns a non-frozen collection or user-defined type, which has one cell for each item."""
        frozen = self.random.choice(
            [self._generate_list, self._generate_set, self._generate_map, self._generate_user_type]
        )(2)
        return GeneratedType(frozen.cql.removeprefix("frozen<")[:-1], frozen.draw)

    def generate_type(self, depth=2):
        return (
            self.generate_compound_type(depth)
            if depth and self.random.random() < 0.4
            else self.generate_native_type(nested=depth < 2)
        )

    def names(self, count):
        return self.random.sample(EDGE_CASE_NAMES + list("abcdefgh"), count)

    def _generate_list(self, depth):
        item = self.generate_type(depth - 1)
        return self._build_collection_type(f"list<{item.cql}>", lambda n: [[item.draw()] for _ in range(n)])

    def _generate_set(self, depth):
        key, keys = self._generate_sorted_keys(depth)
        return self._build_collection_type(
            f"set<{key.cql}>", lambda n: [[column_type] for column_type in keys(n)]
        )

    def _generate_map(self, depth):
        (key, keys), value = self._generate_sorted_keys(depth), self.generate_type(depth - 1)
        return self._build_collection_type(
            f"map<{key.cql}, {value.cql}>", lambda n: [[k, value.draw()] for k in keys(n)]
        )

    def _generate_sorted_keys(self, depth):
        """Returns a key type and a generator of sorted keys. Only text, which sorts bytewise, gets several."""
        key = (
            self.generate_native_type("text") if self.random.random() < 0.4 else self.generate_type(depth - 1)
        )
        return key, lambda n: sorted({key.draw() for _ in range(n if key.cql == "text" else min(n, 1))})

    def _build_collection_type(self, cql, entries):
        def draw():
            generated = entries(self.random.randrange(4))
            return struct.pack(">i", len(generated)) + encode_length_prefixed(itertools.chain(*generated))

        return GeneratedType(f"frozen<{cql}>", draw)

    def _generate_tuple(self, depth):
        parts = [self.generate_type(depth - 1) for _ in range(self.random.randint(1, 3))]
        return self._build_record_type(f"tuple<{', '.join(part.cql for part in parts)}>", parts)

    def _generate_user_type(self, depth):
        parts = {name: self.generate_type(depth - 1) for name in self.names(self.random.randint(1, 3))}
        name = f"Type{self.seed}_{len(self.user_types)}"
        fields = ", ".join(f"{escape_name(field)} {part.cql}" for field, part in parts.items())
        self.definitions.append(f'CREATE TYPE {self.keyspace}."{name}" ({fields})')
        self.user_types[name] = [(field, part.cql) for field, part in parts.items()]
        return self._build_record_type(f'"{name}"', parts.values())

    def _build_record_type(self, cql, parts):
        def draw():
            return encode_length_prefixed(
                None if self.random.random() < 0.15 else part.draw() for part in parts
            )

        return GeneratedType(f"frozen<{cql}>", draw)

    def _generate_vector(self, _depth):
        item, length = self.generate_native_type(), self.random.randint(1, 3)

        def draw():
            values = itertools.islice(filter(None, iter(item.draw, None)), length)
            return b"".join(uvint_pack(len(v)) * (item.cql not in FIXED_SIZE_TYPES) + v for v in values)

        return GeneratedType(f"vector<{item.cql}, {length}>", draw)


def format_column_definitions(columns):
    return ", ".join(f"{escape_name(name)} {column_type.cql}" for name, column_type in columns.items())


def format_column_names(names):
    return ", ".join(map(escape_name, names))


def format_equality_conditions(names):
    return " AND ".join(f"{escape_name(name)} = ?" for name in names)


def generate_distinct_keys(columns, attempts):
    generated = (tuple(column_type.draw() for column_type in columns.values()) for _ in range(attempts))
    return [key for key in dict.fromkeys(generated) if key != (b"",)]  # a single-column key may not be empty


def bind_raw(statement, values):
    bound = BoundStatement(statement)
    bound.values = list(values)
    return bound
