"""Parses and formats sizes, counts and durations."""

import re
from fractions import Fraction

KB, MB, GB, MIB = 10**3, 10**6, 10**9, 2**20
MINUTE, HOUR, DAY = 60, 3600, 86400

_BYTES_PER_UNIT = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SECONDS_PER_UNIT = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", MINUTE),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
    )
    for name in names.split()
}
_MAX_QUANTITY_LENGTH = 100  # no quantity is longer, and it bounds the work of the patterns below
_COUNT_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}
_TERM_PATTERN = r"(\d+(?:\.\d+)?|\.\d+)\s*([a-z]*)\s*"
_GROUPED_DIGITS_PATTERN = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[,_'\s]\d{3})+(?!\d)")


def _strip_thousands_separators(text: object) -> str:
    """Removes thousands separators. "1,5" and "0,125" are ambiguous: they keep the comma and are rejected."""
    normalized = str(text).strip().lower()
    if len(normalized) > _MAX_QUANTITY_LENGTH:
        raise ValueError(f"expected a quantity of {_MAX_QUANTITY_LENGTH} characters at most")
    return _GROUPED_DIGITS_PATTERN.sub(lambda number: re.sub(r"\D", "", number[0]), normalized)


def _parse_scaled_integer(text: object, units: dict[str, int], expected: str) -> int:
    term = re.fullmatch(_TERM_PATTERN, _strip_thousands_separators(text))
    # Reject a fraction without a multiplier: in many locales 100.000 means a hundred thousand.
    if not term or term[2] not in units or ("." in term[1] and units[term[2]] == 1):
        raise ValueError(f"expected {expected}")
    return round(Fraction(term[1]) * units[term[2]])


def parse_size(text: object) -> int:
    return _parse_scaled_integer(text, _BYTES_PER_UNIT, "a size such as 100MB or 1.5GiB")


def parse_count(text: object) -> int:
    return _parse_scaled_integer(text, _COUNT_MULTIPLIERS, "a whole number such as 100000, 100,000 or 100k")


def parse_duration(text: object) -> float:
    normalized = _strip_thousands_separators(text)
    terms = re.findall(_TERM_PATTERN, normalized)
    if (
        not terms
        or re.sub(_TERM_PATTERN, "", normalized)
        or any(unit not in _SECONDS_PER_UNIT for _, unit in terms)
    ):
        raise ValueError("expected a duration with its unit, such as 90s, 15m or 1h30m")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in terms)


def format_size(size: float) -> str:
    for unit, scale in (("TB", 1000 * GB), ("GB", GB), ("MB", MB), ("kB", KB)):
        if size >= scale:
            return f"{format_number(size / scale)} {unit}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    for unit, scale in (("days", DAY), ("hours", HOUR), ("minutes", MINUTE)):
        if seconds >= 2 * scale:
            return f"{format_number(seconds / scale)} {unit}"
    return f"{format_number(seconds)} s"


def format_number(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def format_percentage(share: float) -> str:
    """Formats a ratio as a percentage. A value below 1 is never rounded up to 100%."""
    return "99.9%" if 0.999 < share < 1 else f"{100 * share:.3g}%"
