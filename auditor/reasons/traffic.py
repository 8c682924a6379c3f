"""Why `hot-partition` or `costly-query` could not see all of the application's requests."""

from auditor.reasons.base import ReasonType
from auditor.reasons.reads import NODE_DOWN_STEP, NODE_LOAD_STEP

_JOLOKIA_STEP = "Run Jolokia on the nodes and set cassandra.jolokia. It samples every read and write."
_NEXT_CYCLE_STEP = "Run the audit again, or wait for the daemon's next cycle."

REQUEST_RATES_PENDING = ReasonType(
    "request_rates_pending", "no request counters: the table is too new", _NEXT_CYCLE_STEP
)

# Polls of system_views.queries.
RUNNING_REQUESTS_ABSENT = ReasonType(
    "running_requests_absent",
    "this Cassandra does not show running requests",
    "Upgrade to a release that has system_views.queries, such as 4.1.4 or 5.0, or disable costly-query.",
    is_permanent=True,
)
POLLS_DISABLED = ReasonType(
    "polls_disabled",
    "hot-partition.sample_queries is off",
    "Set sample_queries: true under checks.hot-partition.",
    is_permanent=True,
)
KEY_POLLS_DISABLED = ReasonType(
    "key_polls_disabled",
    "{operation}s cannot be sampled: hot-partition.sample_queries is off; set cassandra.jolokia",
    _JOLOKIA_STEP,
    is_permanent=True,
)
POLL_REPLY_TOO_LARGE = ReasonType(
    "poll_reply_too_large",
    "the running requests of {node} are too large to sample safely: a poll returned {size}, "
    "and the limit for its heap is {limit}; polls are suspended for {duration}",
    "Make the application's largest writes smaller, or set cassandra.jolokia to sample keys without polls.",
)
POLL_EXCEEDS_HEAP = ReasonType(
    "poll_exceeds_heap",
    "the running requests of {node} may be too large to sample safely: with writes of up to {write_size}, "
    "one poll could exceed {limit}, a quarter of its heap",
    "Fix the large partitions of the tables that are being written, or give the node a larger heap.",
)
POLL_REPLY_TOO_SLOW = ReasonType(
    "poll_reply_too_slow", "{node} responds too slowly to be sampled safely", *NODE_LOAD_STEP
)
NODE_NOT_POLLED = ReasonType(
    "node_not_polled", "{node} did not answer, so the statements that it runs were not seen", *NODE_DOWN_STEP
)

# Statements.
STATEMENTS_NOT_PARSED = ReasonType(
    "statements_not_parsed",
    "{statement_count} running statements could not be parsed, or name no keyspace",
    "Prepare the application's statements, or qualify their tables with the keyspace.",
)
PREPARED_STATEMENTS_TRUNCATED = ReasonType(
    "prepared_statements_truncated",
    "only the first {limit} rows of system.prepared_statements were read",
    "Bind values in the application's prepared statements, instead of writing them into the text.",
)
STATEMENT_SAMPLED_RARELY = ReasonType(
    "statement_sampled_rarely",
    "a statement of kind {kind} was sampled {sample_count} of the {required_count} times that a finding needs",
    "Raise sample_for under checks.costly-query.",
)

# Keys.
KEY_SAMPLER_ABSENT = ReasonType(
    "key_sampler_absent",
    "{operation}s cannot be sampled: this Cassandra does not show running requests; set cassandra.jolokia",
    _JOLOKIA_STEP,
    is_permanent=True,
)
WRITES_NOT_SHOWN = ReasonType(
    "writes_not_shown",
    "writes cannot be sampled: Cassandra does not show running writes to views and counters; set cassandra.jolokia",
    _JOLOKIA_STEP,
    is_permanent=True,
)
JOLOKIA_SAMPLER_UNUSABLE = ReasonType(
    "jolokia_sampler_unusable",
    "Jolokia's sampler on {node} was in use, or returned keys that cannot be parsed",
    "Stop any `nodetool toppartitions` or `profileload` on that node, and run the audit again.",
)
TOO_FEW_POLLED_REQUESTS = ReasonType(
    "too_few_polled_requests",
    "too few {operation}s were sampled from system_views.queries to rule out a hot key",
    "Set cassandra.jolokia, which samples every request, or raise sample_for under checks.hot-partition.",
)
TOO_FEW_JOLOKIA_SAMPLES = ReasonType(
    "too_few_jolokia_samples",
    "too few {operation}s were sampled through Jolokia to rule out a hot key",
    _NEXT_CYCLE_STEP,
)
