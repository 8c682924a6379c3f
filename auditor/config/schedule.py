"""The settings that schedule cycles."""

from datetime import UTC
from typing import Any, Self

from pydantic import model_validator

from auditor.config.cron import parse_cron
from auditor.config.quantities import Duration
from auditor.config.sections import SettingsSection
from auditor.units import MINUTE


class ScheduleSettings(SettingsSection):
    every: Duration = 15 * MINUTE
    cron: str | None = None

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        if self.cron is not None:
            if "every" in self.model_fields_set:
                raise ValueError("give every or cron, not both")
            parse_cron(self.cron)
        return self

    def build_trigger(self) -> Any:
        # Imported here because only the daemon needs the scheduler.
        from apscheduler.triggers.combining import OrTrigger
        from apscheduler.triggers.cron import CronTrigger
        from apscheduler.triggers.interval import IntervalTrigger

        if self.cron is None:
            return IntervalTrigger(seconds=self.every, timezone=UTC)
        return OrTrigger([CronTrigger(**fields, timezone=UTC) for fields in parse_cron(self.cron)])
