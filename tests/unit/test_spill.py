"""`SpillFile`, compared with in-memory sets."""

import random
import tracemalloc
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.checks.drift.spill_file import ERASED_DIGEST, SpillFile
from auditor.client.errors import ReadError

# Like real digests, no two sets of these have the same sum. Some lie on the edges of buckets.
DIGESTS = [0, 2**56, 2**63, 2**64 - 1, *(random.Random(n).getrandbits(64) for n in range(20))]
DIGESTS += [2**62 + random.Random(n).getrandbits(40) for n in range(6)]  # these are added up together
BATCHES = st.lists(st.tuples(st.integers(0, 2), st.sets(st.sampled_from(DIGESTS))))


@given(BATCHES)
@settings(derandomize=True, deadline=None, database=None)
def test_erases_the_digests_that_some_side_lacks(batches):
    with closing(SpillFile(None, 10**6, side_count=3)) as spill:
        for label, (side, digests) in enumerate(batches):
            spill.add_digests(side, label, digests)
        sides = [set().union(*(digests for side, digests in batches if side == n)) for n in range(3)]
        shared = set.intersection(*sides)
        assert spill.remove_unmatched() == {n for n, (_, digests) in enumerate(batches) if digests - shared}
        for label, (_, digests) in enumerate(batches):
            assert spill.get_matched(label, 0) == (digests & shared) - {ERASED_DIGEST}


@pytest.mark.slow
def test_unmatched_digests_are_not_held_in_memory(tmp_path):
    rng = random.Random(1)
    with closing(SpillFile(tmp_path, 10**8)) as spill:
        for _ in range(15):
            digests = [rng.getrandbits(64) for _ in range(20_000)]
            spill.add_digests(0, 0, digests)
            spill.add_digests(1, 1, digests[:1])
        assert not list(tmp_path.iterdir())  # nothing is left behind by a crash
        tracemalloc.start()
        try:
            labels = spill.remove_unmatched()
            retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        matched = spill.get_matched(0, 299_999)
    assert labels == {0} and digests[0] in matched and len(matched) == 3  # of the last three batches
    assert retained_bytes < 100_000 and peak_bytes < 30_000_000


def test_the_size_limit_and_an_unwritable_directory_raise_read_errors(tmp_path):
    with closing(SpillFile(None, 80)) as spill:
        spill.add_digests(0, 0, range(10))
        with pytest.raises(ReadError, match="spill_limit"):
            spill.add_digests(1, 1, [1])
    with pytest.raises(ReadError, match="cannot be written"):
        SpillFile(tmp_path / "absent", 80)
