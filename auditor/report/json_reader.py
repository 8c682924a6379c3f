"""Reads a report that was saved as JSON, by this release or an earlier one."""

import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar, get_args

from auditor.reasons.catalog import restore_reason
from auditor.report.models import (
    JSON_FORMAT_VERSION,
    SEVERITIES,
    Activity,
    ActivityState,
    ClusterSummary,
    DriftedRowExample,
    Finding,
    MeasuredValue,
    MeasurementBasis,
    Mitigation,
    Outcome,
    Report,
    ReportedResult,
    ResolvedFinding,
    TableProfile,
)
from auditor.units import MB, format_size

T = TypeVar("T")

MAX_REPORT_BYTES = 100 * MB
_SAVE_INSTRUCTIONS = "save one with `audit --format json`, or from the daemon's /api/v1/report"
_JSON_TYPE_NAMES: dict[type, str] = {str: "text", list: "a list", dict: "an object"}


class InvalidReportError(Exception):
    pass


def read_report(path: Path) -> Report:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_REPORT_BYTES + 1)
        if len(content) > MAX_REPORT_BYTES:
            raise InvalidReportError(f"it is larger than {format_size(MAX_REPORT_BYTES)}, which no report is")
        return _parse_report(_JsonValue(json.loads(content), ""))
    except OSError as error:
        cause = error.strerror
    except json.JSONDecodeError as error:
        cause = f"it is not JSON (line {error.lineno}, column {error.colno})" if error.doc else "it is empty"
        cause += f"; {_SAVE_INSTRUCTIONS}"
    except (ValueError, RecursionError):
        cause = f"it is not JSON; {_SAVE_INSTRUCTIONS}"
    except InvalidReportError as error:
        cause = str(error)
    raise InvalidReportError(f"{path}: {cause}")


class _JsonValue:
    """A JSON value with its path in the document. Errors give the path, never the value: it may be a key."""

    def __init__(self, value: Any, path: str) -> None:
        self.value, self._path = value, path

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, name: str) -> "_JsonValue":
        return _JsonValue(self._require_type(dict).get(name), f"{self._path}.{name}".lstrip("."))

    def __iter__(self) -> Iterator["_JsonValue"]:
        for position, value in enumerate(self._require_type(list) if self else ()):
            yield _JsonValue(value, f"{self._path}[{position}]")

    def as_members(self) -> dict[str, "_JsonValue"]:
        return {name: self[name] for name in self._require_type(dict)}

    def as_string(self) -> str:
        return self._require_type(str)

    def as_optional_string(self) -> str | None:
        return self.as_string() if self else None

    def as_strings(self) -> tuple[str, ...]:
        return tuple(item.as_string() for item in self)

    def as_choice(self, choices: tuple[T, ...]) -> T:
        if self.value not in choices:
            raise self.create_error(f"one of {', '.join(map(str, choices))}")
        return choices[choices.index(self.value)]

    def as_number(self) -> float:
        if type(self.value) not in (int, float) or not abs(self.value) < 1e30:
            raise self.create_error("a number")
        number: float = self.value
        return number

    def as_optional_number(self) -> float | None:
        return self.as_number() if self else None

    def as_optional_count(self) -> int | None:
        return math.floor(self.as_number()) if self else None

    def as_token(self) -> int:
        """Parses a token from a string. A number is rejected: a tool that rewrote the file may have rounded
        it.
        """
        try:
            return int(self.as_string())
        except ValueError:
            raise self.create_error("a token") from None

    def as_timestamp(self) -> float:
        try:
            parsed_time = datetime.fromisoformat(self.as_string())
            return parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).astimezone(UTC).timestamp()
        except (ValueError, OverflowError):
            raise self.create_error("a time such as 2027-01-31T09:00:00+00:00") from None

    def as_pair(self) -> tuple["_JsonValue", "_JsonValue"]:
        if len(items := list(self)) != 2:
            raise self.create_error("a pair")
        return items[0], items[1]

    def create_error(self, expected: str) -> InvalidReportError:
        return InvalidReportError(f"{self._path} should be {expected}")

    def _require_type(self, kind: type[T]) -> T:
        if not isinstance(self.value, kind):
            raise self.create_error(_JSON_TYPE_NAMES[kind])
        return self.value


