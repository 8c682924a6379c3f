"""A table's compaction strategy, and the number of SSTables that one partition can be spread over."""

import math

from auditor.model.schema import Table
from auditor.units import DAY, HOUR, MINUTE

SIZE_TIERED, TIME_WINDOW = "SizeTieredCompactionStrategy", "TimeWindowCompactionStrategy"
LEVELED, UNIFIED = "LeveledCompactionStrategy", "UnifiedCompactionStrategy"
WINDOW_UNIT_SECONDS = {"DAYS": DAY, "HOURS": HOUR, "MINUTES": MINUTE}
# The default max_threshold, and so the most SSTables that hold one key while compaction keeps up.
MAX_COMPACTION_SSTABLES = 32
MAX_UNCOMPACTED_SSTABLES = 1024  # assumed where the compaction strategy sets no bound


def uses_strategy(table: Table, *strategies: str) -> bool:
    return table.compaction.get("class", "").endswith(strategies)


def get_window_seconds(table: Table) -> int | None:
    """Returns the TWCS window in seconds, or None for another strategy."""
    if not uses_strategy(table, TIME_WINDOW):
        return None
    unit = WINDOW_UNIT_SECONDS.get(table.compaction.get("compaction_window_unit", "DAYS").upper(), DAY)
    return unit * int(table.compaction.get("compaction_window_size", 1))


def is_disabled_in_schema(table: Table) -> bool:
    return table.compaction.get("enabled", "").lower() == "false"


def get_sstables_per_key(table: Table) -> int:
    """Return the most SSTables that hold one key, as follows from the compaction strategy alone."""
    if is_disabled_in_schema(table) or uses_strategy(table, "DateTieredCompactionStrategy"):
        return MAX_UNCOMPACTED_SSTABLES
    if not (window := get_window_seconds(table)):
        return MAX_COMPACTION_SSTABLES
    if not table.default_ttl:
        return MAX_UNCOMPACTED_SSTABLES
    # Windows are never merged, and an expired one stays until its grace period has passed too.
    return MAX_COMPACTION_SSTABLES + math.ceil((table.default_ttl + table.gc_grace) / window)
