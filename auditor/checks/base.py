"""The types of a check: a pure function from a context and configs to a `CheckResult`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar

from auditor.config.sections import SettingsSection
from auditor.reasons.base import Reason
from auditor.reasons.general import TIME_LIMIT_REACHED
from auditor.report.models import Finding, Outcome

TIME_LIMIT_REASON = TIME_LIMIT_REACHED()


class CheckConfig(SettingsSection):
    enabled: bool = True


ConfigT = TypeVar("ConfigT", bound=CheckConfig)


class CheckConfigs:
    """Every check's config for one table, looked up by its class."""

    def __init__(self, configs: Mapping[str, CheckConfig]) -> None:
        self._by_class = {type(config): config for config in configs.values()}

    def __getitem__(self, kind: type[ConfigT]) -> ConfigT:
        config = self._by_class[kind]
        assert isinstance(config, kind)
        return config

    def is_any_enabled(self, *config_classes: type[CheckConfig]) -> bool:
        return any(self[config_class].enabled for config_class in config_classes)


@dataclass(frozen=True)
class Limitation:
    """Why a result with no findings is not `passed`."""

    outcome: Literal["partial", "unknown"]
    reason: Reason


@dataclass(frozen=True)
class CheckResult:
    findings: Sequence[Finding] = ()
    limitation: Limitation | None = None
    coverage: float | None = None
    as_of: float | None = None  # when the oldest evidence was taken, if not just now
    # Whether an earlier finding could not be re-evaluated. By default, True if there is a limitation.
    unverified_predicate: Callable[[Finding], bool] | None = None
    # The result's reason if there is no limitation, such as that the table is empty.
    note: Reason | None = None

    def is_unverified(self, earlier: Finding) -> bool:
        if self.unverified_predicate:
            return self.unverified_predicate(earlier)
        return self.limitation is not None

    @property
    def outcome(self) -> Outcome:
        """A check that could not run is `unknown` even with open findings, unless its reason is permanent."""
        if (
            self.limitation
            and self.limitation.outcome == "unknown"
            and not self.limitation.reason.type.is_permanent
        ):
            return "unknown"
        if self.findings:
            return "found"
        return "partial" if self.limitation else "passed"


@dataclass(frozen=True)
class Check:
    id: str
    config_class: type[CheckConfig]
    evaluate: Callable[[Any, CheckConfigs], CheckResult | None]  # None where the check does not apply
    per_keyspace: bool = False

    @cached_property
    def default_config(self) -> CheckConfig:
        return self.config_class.model_construct()
