"""How a view is checked with Spark: a full outer join with its base table. spark.py submits this file.

Prints the rows that differ, and the seconds that the join took once Spark had started.
"""

import sys
import time

from pyspark.sql import SparkSession
from pyspark.sql.functions import col, struct

keyspace, base, view, *key = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()


def load_table(table):
    rows = spark.read.format("org.apache.spark.sql.cassandra").load(keyspace=keyspace, table=table)
    return rows.select(*key, struct(*sorted(set(rows.columns) - set(key))).alias(table))


started = time.perf_counter()
mismatch_count = (
    load_table(base).join(load_table(view), key, "full").where(~col(base).eqNullSafe(col(view))).count()
)
print(mismatch_count, time.perf_counter() - started)
spark.stop()
