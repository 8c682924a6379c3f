"""The collector of the schema checks, which need no data collection."""

from auditor.checks.collector import Collector
from auditor.checks.schema import replication, schema_design, ttl_compaction

COLLECTOR = Collector("schema", (replication.CHECK, schema_design.CHECK, ttl_compaction.CHECK))
