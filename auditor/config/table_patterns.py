"""Table names and patterns, with optional CQL quotes and wildcards."""

import re
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator

from auditor.model.schema import TableName

_NAME_PART_PATTERN = r"[\w*?\[\]!-]+"


def matches_pattern(pattern: str, name: tuple[str, str | None]) -> bool:
    """Returns whether `name` matches `pattern`: `keyspace.table` or a keyspace. Case-sensitive."""
    keyspace, _, table = pattern.replace('"', "").partition(".")
    return fnmatchcase(name[0], keyspace) and fnmatchcase(name[1] or "", table or "*")


def is_exact_name(pattern: str) -> bool:
    return bool(re.fullmatch(r'[\w"]+\.[\w"]+', pattern))


def compute_specificity(pattern: str) -> tuple[bool, bool, int]:
    """Returns a sort key: exact name, then exact keyspace, then the number of literal characters."""
    literal_characters = re.sub(r'\[.*?]|[*?".]', "", pattern)
    return is_exact_name(pattern), is_exact_name(pattern.partition(".")[0] + ".t"), len(literal_characters)


def parse_table_name(text: object) -> TableName:
    if not isinstance(text, str) or not is_exact_name(text):
        raise ValueError("expected KEYSPACE.TABLE")
    keyspace, _, table = text.replace('"', "").partition(".")
    return keyspace, table


def find_closest_name(name: str, known_names: list[str], min_similarity: float = 0.6) -> str | None:
    by_lower = {candidate.lower(): candidate for candidate in known_names}
    return next(
        (by_lower[candidate] for candidate in get_close_matches(name.lower(), by_lower, 1, min_similarity)),
        None,
    )


def _validate_pattern(text: str) -> str:
    """Rejects a pattern that can match no table name, as it would silently include or exclude nothing."""
    if not re.fullmatch(rf"{_NAME_PART_PATTERN}(\.{_NAME_PART_PATTERN})?", text.replace('"', ""), re.ASCII):
        raise ValueError("expected KEYSPACE or KEYSPACE.TABLE, where * stands for any letters")
    return text


TablePattern = Annotated[str, AfterValidator(_validate_pattern)]