def _parse_report(document: _JsonValue) -> Report:
    if not (isinstance(document.value, dict) and all(document[n] for n in ("format", "results", "findings"))):
        raise InvalidReportError(f"it is not an audit's report; {_SAVE_INSTRUCTIONS}")
    if document["format"].as_number() != JSON_FORMAT_VERSION:
        raise InvalidReportError(
            f"its format is not {JSON_FORMAT_VERSION}, the only one that this release reads"
        )
    return Report(
        document["time"].as_timestamp(),
        ClusterSummary(document["cluster"]["name"].as_optional_string() or ""),
        tuple(map(_parse_result, document["results"])),
        tuple(map(_parse_finding, document["findings"])),
        tuple(map(_parse_finding, document["silenced"])),
        tuple(map(_parse_table_profile, document["tables"])),
        error=document["error"].as_optional_string(),
        resolved=tuple(
            ResolvedFinding(_parse_finding(entry), entry["resolved_at"].as_timestamp())
            for entry in document["resolved"]
        ),
    )


def _parse_result(result: _JsonValue) -> ReportedResult:
    subject = (
        result["check"].as_string(),
        result["keyspace"].as_string(),
        result["table"].as_optional_string(),
    )
    text = result["reason"].as_optional_string()
    reason = restore_reason(result["reason_code"].as_optional_string(), {}, text) if text else None
    return ReportedResult(*subject, result["outcome"].as_choice(get_args(Outcome)), reason=reason)


def _parse_table_profile(table: _JsonValue) -> TableProfile:
    return TableProfile(
        table["keyspace"].as_string(),
        table["table"].as_string(),
        disk_bytes=table["disk_bytes"].as_optional_count(),
        partition_count=table["partitions"].as_optional_count(),
        max_partition_bytes=table["largest_partition_bytes"].as_optional_count(),
        owner=table["owner"].as_optional_string(),
        disabled_checks=table["checks_off"].as_strings(),
    )


def _parse_finding(finding: _JsonValue) -> Finding:
    evidence = {
        name: _parse_measured_value(measured_value)
        for name, measured_value in finding["evidence"].as_members().items()
    }
    if not evidence:
        raise finding["evidence"].create_error("at least one figure")
    statements, commands = finding["statements"].as_strings(), finding["first_aid_commands"].as_strings()
    mitigation, token_range, activity = finding["first_aid"], finding["token_range"], finding["activity"]
    return Finding(
        finding["severity"].as_choice(SEVERITIES),
        finding["summary"].as_string(),
        _strip_statements(finding["remedy"], statements),
        evidence,
        finding["check"].as_string(),
        finding["keyspace"].as_string(),
        finding["table"].as_optional_string(),
        finding["token"].as_token() if finding["token"] else None,
        _parse_key(finding["key"]),
        (token_range.as_pair()[0].as_token(), token_range.as_pair()[1].as_token()) if token_range else None,
        finding["index"].as_optional_string(),
        finding["operation"].as_optional_string(),
        finding["replicas"].as_strings(),
        finding["confirm"].as_optional_string(),
        statements=statements,
        source=finding["source"].as_optional_string(),
        examples=tuple(
            DriftedRowExample(
                example["kind"].as_string(),
                example["token"].as_token(),
                example["confirm"].as_string(),
                _parse_key(example["key"]),
            )
            for example in finding["examples"]
        ),
        first_seen=finding["first_seen"].as_timestamp() if finding["first_seen"] else None,
        last_measured=finding["last_measured"].as_timestamp() if finding["last_measured"] else None,
        kind=finding["kind"].as_optional_string(),
        column=finding["column"].as_optional_string(),
        statement=finding["statement"].as_optional_string(),
        activity=_parse_activity(activity) if activity else None,
        mitigation=Mitigation(_strip_statements(mitigation, commands), commands) if mitigation else None,
        owner=finding["owner"].as_optional_string(),
    )


def _strip_statements(text: _JsonValue, statements: tuple[str, ...]) -> str:
    """Returns `text` without `statements`, which the JSON report appends to it."""
    return text.as_string().removesuffix("\n".join(["", *statements]))


def _parse_key(key: _JsonValue) -> dict[str, str] | None:
    return {name: literal.as_string() for name, literal in key.as_members().items()} if key else None


def _parse_activity(activity: _JsonValue) -> Activity:
    rates = (
        activity["reads_per_second"].as_optional_number(),
        activity["writes_per_second"].as_optional_number(),
    )
    return Activity(activity["state"].as_choice(get_args(ActivityState)), *rates)


def _parse_measured_value(measured_value: _JsonValue) -> MeasuredValue:
    interval = measured_value["interval"]
    return MeasuredValue(
        measured_value["value"].as_number(),
        measured_value["basis"].as_choice(get_args(MeasurementBasis)),
        measured_value["limit"].as_optional_number(),
        (interval.as_pair()[0].as_number(), interval.as_pair()[1].as_number()) if interval else None,
    )
