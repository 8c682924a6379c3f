"""Parses cron expressions as cron does. APScheduler counts weekdays from Monday and ignores stray text."""

import calendar
import re
from typing import NamedTuple

WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
MONTHS = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
LEAP_YEAR = 2000
_CRON_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class _CronField(NamedTuple):
    title: str
    min_value: int
    max_value: int
    names: tuple[str, ...] = ()

    def parse_values(self, text: str) -> set[int]:
        return {value for item in text.split(",") for value in self._parse_range(item)}

    def _parse_range(self, item: str) -> list[int]:
        parts = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/0*([1-9]\d?))?", item)
        if not parts:
            raise ValueError(f"a cron {self.title} is a value, a range or a list, such as 1, 1-5, */2 or 1,3")
        low, high, step = parts.groups()
        start = self._parse_value(low) if low else self.min_value
        end = self._parse_value(high) if high else start if low and not step else max(start, self.max_value)
        wrapped = [*range(start, self.max_value + 1), *range(self.min_value, end + 1)]  # fri-mon, or 22-2
        return (wrapped if end < start else list(range(start, end + 1)))[:: int(step or 1)]

    def _parse_value(self, word: str) -> int:
        for value, name in enumerate(self.names, self.min_value):
            if len(word) >= 3 and name.startswith(word):
                return value
        last = self.max_value + (self.names == WEEKDAYS)  # Sunday is both 0 and 7
        if not (word.isdecimal() and self.min_value <= int(word) <= last):
            name_example = f", or a name such as {self.names[0][:3]}" if self.names else ""
            raise ValueError(f"a cron {self.title} is {self.min_value} to {last}{name_example}")
        return int(word)


_FIELDS = (
    _CronField("minute", 0, 59),
    _CronField("hour", 0, 23),
    _CronField("day", 1, 31),
    _CronField("month", 1, 12, MONTHS),
    _CronField("weekday", 0, 6, WEEKDAYS),
)


def parse_cron(line: str) -> list[dict[str, str]]:
    """Returns the arguments of one APScheduler trigger, or of two if either day or weekday may match."""
    line = line.strip().lower().replace("?", "*")
    texts = _CRON_MACROS.get(line, line).split()
    if len(texts) != len(_FIELDS):
        raise ValueError("cron needs five fields: minute, hour, day, month and weekday")
    minutes, hours, days, months, weekdays = map(_CronField.parse_values, _FIELDS, texts)
    times = {"minute": _join_values(minutes), "hour": _join_values(hours), "month": _join_values(months)}
    by_day = {"day": _join_values(days)}
    by_weekday = {"day_of_week": _join_values({(weekday - 1) % 7 for weekday in weekdays})}
    day_exists = min(days) <= max(calendar.monthrange(LEAP_YEAR, month)[1] for month in months)
    if not texts[2].startswith("*") and not texts[4].startswith("*"):  # cron runs when either matches
        return [times | by_weekday, times | by_day] if day_exists else [times | by_weekday]
    if not day_exists:
        raise ValueError("that cron day never comes in that month")
    return [times | by_day | by_weekday]


def _join_values(values: set[int]) -> str:
    return ",".join(map(str, sorted(values)))
