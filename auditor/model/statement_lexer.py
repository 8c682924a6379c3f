"""Splits an application's statement into lexemes, and discards its literal values."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from auditor.cql.paging import DEFAULT_FETCH_SIZE
from auditor.cql.text import unquote_word

MAX_STATEMENT_LENGTH = 250_000

_LEXEME_PATTERN = re.compile(
    r"""\s++ | (?:--|//)[^\r\n]*+ | /\*.*?\*/
    | (?P<value> '(?:[^']|'')*+' | \$\$.*?\$\$ | \? | [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}
        | -?(?:true|false|null|nan|infinity)\b )
    | (?P<word> "(?:[^"]|"")*+" | [a-z]\w*+ )
    | (?P<number> -?\d(?:e[+-]\d|[\w.µ])*+ )
    | (?P<sign> [<>!+-]= | /(?!\*) | [-+*%=<>(){}\[\],;:.] )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE | re.ASCII,
)


class Lexeme(NamedTuple):
    """A value has no text. All that is kept of it is whether it is a number too large to limit a page."""

    text: str = ""
    is_large_number: bool = False

    @property
    def name(self) -> str:
        return unquote_word(self.text) if self.text.startswith('"') else self.text.lower()

    @property
    def keyword(self) -> str:
        return self.text.upper()


def tokenize_statement(statement: str) -> list[Lexeme]:
    """Returns the lexemes. Raises ValueError if `statement` is too long, or cannot be tokenized safely."""
    if len(statement) > MAX_STATEMENT_LENGTH:
        raise ValueError("too long")
    return list(_iter_lexemes(statement))


def _iter_lexemes(statement: str) -> Iterator[Lexeme]:
    position = 0
    while position < len(statement):
        if not (lexeme := _LEXEME_PATTERN.match(statement, position)):
            raise ValueError("not CQL")
        position, text = lexeme.end(), lexeme[0]
        if lexeme.lastgroup == "number":
            yield Lexeme(
                is_large_number=text.isdecimal() and (len(text) > 9 or int(text) >= DEFAULT_FETCH_SIZE)
            )
        elif lexeme.lastgroup:
            yield Lexeme("" if lexeme.lastgroup == "value" else text)


def split_outside_strings(text: str, separator: re.Pattern[str]) -> list[str]:
    parts, start, position = [], 0, 0
    while position < len(text):
        if match := separator.match(text, position):
            parts.append(text[start:position])
            start = position = match.end()
        elif lexeme := _LEXEME_PATTERN.match(text, position):
            position = lexeme.end()
        else:
            raise ValueError("not CQL")
    return [*parts, text[start:]]
