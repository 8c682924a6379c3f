"""A small shop's keyspace with the five faults, each with a healthy control table."""

import random
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

from tests.lab.traffic import run_traffic

KEYSPACE = "shop"
PRODUCTS = [f"sku-{n:04}" for n in range(200)]
PRODUCT_REVIEWS = 100
_HOT_READ, _HOT_WRITE, _HOT_SHARE = "sku-0042", "sku-0117", 0.5


@dataclass(frozen=True)
class InjectedFault:
    """Names are as the JSON report gives them: a table has no keyspace, and a key maps to CQL literals."""

    table: str
    control_table: str
    key: dict | None = None
    token: int | None = None
    rows: int | None = None  # live ones
    tombstones: int | None = None
    share: float | None = None
    index: str | None = None
    control_index: str | None = None
    base: str | None = None
    missing: int | None = None
    orphaned: int | None = None
    stale: int | None = None


@dataclass(frozen=True)
class FaultFixture:
    cluster: object
    large: InjectedFault
    tombstones: InjectedFault
    index: InjectedFault
    drift: InjectedFault
    hot_read: InjectedFault
    hot_write: InjectedFault
    keyspace: str = KEYSPACE

    @property
    def twins(self):
        return {fault.control_table for fault in vars(self).values() if isinstance(fault, InjectedFault)}

    @contextmanager
    def run_traffic(self, rate=3000, seconds=300):
        """Runs skewed reads and writes on the hot keys' table, and uniform ones on its control table.

        `rate` is the total requests per second. Yields the TrafficStats of the four workloads.
        """
        read = "SELECT * FROM shop.{} WHERE product = ?"
        # A sampler sees a request only while it runs, and a write of one cell is over in microseconds.
        write = (
            f"UPDATE shop.{{}} SET helpful = true WHERE product = ? AND id IN {tuple(range(PRODUCT_REVIEWS))}"
        )
        workloads = [
            (read.format(self.hot_read.table), _HOT_READ, 0.2),
            (write.format(self.hot_write.table), _HOT_WRITE, 0.35),
            (read.format(self.hot_read.control_table), None, 0.15),
            (write.format(self.hot_write.control_table), None, 0.3),
        ]
        with ExitStack() as stack:
            yield [
                stack.enter_context(
                    run_traffic(
                        self.cluster,
                        cql,
                        PRODUCTS,
                        hot_key=key,
                        hot_share=_HOT_SHARE,
                        rate=rate * rate_share,
                        seconds=seconds,
                    )
                )
                for cql, key, rate_share in workloads
            ]


def load_fixture(cluster, rf=1):
    cluster.create_keyspace(KEYSPACE, rf)
    cluster.execute_ddl(*Path(__file__).with_name("shop.cql").read_text().split(";")[:-1])
    faults = FaultFixture(
        cluster,
        _load_sensors(cluster),
        _load_jobs(cluster),
        _load_users(cluster),
        _load_orders(cluster),
        *_load_reviews(cluster),
    )
    cluster.flush(KEYSPACE)
    cluster.refresh_estimates()
    return faults


def _load_sensors(cluster):
    """One sensor reports every few seconds into a table with no time bucket. The control table has one."""
    now, rng, large_key, rows = datetime.now(UTC), random.Random(1), "freezer-7", 150_000

    def generate_readings(sensor, count, interval):
        for n in range(count):
            yield sensor, now - n * interval, round(rng.gauss(-18, 1), 1)

    normal_rows = [
        row for n in range(200) for row in generate_readings(f"shelf-{n}", 100, timedelta(hours=1))
    ]
    # Each row is written at the time it claims, so that growth can be read from write times.
    for source in (normal_rows, generate_readings(large_key, rows, timedelta(seconds=15))):
        timestamped_rows = ((*row, int(row[1].timestamp() * 1e6)) for row in source)
        cluster.load("shop.sensor_readings", "sensor, at, celsius", timestamped_rows, using="TIMESTAMP ?")
    by_day = (
        (sensor, at.date(), at, celsius, int(at.timestamp() * 1e6)) for sensor, at, celsius in normal_rows
    )
    cluster.load("shop.sensor_readings_by_day", "sensor, day, at, celsius", by_day, using="TIMESTAMP ?")
    return _build_partition_fault(
        cluster, "sensor_readings", "sensor_readings_by_day", "sensor", large_key, rows=rows
    )


def _load_jobs(cluster):
    """Workers delete each finished job. The control table has two tombstones in each partition."""
    queue_name, deleted_count, live_count = "emails", 5000, 50
    other_jobs = [(f"export-{n}", job) for n in range(100) for job in range(20)]
    backlog = [(queue_name, job) for job in range(deleted_count + live_count)]
    for table, jobs, finished in (
        ("job_queue", other_jobs + backlog, backlog[:deleted_count]),
        ("scheduled_jobs", other_jobs, [job for job in other_jobs if job[1] < 2]),
    ):
        cluster.load(f"shop.{table}", "queue, id, task", ((*job, f"process order {job[1]}") for job in jobs))
        cluster.run_many(f"DELETE FROM shop.{table} WHERE queue = ? AND id = ?", finished)
    return _build_partition_fault(
        cluster, "job_queue", "scheduled_jobs", "queue", queue_name, rows=live_count, tombstones=deleted_count
    )


def _load_users(cluster):
    """An index on a unique column. The control table's index has 100 values of 250 rows each."""
    rows = 25_000
    cluster.load(
        "shop.users", "id, email, name", ((n, f"user{n}@example.org", f"User {n}") for n in range(rows))
    )
    addresses = ((n, f"district-{n % 100}", f"{n} High Street") for n in range(rows))
    cluster.load("shop.addresses", "id, district, street", addresses)
    return InjectedFault(
        "users", "addresses", rows=rows, index="users_email_idx", control_index="addresses_district_idx"
    )


def _load_orders(cluster):
    """Some orders were restored from SSTables, which bypasses the view. Invoices were not."""
    rows, missing, orphaned, stale = 2000, 7, 5, 3
    columns = "id, customer, status, total"

    def build_order(n, status="paid"):
        return n, f"customer-{n % 400}", status, Decimal(500 + n * 37 % 20_000) / 100

    for table in ("orders", "invoices"):
        # A build that ran after the import would repair the drift.
        cluster.wait_for_view(KEYSPACE, f"{table}_by_customer")
        cluster.load(f"shop.{table}", columns, map(build_order, range(rows)))
    added = [build_order(rows + n) for n in range(missing)]
    changed = [build_order(100 + n, "refunded") for n in range(stale)]
    cluster.import_rows("shop.orders", columns, added + changed, delete=[(n,) for n in range(orphaned)])
    counts = {"rows": rows + missing - orphaned, "missing": missing, "orphaned": orphaned, "stale": stale}
    return InjectedFault("orders_by_customer", "invoices_by_customer", base="orders", **counts)


def _load_reviews(cluster):
    """Equal partitions; only `FaultFixture.traffic` makes two of them hot."""
    for table in ("reviews", "questions"):
        posts = (
            (product, n, f"Post {n} about {product}") for product in PRODUCTS for n in range(PRODUCT_REVIEWS)
        )
        cluster.load(f"shop.{table}", "product, id, body", posts)
    return [
        _build_partition_fault(cluster, "reviews", "questions", "product", key, share=_HOT_SHARE)
        for key in (_HOT_READ, _HOT_WRITE)
    ]


def _build_partition_fault(cluster, table, control_table, column, value, **counts):
    token = cluster.get_token(f"{KEYSPACE}.{table}", **{column: value})
    return InjectedFault(table, control_table, {column: f"'{value}'"}, token, **counts)
