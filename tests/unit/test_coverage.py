"""The coverage map, and the merging of a partition's records."""

import random
from itertools import pairwise

import pytest

from auditor.checks.partitions.coverage import CoverageMap, CoverageProof
from auditor.checks.partitions.stats import BoundedValue, Measure, PartitionStats, merge_scanned, merge_stored
from auditor.cql import cells
from auditor.cql.types import parse_type
from auditor.model.tokens import TokenRange
from auditor.scan.page_summary import count_elements


@pytest.mark.parametrize("seed", range(30))
def test_each_token_has_the_proof_that_was_recorded_last(seed):
    rng, coverage, expected = random.Random(seed), CoverageMap(), dict.fromkeys(range(1, 61))
    for _ in range(40):
        token_range = TokenRange(*sorted(rng.choices(range(61), k=2)))
        proof = CoverageProof(rng.randrange(3), 0, 100, "cql")
        coverage.record(Measure.ROWS, token_range, proof)
        expected |= dict.fromkeys(range(token_range.start + 1, token_range.end + 1), proof)
        queried = TokenRange(*sorted(rng.choices(range(61), k=2)))
        parts = list(coverage.iter_proofs(Measure.ROWS, queried))
        actual = [(token, proof) for part, proof in parts for token in range(part.start + 1, part.end + 1)]
        assert actual == [
            (token, proof) for token, proof in expected.items() if queried.contains_token(token)
        ]
        assert all(first[1] != second[1] for first, second in pairwise(parts))


def test_a_proof_holds_only_for_its_threshold_or_a_higher_one():
    proof = CoverageProof(0, 0, 1000, "cql")
    assert [proof.is_valid_for(threshold) for threshold in (999, 1000, 1001)] == [False, True, True]


def create_stats(measure, lower, upper, source="cql", **fields):
    return PartitionStats(1, {measure: BoundedValue(lower, upper, source, 1)}, scanned_at=1, **fields)


@pytest.mark.parametrize(
    ("lower", "upper", "is_flagged"), [(0, None, True), (0, 3000, True), (1200, 1200, True), (0, 1000, False)]
)
def test_only_an_upper_bound_within_the_threshold_clears_a_partition(lower, upper, is_flagged):
    merged = merge_scanned(
        create_stats(Measure.TOMBSTONES, 2000, 2000), create_stats(Measure.TOMBSTONES, lower, upper)
    )
    assert bool(merged.get_exceeded({Measure.TOMBSTONES: 1000})) == is_flagged


@pytest.mark.parametrize(("stored_bytes", "is_undecided"), [(5000, False), (11_000, False), (11_010, True)])
def test_bytes_gained_on_disk_reopen_a_counted_partition(stored_bytes, is_undecided):
    counted = create_stats(Measure.ROWS, 900, 900, stored_bytes=10_000)
    listed = create_stats(Measure.ROWS, 0, stored_bytes // 10, "sstables", stored_bytes=stored_bytes)
    assert bool(merge_stored(counted, listed, 10).get_undecided({Measure.ROWS: 1000})) == is_undecided


def test_the_largest_collection_is_counted_at_any_depth():
    cql_type = parse_type("frozen<map<int, tuple<text, list<int>>>>", {})
    pair_type = cql_type.subtypes[1]
    pairs = [
        cells.pack_elements(pair_type, [b"x", cells.pack_elements(pair_type.subtypes[1], [bytes(4)] * n)])
        for n in (1, 70)
    ]
    assert (
        count_elements(cql_type, cells.pack_elements(cql_type, [bytes(4), pairs[0], bytes(4), pairs[1]]))
        == 70
    )
    assert count_elements(cql_type, cells.pack_elements(cql_type, [bytes(4), pairs[0], bytes(4), None])) == 2
