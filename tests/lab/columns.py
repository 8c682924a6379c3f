"""Simulated indexed columns, for tables too large to load."""

import random
from dataclasses import dataclass
from itertools import pairwise
from math import exp, log

from xxhash import xxh3_64_intdigest

from auditor.checks.context import CheckContext
from auditor.checks.indexes.cardinality import ValueSample
from auditor.checks.indexes.index_high_cardinality import HighCardinalityConfig, is_cardinality_too_high
from auditor.checks.indexes.index_low_cardinality import LowCardinalityConfig, is_cardinality_too_low
from auditor.model.ring import Node, Ring
from auditor.model.schema import Replication, Table
from auditor.model.tokens import Partitioner, TokenRange


@dataclass(frozen=True)
class ColumnDistribution:
    """The values of an indexed column. `draw` returns one partition's value, which `width` rows share.

    `distinct` is the table's true number of values, and `top_value_rows` the rows of its most frequent value.
    """

    draw: object
    distinct: float
    top_value_rows: float
    width: int = 1


def build_distributions(rows):
    def unique(rng):
        return rng.getrandbits(62)

    def uniform(values):
        return ColumnDistribution(
            lambda rng: rng.randrange(values), values * (1 - exp(-rows / values)), rows / values
        )

    def zipf(values):
        """Value k has a share of log((k + 1) / k) / log(values), which is near 1/k."""
        log_range, steps = log(values), 2000
        bounds = [values ** (step / steps) for step in range(steps + 1)]
        distinct = sum((b - a) * (1 - exp(-rows / (a * log_range))) for a, b in pairwise(bounds))
        return ColumnDistribution(
            lambda rng: int(exp(rng.random() * log_range)), distinct, rows * log(2) / log_range
        )

    return {
        "unique": ColumnDistribution(unique, rows, 1),
        "uniform": uniform(rows // 10_000),
        "three rows a value": uniform(rows // 3),
        "zipf": zipf(rows // 1000),
        "two-valued": ColumnDistribution(lambda rng: rng.random() < 0.99, 2, 0.99 * rows),
        "half unique": ColumnDistribution(lambda rng: unique(rng) * rng.getrandbits(1), rows / 2, rows / 2),
        "constant per partition": ColumnDistribution(unique, rows / 20, 20, width=20),
    }


def estimate_cardinality(distribution, rows, coverage, seed=1):
    """Return the cardinality estimate from sampling the fraction `coverage` of a table of `rows` rows."""
    rng, sample = random.Random(seed), ValueSample()
    partition_count = round(rows * coverage / distribution.width)
    for start in range(0, partition_count, 5000):
        batch_size = min(5000, partition_count - start)
        hashes = (xxh3_64_intdigest(distribution.draw(rng).to_bytes(8)) for _ in range(batch_size))
        sample.add_partitions(
            [[value] * distribution.width for value in hashes], [distribution.width] * batch_size
        )
    return sample.estimate_cardinality(coverage, 0)


def evaluate_cardinality(estimate):
    """Return (is too high, is too low) for one node at the default thresholds. None is inconclusive."""
    ring = Ring(Partitioner(TokenRange(0, 1), hash), {1: Node("a", "a", "dc1", "rack1")}, "dc1")
    context = CheckContext(Table("", "app", "t", (), Replication("SimpleStrategy", ((None, 1),))), ring, 0)
    return is_cardinality_too_high(context, estimate, HighCardinalityConfig()), is_cardinality_too_low(
        context, estimate, LowCardinalityConfig()
    )
