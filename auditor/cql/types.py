"""CQL types, parsed from the way `system_schema` spells them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from auditor.cql.text import CqlLexer, unquote_word

UserTypes = Mapping[str, Sequence[tuple[str, str]]]  # name -> (field, type as text)

COLLECTION_TYPES = ("list", "set", "map")
TEXT_TYPES = ("text", "ascii")
STRING_LITERAL_TYPES = ("timestamp", "date", "time", "inet")  # not text, but written as strings
INTEGER_SIZES = {"tinyint": 1, "smallint": 2, "int": 4, "bigint": 8, "counter": 8}
# Types that an SSTable stores without a length in front.
_FIXED_SIZES = {"boolean": 1, "int": 4, "float": 4, "bigint": 8, "double": 8, "timestamp": 8}
_FIXED_SIZES |= {"uuid": 16, "timeuuid": 16}


@dataclass(frozen=True)
class CqlType:
    name: str  # a native type, a collection, "tuple", "vector" or "udt"
    subtypes: tuple["CqlType", ...] = ()
    field_names: tuple[str, ...] = ()
    dimension: int = 0
    frozen: bool = False

    @property
    def is_multi_cell(self) -> bool:
        return self.name in (*COLLECTION_TYPES, "udt") and not self.frozen

    @property
    def contains_collection(self) -> bool:
        return self.name in COLLECTION_TYPES or any(part.contains_collection for part in self.subtypes)

    @property
    def brackets(self) -> tuple[str, str]:
        pair = {"list": "[]", "vector": "[]", "tuple": "()"}.get(self.name, "{}")
        return pair[0], pair[1]

    @property
    def fixed_size(self) -> int:
        """0 where values differ in size."""
        if self.name == "vector":
            return self.dimension * self.subtypes[0].fixed_size
        return _FIXED_SIZES.get(self.name, 0)


def parse_type(text: str, user_types: UserTypes) -> CqlType:
    return _read_type(CqlLexer(text), user_types)


def _read_type(lexer: CqlLexer, user_types: UserTypes) -> CqlType:
    word = lexer.read_word()
    if not lexer.accept_words("<"):
        fields = user_types.get(unquote_word(word))
        if fields is None:
            return CqlType("text" if word == "varchar" else word)
        types = tuple(parse_type(text, user_types) for _, text in fields)
        return CqlType("udt", types, tuple(name for name, _ in fields))
    parts, dimension = [_read_type(lexer, user_types)], 0
    while lexer.accept_words(","):
        if word == "vector":
            dimension = int(lexer.read_word())
        else:
            parts.append(_read_type(lexer, user_types))
    lexer.require_word(">")
    if word == "frozen":
        return replace(parts[0], frozen=True)
    return CqlType(word, tuple(parts), dimension=dimension)
