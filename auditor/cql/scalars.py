"""Converts values of the native types to and from unquoted text. Ambiguous input raises ValueError."""

import math
import re
import struct
from datetime import date, datetime, timedelta
from decimal import Decimal
from ipaddress import ip_address
from uuid import UUID

from auditor.cql import cells
from auditor.cql.types import INTEGER_SIZES

EPOCH = datetime(1970, 1, 1)
DATE_OFFSET = 2**31 - EPOCH.toordinal()  # a date is stored as days from 1970, counted from 2**31
FIRST_GREGORIAN_YEAR = 1583  # older servers read earlier years on the Julian calendar
DAYS_IN_400_YEARS = 146_097  # after which the calendar repeats
MAX_EXPONENT = 10**9  # Java refuses one that does not fit an int

_DATE_PATTERN = r"([+-]?\d{4,9})-(\d\d?)-(\d\d?)"
_TIMESTAMP_PATTERN = re.compile(
    rf"{_DATE_PATTERN}(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d{{3}})?)?))? ?(Z|[+-]\d\d(?::?\d\d)?)"
)


def to_text(name: str, cell: bytes) -> str:
    """Formats `cell`. Raises ValueError if it would not round-trip, as for a padded varint or unusual NaN."""
    try:
        text = _format_scalar(name, cell)
    except struct.error as error:
        raise ValueError(f"not a {name}") from error
    if from_text(name, text) != cell:
        raise ValueError(f"no text gives this {name}")
    return text


def from_text(name: str, text: str) -> bytes:
    try:
        return _parse_scalar(name, text)
    except (ArithmeticError, struct.error) as error:
        raise ValueError(f"not a {name}") from error


def _format_scalar(name: str, cell: bytes) -> str:
    match name:
        case "text" | "ascii":
            return cell.decode(name.replace("text", "utf-8"))
        case "blob":
            return f"0x{cell.hex()}"
        case _ if not cell:
            raise ValueError("an empty value has no text")
        case "boolean":
            return "true" if cell[0] else "false"
        case _ if name in INTEGER_SIZES or name == "varint":
            return str(cells.decode_integer(cell))
        case "decimal" if abs(cells.decode_integer(cell[:4])) < MAX_EXPONENT:
            return str(cells.decode_decimal(cell))
        case "float" | "double":
            return _format_float(cell)
        case "uuid" | "timeuuid":
            return str(UUID(bytes=cell))
        case "inet":
            return str(ip_address(cell))
        case "timestamp":
            return _format_timestamp(cells.decode_integer(cell))
        case "date":
            ordinal = int.from_bytes(cell) - DATE_OFFSET
            in_calendar = 1 <= ordinal <= date.max.toordinal()
            return str(date.fromordinal(ordinal) if in_calendar else int.from_bytes(cell))
        case "time":
            seconds, nanos = divmod(cells.decode_integer(cell), 10**9)
            return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{nanos:09}"
    raise ValueError(f"cannot print a {name}")


def _parse_scalar(name: str, text: str) -> bytes:
    match name:
        case "text" | "ascii":
            return text.encode()
        case _ if not text:
            return b""
        case "blob":
            return bytes.fromhex(text.removeprefix("0x"))
        case "boolean":
            return bytes([("false", "true").index(text.lower())])
        case _ if name in INTEGER_SIZES:
            return int(text).to_bytes(INTEGER_SIZES[name], signed=True)
        case "varint":
            return cells.encode_varint(int(text))
        case "decimal":
            sign, digits, exponent = Decimal(text).as_tuple()
            return struct.pack(">i", -int(exponent)) + cells.encode_varint(int(Decimal((sign, digits, 0))))
        case "float" | "double":
            return struct.pack(">f" if name == "float" else ">d", float(text))
        case "uuid" | "timeuuid":
            return UUID(text).bytes
        case "inet":
            address = ip_address(text)
            return (getattr(address, "ipv4_mapped", None) or address).packed  # as Java reads ::ffff:1.2.3.4
        case "timestamp":
            return struct.pack(">q", int(text) if is_integer(text) else _parse_timestamp_millis(text))
        case "date":
            parts = _match_groups(_DATE_PATTERN, text) if not is_integer(text) else None
            return struct.pack(">I", _compute_epoch_days(*parts) + 2**31 if parts else int(text))
        case "time":
            return struct.pack(">q", int(text) if is_integer(text) else _parse_time_nanos(text))
    raise ValueError(f"cannot read a {name}")


def is_integer(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


def _format_float(cell: bytes) -> str:
    number = cells.decode_float(cell)
    if math.isnan(number):
        return "NaN"
    if len(cell) == 4 and abs(number) < 1e38:  # widened to a double, 0.1 would read 0.10000000149011612
        rounded = (float(f"{number:.{digits}g}") for digits in range(1, 10))
        number = next(short for short in rounded if struct.pack(">f", short) == cell)
    return repr(number).replace("inf", "Infinity")


def _format_timestamp(millis: int) -> str:
    try:
        timestamp = EPOCH + timedelta(milliseconds=millis)
    except OverflowError:
        return str(millis)
    return (
        f"{timestamp.isoformat(' ', 'milliseconds')}+0000"
        if timestamp.year >= FIRST_GREGORIAN_YEAR
        else str(millis)
    )


def _match_groups(pattern: str | re.Pattern[str], text: str) -> tuple[str, ...]:
    if not (match := re.fullmatch(pattern, text)):
        raise ValueError("not in the form of its type")
    return match.groups("")


def _compute_epoch_days(year: str, month: str, day: str) -> int:
    """Returns the days since 1970. Microseconds stored as milliseconds give years far past Python's 9999."""
    cycles, rest = divmod(int(year) - 2000, 400)
    return (datetime(2000 + rest, int(month), int(day)) - EPOCH).days + cycles * DAYS_IN_400_YEARS


def _parse_timestamp_millis(text: str) -> int:
    """A timestamp without a zone is refused: it means the server's zone, which is not known."""
    *day, clock, zone = _match_groups(_TIMESTAMP_PATTERN, text)
    seconds = datetime.fromisoformat(f"1970-01-01T{clock or '00:00'}{zone}").timestamp()
    return _compute_epoch_days(*day) * 86_400_000 + round(seconds * 1000)


def _parse_time_nanos(text: str) -> int:
    hours, minutes, seconds, fraction = _match_groups(r"([01]?\d|2[0-3]):(\d\d):(\d\d)(?:\.(\d{1,9}))?", text)
    return (int(hours) * 3600 + int(minutes) * 60 + int(seconds)) * 10**9 + int(f"{fraction:0<9}")
