"""Five query anti-patterns, each on its own table, and a similar harmless query on a control table."""

import random
import threading
from contextlib import ExitStack, contextmanager

from cassandra import ConsistencyLevel
from cassandra.query import BatchStatement, SimpleStatement

MARKER = "s3cret-marker"  # in every value that a statement carries
ANTI_PATTERN_BY_TABLE = {
    "filtered": "filtering",
    "scanned": "scan",
    "listed": "large-in",
    "batched": "multi-partition-batch",
    "wide": "wide-read",
}
CONTROL_TABLES = "narrowed", "exported", "few", "together", "sliced"
WIDE_ROWS = 20_000


def create_tables(cluster, keyspace):
    tables = *ANTI_PATTERN_BY_TABLE, *CONTROL_TABLES
    cluster.execute_ddl(
        *(f"CREATE TABLE {keyspace}.{t} (k int, c int, v text, PRIMARY KEY (k, c))" for t in tables)
    )
    for table in tables:
        rows = (
            ((0, c) for c in range(WIDE_ROWS))
            if table in ("wide", "sliced")
            else (divmod(n, 10) for n in range(10_000))
        )
        cluster.load(f"{keyspace}.{table}", "k, c, v", ((k, c, "x") for k, c in rows))
    return keyspace


def build_statement_factories(cluster, keyspace, prepared):
    """Returns, for each table, a function that builds its next statement."""

    def create_statement_factory(cql, values=tuple):
        if not prepared:
            text = cql.replace("?", "%s")
            encode = cluster.session.encoder.cql_encode_all_types
            literal = lambda v: f"({', '.join(map(str, v))})" if isinstance(v, list) else encode(v)  # noqa: E731
            return lambda: SimpleStatement(f"{text % tuple(map(literal, values()))} /* {MARKER} */")
        prepared_statement = cluster.session.prepare(cql)
        return lambda: prepared_statement.bind(values())

    def batch(table, key):
        insert = create_statement_factory(
            f"INSERT INTO {keyspace}.{table} (k, c, v) VALUES (?, ?, ?)",
            lambda: (key(), random.randrange(10), MARKER),
        )

        def build_batch():
            batch = BatchStatement()
            for _ in range(200):
                batch.add(insert())
            return batch

        return build_batch

    def create_key_sampler(count):
        return lambda: (random.sample(range(1000), count),)

    def create_select_factory(table, rest, values=tuple):
        return create_statement_factory(f"SELECT * FROM {keyspace}.{table} {rest}", values)

    return {
        "filtered": create_select_factory("filtered", "WHERE v = ? ALLOW FILTERING", lambda: (MARKER,)),
        "scanned": create_statement_factory(f"SELECT count(*) FROM {keyspace}.scanned"),
        "listed": create_select_factory("listed", "WHERE k IN ? AND c = 1", create_key_sampler(500)),
        "batched": batch("batched", lambda: random.randrange(1000)),
        "wide": create_statement_factory(f"SELECT count(v) FROM {keyspace}.wide WHERE k = ?", lambda: (0,)),
        "narrowed": create_select_factory(
            "narrowed", "WHERE k = ? AND v = ? ALLOW FILTERING", lambda: (random.randrange(1000), MARKER)
        ),
        "exported": create_statement_factory(
            f"SELECT count(*) FROM {keyspace}.exported WHERE token(k) > ? AND token(k) <= ?",
            lambda: (0, 2**62),
        ),
        "few": create_select_factory("few", "WHERE k IN ?", create_key_sampler(5)),
        "together": batch("together", lambda: 7),
        "sliced": create_select_factory("sliced", "WHERE k = ? LIMIT 50", lambda: (0,)),
    }


@contextmanager
def run_repeatedly(cluster, build_statement, pause=0.1, consistency=ConsistencyLevel.LOCAL_ONE):
    """Runs one statement after another for the length of the block. Yields the errors."""
    stop, errors = threading.Event(), []

    def run_until_stopped():
        while not stop.wait(pause * random.uniform(0.5, 1.5)):
            statement = build_statement()
            statement.consistency_level = consistency
            try:
                cluster.session.execute(statement)
            except Exception as error:
                errors.append(error)

    thread = threading.Thread(target=run_until_stopped)
    thread.start()
    try:
        yield errors
    finally:
        stop.set()
        thread.join()


@contextmanager
def run_workload(cluster, keyspace, prepared=True, pause=0.1):
    with ExitStack() as stack:
        errors = [
            stack.enter_context(run_repeatedly(cluster, build_statement, pause))
            for build_statement in build_statement_factories(cluster, keyspace, prepared).values()
        ]
        yield
    assert not any(errors), errors
