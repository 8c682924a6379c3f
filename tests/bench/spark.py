"""Runs Spark as a baseline. It is not a project dependency: the lab's cache gets it on first use."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from tests.bench.harness import TimedRun, run_timed
from tests.lab.tools import CACHE, _ensure_cached, _fetch_jar, ensure_java, run_command

PYSPARK = "3.5.1"
CONNECTOR = "com.datastax.spark:spark-cassandra-connector-assembly_2.12:3.5.1"


class SparkJoinResult(NamedTuple):
    run: TimedRun
    mismatch_count: int
    seconds: float  # without Spark's start


def run_spark_join(cluster, keyspace, base, view, key):
    """Joins `base` and `view` on all cores, with one shuffle partition per core and no spilling to disk."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", f"pyspark=={PYSPARK}", "--target"]
    spark_home = (
        _ensure_cached(
            CACHE / f"pyspark-{PYSPARK}", lambda staging_directory: run_command([*install, staging_directory])
        )
        / "pyspark"
    )
    environment = {
        "SPARK_HOME": spark_home,
        "JAVA_HOME": ensure_java(17).resolve().parents[1],
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    settings = {
        "spark.cassandra.connection.host": cluster.hosts[0],
        "spark.sql.shuffle.partitions": os.cpu_count(),
        "spark.ui.enabled": "false",
    }
    command = [
        *("env", *(f"{name}={value}" for name, value in environment.items())),
        *(
            spark_home / "bin/spark-submit",
            "--master=local[*]",
            "--driver-memory=3g",
            f"--jars={_fetch_jar(CONNECTOR)}",
        ),
        *(f"--conf={name}={value}" for name, value in settings.items()),
        *(Path(__file__).with_name("spark_job.py"), keyspace, base, view, *key),
    ]
    timed_run = run_timed(cluster, command)
    assert timed_run.status == 0, timed_run.stderr
    mismatch_count, seconds = timed_run.stdout.split()[-2:]
    return SparkJoinResult(timed_run, int(mismatch_count), float(seconds))
