"""Token ranges compared with sets of tokens, and replica placement with a reference implementation."""

import struct
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from auditor.model.ring import Node, Ring
from auditor.model.schema import Replication
from auditor.model.tokens import (
    Partitioner,
    TokenRange,
    TokenRangeSet,
    deserialize_key,
    sort_ranges_from_token,
)
from tests.schema_generator import deterministic_settings

SMALL_PARTITIONER = Partitioner(TokenRange(-20, 20), hash)
tokens = st.integers(*SMALL_PARTITIONER.full_range)
token_ranges = st.tuples(tokens, tokens).map(lambda ends: TokenRange(*sorted(ends)))
node_locations = st.tuples(st.sampled_from(["dc1", "dc2"]), st.sampled_from("abc"))
nodes = st.lists(node_locations, min_size=1, max_size=7).map(
    lambda drawn: [Node(str(n), f"10.0.0.{n}", *location) for n, location in enumerate(drawn)]
)
rings = nodes.flatmap(lambda drawn: st.dictionaries(tokens, st.sampled_from(drawn), min_size=1))
factors = st.dictionaries(st.sampled_from(["dc1", "dc2", "gone"]), st.integers(0, 5)) | st.fixed_dictionaries(
    {None: st.integers(1, 5)}
)


def list_tokens(*subranges):
    return [token for subrange in subranges for token in range(subrange.start + 1, subrange.end + 1)]


@deterministic_settings
@given(st.integers(-(2**63), 2**127), st.integers(1, 2**127), st.integers(1, 300))
def test_a_split_is_even_and_loses_no_token(after, width, parts):
    subranges = TokenRange(after, after + width).split_evenly(parts)
    assert (subranges[0].start, subranges[-1].end, len(subranges)) == (
        after,
        after + width,
        min(parts, width),
    )
    assert all(left.end == right.start for left, right in pairwise(subranges))
    assert {subrange.width for subrange in subranges} <= {width // parts, width // parts + 1} - {0}


@deterministic_settings
@given(token_ranges, token_ranges, st.lists(tokens))
def test_token_range_operations_match_those_on_lists_of_tokens(span, other, cuts):
    assert (
        list_tokens(*span.split_at(cuts))
        == list_tokens(span)
        == list(filter(span.contains_token, range(-30, 30)))
    )
    assert span.count_overlap(other) == len({*list_tokens(span)} & {*list_tokens(other)})


@deterministic_settings
@given(st.lists(token_ranges), token_ranges, tokens)
def test_a_token_range_set_behaves_as_a_set_of_tokens(added, within, start):
    covered, expected = TokenRangeSet.from_ranges(added), sorted({*list_tokens(*added)})
    assert list_tokens(*covered.ranges) == expected
    assert covered.width == len(expected)
    assert all(left.end < right.start for left, right in pairwise(covered.ranges))
    assert list_tokens(*covered.iter_gaps(within)) == [
        token for token in list_tokens(within) if token not in expected
    ]
    assert all(gap.width for gap in covered.iter_gaps(within))
    assert list_tokens(*sort_ranges_from_token(start, covered.ranges)) == sorted(
        expected, key=lambda token: token <= start
    )


def test_one_missing_token_is_not_the_whole_ring():
    murmur = Partitioner(TokenRange(-(2**63), 2**63 - 1), hash)
    assert (
        murmur.compute_ring_fraction(TokenRange(1 - 2**63, 2**63 - 1))
        < murmur.compute_ring_fraction(murmur.full_range)
        == 1
    )


@deterministic_settings
@given(st.lists(st.binary(), min_size=2, max_size=4))
def test_a_serialized_key_splits_into_its_cells(key):
    serialized = b"".join(struct.pack(f">H{len(cell)}sx", len(cell), cell) for cell in key)
    assert deserialize_key(serialized, len(key)) == tuple(key)
    assert Partitioner(SMALL_PARTITIONER.full_range, bytes).compute_token(tuple(key)) == serialized


def compute_expected_replicas(owners, replication, token):
    """Yields the replicas of `token` in ring order: the first node of each rack, then the other nodes."""
    ordered_nodes = list(
        dict.fromkeys(owners[owned_token] for owned_token in sorted(owners, key=lambda t: (t < token, t)))
    )
    for datacenter, replica_count in replication.items():
        local = [node for node in ordered_nodes if datacenter in (None, node.datacenter)]
        racks = [node.rack for node in local]
        first_in_rack = [node for n, node in enumerate(local) if datacenter and node.rack not in racks[:n]]
        yield from list(dict.fromkeys(first_in_rack + local))[:replica_count]


@deterministic_settings
@given(rings, factors, token_ranges.filter(lambda token_range: token_range.width))
def test_placement(owners, replication, span):
    placement = Ring(SMALL_PARTITIONER, owners, "dc1").get_placement(
        Replication("", tuple(replication.items()))
    )
    assert list_tokens(*placement.token_ranges) == list_tokens(SMALL_PARTITIONER.full_range)
    for token in list_tokens(SMALL_PARTITIONER.full_range):
        assert list(placement.get_replicas(token)) == sorted(
            compute_expected_replicas(owners, replication, token)
        )
    subrange = placement.truncate_to_replica_set(span)
    assert len({placement.get_replicas(token) for token in list_tokens(subrange)}) == 1
    assert subrange == span or placement.get_replicas(subrange.end + 1) != placement.get_replicas(
        subrange.end
    )


def test_the_everywhere_strategy_has_a_replica_on_every_node():
    nodes = [Node(str(n), f"10.0.0.{n}", f"dc{n % 2}", "rack1") for n in range(5)]
    ring, everywhere = (
        Ring(SMALL_PARTITIONER, dict(enumerate(nodes)), "dc0"),
        Replication("EverywhereStrategy", ()),
    )
    assert {ring.get_placement(everywhere).get_replicas(token) for token in range(6)} == {tuple(nodes)}
    assert ring.count_local_replicas(everywhere) == 3
