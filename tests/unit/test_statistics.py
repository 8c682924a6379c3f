"""Confidence intervals, and the hot-key and drift results based on them, with seeded random samples."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.checks.drift.state import ComparisonResult, estimate_drift_rate, merge_comparisons
from auditor.checks.statistics import estimate_poisson_mean, estimate_proportion
from auditor.checks.traffic.key_samples import MAX_MERGE_AGE_SECONDS, HotKeyThreshold, OperationSamples
from auditor.checks.traffic.sampling_bias import InClauseStats, SamplingBias
from auditor.model.ring import Node, ReplicaPlacement
from auditor.model.tokens import TokenRange

A, B, C = (Node(name, name, "dc1", "rack1") for name in "abc")
REMOTE = Node("d", "d", "dc2", "rack1")


def build_traffic(samples, operation="read", rate=5000, since=0):
    """Returns `OperationSamples` for `samples`, the keys by node. Every node replicates every key."""
    placement = ReplicaPlacement([TokenRange(-1, 2**63)], [tuple(samples)])
    result = OperationSamples(
        operation, placement, HotKeyThreshold(100, 0.1), dict.fromkeys(samples, rate), since
    )
    result.hit_counts.update({node: Counter(keys) for node, keys in samples.items()})
    return result


def sample_keys(rng, size, keys=5000, hot_share=0):
    return [0 if rng.random() < hot_share else rng.randint(1, keys) for _ in range(size)]


@given(st.integers(0, 10**9), st.integers(0, 10**9))
@settings(derandomize=True, deadline=None, database=None)
def test_an_interval_contains_its_estimate(hits, misses):
    for value, low, high in (estimate_proportion(hits, hits + misses), estimate_poisson_mean(hits)):
        assert 0 <= low <= value + 1e-9 and value <= high + 1e-9
    assert estimate_proportion(hits, hits + misses).high <= 1


@pytest.mark.parametrize(("share", "trials"), [(0.3, 20), (0.1, 100), (0.01, 500), (0.95, 50)])
def test_intervals_contain_the_true_value(share, trials):
    rng = random.Random(1)
    draws = [sum(rng.random() < share for _ in range(trials)) for _ in range(500)]
    assert (
        sum(low <= share <= high for _, low, high in (estimate_proportion(n, trials) for n in draws)) >= 485
    )
    assert sum(low <= share * trials <= high for _, low, high in map(estimate_poisson_mean, draws)) >= 485


@pytest.mark.parametrize("keys", [2, 3, 5, 10, 20, 5000])
def test_a_uniform_load_has_no_hot_key_under_repeated_testing(keys):
    rng = random.Random(keys)
    for _ in range(40):
        traffic = build_traffic({A: []})
        while not traffic.is_conclusive():
            traffic.hit_counts[A].update(sample_keys(rng, 5, keys))
        assert not traffic.find_hot_keys()


@pytest.mark.parametrize("share", [0.3, 0.9, 1])
def test_a_hot_key_is_always_detected(share):
    rng = random.Random(2)
    for _ in range(40):
        traffic = build_traffic({A: []})
        while not traffic.is_conclusive():
            traffic.hit_counts[A].update(sample_keys(rng, 1, hot_share=share))
        assert [key.token for key in traffic.find_hot_keys()] == [0] and traffic.sample_count < 150


def test_a_key_must_also_reach_the_rate():
    traffic = build_traffic({A: sample_keys(random.Random(3), 2000, hot_share=0.3)}, rate=200)
    assert not traffic.find_hot_keys() and traffic.is_balanced()


def test_reads_may_be_hot_on_one_replica_but_writes_reach_them_all():
    rng = random.Random(4)
    samples = {A: sample_keys(rng, 2000, hot_share=0.2), B: sample_keys(rng, 2000), C: sample_keys(rng, 2000)}
    assert build_traffic(samples, "read").find_hot_keys()
    assert build_traffic(samples, "write").is_balanced()


def test_a_busy_node_without_samples_is_not_balanced_unless_it_only_receives_remote_writes():
    uniform_keys = sample_keys(random.Random(5), 500)
    assert not build_traffic({A: uniform_keys, B: []}, "write").is_balanced()
    assert not build_traffic({A: uniform_keys, REMOTE: []}, "read").is_balanced()
    assert build_traffic({A: uniform_keys, REMOTE: []}, "write").is_balanced()


def test_unreadable_keys_are_inconclusive():
    assert not build_traffic({A: [None] * 300 + sample_keys(random.Random(6), 300)}).is_conclusive()


@pytest.mark.parametrize(("age", "named"), [(900, True), (MAX_MERGE_AGE_SECONDS, False)])
def test_recent_cycles_are_pooled(age, named):
    earlier, now = (build_traffic({A: [0] * 6 + [1, 2, 3, 4, 5, 6, 7, 8]}, since=since) for since in (0, age))
    now.merge(earlier)
    assert bool(now.find_hot_keys()) == named


def test_pooled_drift_counts_no_row_twice_and_weighs_each_side_by_its_own_sample():
    samples = [
        ComparisonResult(0, 1000, {"missing": 10, "orphaned": 5}, is_sample=True, copy_rows_checked=250)
    ] * 4
    assert merge_comparisons(samples).counts["missing"] == 10
    rate, first = estimate_drift_rate(samples), estimate_drift_rate(samples[:1])
    assert rate.value == pytest.approx(0.03) and first.low < rate.low < 0.03 < rate.high < first.high


def build_poll_results(tokens, age_of_first=0.0001, age=0.0001, lists=None):
    traffic = build_traffic({A: tokens})
    traffic.bias = SamplingBias(
        [(token, age if token else age_of_first) for token in tokens], lists or InClauseStats()
    )
    return traffic


def test_a_hot_key_that_is_undersampled_for_its_low_latency_never_passes():
    rng = random.Random(8)
    for _ in range(100):
        tokens = []
        while len(tokens) < 400 and not build_poll_results(tokens).find_hot_keys():
            tokens += sample_keys(rng, 10, hot_share=0.15)  # of a true 30%
            assert not build_poll_results(tokens).is_balanced()
    assert build_poll_results(sample_keys(rng, 400)).is_balanced()


def test_slow_requests_need_more_samples_to_rule_out_a_low_latency_hot_key():
    tokens = sample_keys(random.Random(9), 400)
    assert (
        build_poll_results(tokens).is_balanced() and not build_poll_results(tokens, 0.02, 0.02).is_balanced()
    )


def test_a_rare_key_is_not_hot_for_being_slow():
    tokens = sample_keys(random.Random(10), 300, hot_share=0.4)
    assert (
        build_poll_results(tokens).find_hot_keys()
        and not build_poll_results(tokens, age_of_first=0.05).find_hot_keys()
    )


@pytest.mark.parametrize("seen", [0.53, 0.8])
def test_the_interval_of_the_first_key_of_an_in_clause_contains_its_true_share(seen):
    (key,) = build_poll_results(
        sample_keys(random.Random(11), 100, hot_share=seen), lists=InClauseStats(1, 3)
    ).find_hot_keys()
    assert key.share.low < 1 / 3 < key.share.high and key.share.value <= 1 / 3
