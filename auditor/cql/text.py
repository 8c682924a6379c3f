"""Quoting names and strings, and splitting CQL that the server wrote into words."""

import re
from collections.abc import Iterable, Mapping

# Every word that some supported version reserves.
_RESERVED_WORDS = frozenset(
    """add allow alter and apply asc authorize batch begin by columnfamily create default delete desc
    describe drop entries execute false from full grant if in index infinity insert into is keyspace limit
    materialized mbean mbeans modify nan norecursive not null of on or order primary rename replace revoke
    schema select set table to token true truncate unlogged unset update use using view where with
    cast count distinct json key like maxwritetime ttl writetime""".split()  # noqa: SIM905
)
_WORD_PATTERN = re.compile(r"""\s*('(?:[^']|'')*+'|"(?:[^"]|"")*+"|[<>!]=|[\w.+-]+|[^\s'"])""")


def quote_identifier(name: str) -> str:
    if re.fullmatch(r"[a-z][a-z0-9_]*", name) and name not in _RESERVED_WORDS:
        return name
    return '"' + name.replace('"', '""') + '"'


def quote_identifiers(names: Iterable[str]) -> str:
    return ", ".join(map(quote_identifier, names))


def format_key_condition(literals: Mapping[str, str]) -> str:
    """A printed key, as it would stand in a WHERE clause."""
    return " AND ".join(f"{quote_identifier(name)} = {literal}" for name, literal in literals.items())


def unquote_word(word: str) -> str:
    """The text inside a quoted name or string; any other word is returned as it is."""
    quote = word[:1]
    return word[1:-1].replace(quote * 2, quote) if quote in ("'", '"') else word


def quote_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class CqlLexer:
    """A cursor over CQL text. A quoted string is one word, so its content never passes for syntax."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0

    def peek_word(self) -> str:
        word = _WORD_PATTERN.match(self._text, self._position)
        return word[1] if word else ""

    def read_word(self, pattern: re.Pattern[str] = _WORD_PATTERN) -> str:
        word = pattern.match(self._text, self._position)
        if not word:
            raise ValueError("the text ends early")
        self._position = word.end()
        return word[1]

    def accept_words(self, *expected: str) -> bool:
        """Takes the next words if they are the expected ones, in any letter case."""
        start = self._position
        if all(self.peek_word() and self.read_word().upper() == word for word in expected):
            return True
        self._position = start
        return False

    def require_word(self, word: str) -> None:
        if not self.accept_words(word):
            raise ValueError(f"expected {word}")
