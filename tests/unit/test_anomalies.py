import random
from statistics import median

import pytest

from tests.sim.fleet import build_metric_anomalies, build_ring, compute_scanned_fractions


@pytest.fixture(scope="module")
def ring():
    return build_ring(100, 16, random.Random(1))


def test_a_large_partition_is_reached_within_one_percent_of_the_ring(ring):
    rng = random.Random(2)
    fractions = [
        compute_scanned_fractions(ring, *build_metric_anomalies(ring, 1, rng))[0] for _ in range(100)
    ]
    assert max(fractions) < 0.01
    assert median(fractions) < 0.002


@pytest.mark.parametrize("silent", [0, 1, 2])
def test_no_large_partition_is_excluded_by_replicas_that_do_not_report_it(ring, silent):
    max_sizes, tokens = build_metric_anomalies(ring, 50, random.Random(silent), silent)
    assert len(compute_scanned_fractions(ring, max_sizes, tokens)) == 50
