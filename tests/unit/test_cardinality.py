"""The index estimator, on simulated tables."""

import random

import pytest
from xxhash import xxh3_64_intdigest

from auditor.checks.indexes.cardinality import MAX_TRACKED_VALUES, ValueSample
from tests.lab.columns import (
    ColumnDistribution,
    build_distributions,
    estimate_cardinality,
    evaluate_cardinality,
)

BILLION = 10**9


@pytest.mark.parametrize("name", build_distributions(BILLION))
@pytest.mark.parametrize(
    ("rows", "coverage"), [(2_000_000, 0.02), pytest.param(BILLION, 0.001, marks=pytest.mark.slow)]
)
def test_a_small_sample_gives_the_correct_results(name, rows, coverage):
    distribution = build_distributions(rows)[name]
    estimate = estimate_cardinality(distribution, rows, coverage)
    assert evaluate_cardinality(estimate) == (
        rows / distribution.distinct < 10,
        distribution.top_value_rows > 100_000,
    )
    assert (
        0.95 * estimate.distinct_values.low <= distribution.distinct <= 1.05 * estimate.distinct_values.high
    )


def test_a_billion_rows_with_100_000_values_pass_although_most_sampled_values_appear_once():
    for seed in range(3):
        assert (
            evaluate_cardinality(
                estimate_cardinality(build_distributions(BILLION)["uniform"], BILLION, 0.0001, seed)
            )[0]
            is False
        )


@pytest.mark.parametrize("coverage", [0.00002, 0.0001])
@pytest.mark.parametrize("repeats", [100, 1000, 10_000])
def test_repeated_values_do_not_mask_unique_values(repeats, coverage):
    """A fifth of the rows have a unique value, so the mean is under five rows per value."""

    def draw(rng):
        return rng.getrandbits(62) if rng.random() < 0.2 else rng.randrange(BILLION // repeats)

    assert (
        evaluate_cardinality(
            estimate_cardinality(ColumnDistribution(draw, BILLION / 5, repeats), BILLION, coverage)
        )[0]
        is not False
    )


def test_an_interval_that_contains_the_threshold_is_inconclusive():
    tenfold = ColumnDistribution(lambda rng: rng.randrange(BILLION // 10), BILLION / 10, 30)
    assert evaluate_cardinality(estimate_cardinality(tenfold, BILLION, 0.0001))[0] is None


def test_the_most_sampled_of_many_uniform_values_is_not_flagged():
    values = BILLION // 85_000
    for seed in range(3):
        distribution = ColumnDistribution(lambda rng: rng.randrange(values), values, 85_000)
        assert not evaluate_cardinality(estimate_cardinality(distribution, BILLION, 0.00013, seed))[1]


@pytest.mark.parametrize("distinct", [1, 1000, MAX_TRACKED_VALUES + 1, 300_000])
def test_a_whole_table_gives_distinct_values_within_three_per_cent_in_any_order(distinct):
    hashes = [xxh3_64_intdigest(n.to_bytes(8)) for n in range(distinct)]
    hashes += hashes[: distinct // 2]
    estimates = []
    for _ in range(2):
        values = ValueSample()
        for start in range(0, len(hashes), 20_000):
            batch = hashes[start : start + 20_000]
            values.add_partitions([batch], [len(batch)])
        estimates.append(values.estimate_cardinality(1, 0).distinct_values.value)
        random.Random(1).shuffle(hashes)
    assert estimates[0] == estimates[1] == pytest.approx(distinct, rel=0.03)
