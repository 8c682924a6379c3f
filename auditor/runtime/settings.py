"""The root settings model, and the resolution of settings for a given table."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model, field_validator

from auditor.checks.base import CheckConfig
from auditor.checks.registry import CHECKS
from auditor.config.schedule import ScheduleSettings
from auditor.config.sections import (
    BudgetSettings,
    CassandraSettings,
    CommaSeparated,
    DaskSettings,
    ExpandedPath,
    ServerSettings,
    SettingsSection,
    create_boolean_shorthand,
)
from auditor.config.table_patterns import (
    TablePattern,
    compute_specificity,
    find_closest_name,
    is_exact_name,
    matches_pattern,
    parse_table_name,
)
from auditor.model.schema import TableName
from auditor.report.models import AppliedSilence, Finding


def _validate_check_id(name: str) -> str:
    if name not in CHECKS:
        suggestion = find_closest_name(name, list(CHECKS))
        raise ValueError(
            "unknown check; " + (f"did you mean {suggestion}?" if suggestion else f"use {', '.join(CHECKS)}")
        )
    return name


def _parse_date(text: object) -> date:
    """Parses a year-first date. Other orders, such as 01/06/2027, are ambiguous."""
    parts = re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ]\d.*)?", str(text))
    if not parts:
        raise ValueError("expected a date as YYYY-MM-DD")
    return date(*map(int, parts.groups()))


def _validate_owner(name: str) -> str:
    if not (0 < len(name.strip()) <= 100 and name.isprintable()):
        raise ValueError("expected a name of up to 100 characters, on one line")
    return name.strip()


class TwinSettings(SettingsSection):
    source: Annotated[TableName, BeforeValidator(parse_table_name)]
    copy_table: Annotated[TableName, BeforeValidator(parse_table_name)] = Field(alias="copy")
    rename: Mapping[str, str] = {}  # source column -> copy column


class SilenceRule(SettingsSection):
    check: Annotated[str, AfterValidator(_validate_check_id)]
    table: TablePattern
    until: Annotated[date, BeforeValidator(_parse_date)]
    reason: str = ""
    token: int | None = None

    def matches_finding(self, finding: Finding, now: float) -> bool:
        return (
            finding.check == self.check
            and matches_pattern(self.table, (finding.keyspace, finding.table))
            and self.token in (None, finding.token)
            and datetime.fromtimestamp(now, UTC).date() <= self.until
        )


_ENABLED_SHORTHAND = create_boolean_shorthand({"enabled": True}, {"enabled": False})
_CHECK_CONFIG_FIELDS: dict[str, Any] = {
    id: (Annotated[check.config_class | None, _ENABLED_SHORTHAND], None) for id, check in CHECKS.items()
}
CheckSettings: Any = create_model("CheckSettings", __base__=SettingsSection, **_CHECK_CONFIG_FIELDS)


class Settings(SettingsSection):
    cassandra: CassandraSettings = Field(default_factory=CassandraSettings)
    schedule: ScheduleSettings = Field(default_factory=ScheduleSettings)
    budget: BudgetSettings = Field(default_factory=BudgetSettings)
    include: Annotated[tuple[TablePattern, ...], CommaSeparated] = ()
    exclude: Annotated[tuple[TablePattern, ...], CommaSeparated] = ()
    checks: CheckSettings | None = None
    tables: Mapping[TablePattern, CheckSettings] = {}
    twins: tuple[TwinSettings, ...] = ()
    silences: tuple[SilenceRule, ...] = ()
    owners: Mapping[TablePattern, Annotated[str, AfterValidator(_validate_owner)]] = {}
    server: ServerSettings = Field(default_factory=ServerSettings)
    state_dir: ExpandedPath | None = None
    dask: DaskSettings | None = None

    @field_validator("twins")
    @classmethod
    def _validate_twins(cls, twins: tuple[TwinSettings, ...]) -> tuple[TwinSettings, ...]:
        copies = [twin.copy_table for twin in twins]
        if len(set(copies)) < len(copies) or any(twin.source == twin.copy_table for twin in twins):
            raise ValueError("a table can be the copy of one other table only")
        return twins

    def is_included(self, name: TableName) -> bool:
        return not self.include or any(matches_pattern(pattern, name) for pattern in self.include)

    def is_excluded(self, name: TableName) -> bool:
        return any(matches_pattern(pattern, name) for pattern in self.exclude)

    def find_silence(self, finding: Finding, now: float) -> AppliedSilence | None:
        """Returns the silence that matches `finding` and expires last, or None."""
        matching_rules = (rule for rule in self.silences if rule.matches_finding(finding, now))
        latest_rule = max(matching_rules, key=lambda rule: rule.until, default=None)
        return AppliedSilence(latest_rule.reason, latest_rule.until.isoformat()) if latest_rule else None

    def find_owner(self, *names: tuple[str, str | None]) -> str | None:
        """Returns the owner with the most specific matching pattern. Ties: first name, then last pattern."""
        matching_patterns = (
            pattern
            for name in names
            for pattern in reversed(list(self.owners))
            if matches_pattern(pattern, name)
        )
        return self.owners.get(max(matching_patterns, key=compute_specificity, default=""))

    def resolve_check_config(self, check: str, name: tuple[str, str | None]) -> CheckConfig:
        """Later layers win: defaults, `checks`, the patterns in `tables` as listed, the table's own entry."""
        patterns = sorted(
            (pattern for pattern in self.tables if matches_pattern(pattern, name)), key=is_exact_name
        )
        layers = [self.checks, *(self.tables[pattern] for pattern in patterns)]
        config: CheckConfig = CHECKS[check].default_config
        for layer in layers:
            if overrides := getattr(layer, check, None):
                config = config.model_copy(update=overrides.model_dump(exclude_unset=True))
        return config
