"""The number of SSTables that can hold one partition, by compaction strategy."""

import pytest

from auditor.model.compaction import get_sstables_per_key
from auditor.model.schema import Replication, Table
from auditor.units import DAY


@pytest.mark.parametrize(
    ("strategy", "options", "ttl", "expected"),
    [
        ("SizeTiered", {}, 0, 32),
        ("SizeTiered", {"enabled": "False"}, 0, 1024),
        ("Leveled", {}, 0, 32),
        ("Unified", {"enabled": "false"}, 0, 1024),
        ("TimeWindow", {}, 30 * DAY, 32 + 30 + 10),
        (
            "TimeWindow",
            {"compaction_window_unit": "HOURS", "compaction_window_size": "6"},
            30 * DAY,
            32 + 160,
        ),
        ("TimeWindow", {}, 0, 1024),
    ],
)
def test_sstables_per_key_follow_from_the_strategy(strategy, options, ttl, expected):
    compaction = {"class": f"org.apache.cassandra.db.compaction.{strategy}CompactionStrategy", **options}
    table = Table("", "shop", "t", (), Replication("SimpleStrategy", ()), ttl, compaction=compaction)
    assert get_sstables_per_key(table) == expected
