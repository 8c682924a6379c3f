"""All collectors and checks. A check's id is its module name, settings key, metric label and doc page."""

from auditor.checks.compaction import collector as storage
from auditor.checks.drift import collector as drift
from auditor.checks.emptiness import with_empty_table_note
from auditor.checks.indexes import collector as indexes
from auditor.checks.partitions import registration as partitions
from auditor.checks.schema import collector as schema
from auditor.checks.traffic import collector as traffic

# In order of impact, which is also the order of findings of one severity.
COLLECTORS = (
    partitions.COLLECTOR,
    traffic.COLLECTOR,
    drift.COLLECTOR,
    storage.COLLECTOR,
    indexes.COLLECTOR,
    schema.COLLECTOR,
)
CHECKS = {check.id: with_empty_table_note(check) for collector in COLLECTORS for check in collector.checks}
