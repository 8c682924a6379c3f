import random
import uuid

import pytest

from auditor.cql.types import CqlType
from auditor.model.schema import Column
from auditor.scan.clustering_codec import create_codec
from auditor.scan.page_summary import LAST_CLUSTERINGS

draw = random.Random(1)
SERIES = {
    "bigint": [n.to_bytes(8, signed=True) for n in range(-5000, 95_000, 5)],
    "timestamp": [(1_700_000_000_000 + 250 * n).to_bytes(8) for n in range(20_000)],
    "text": [f"item-{n:07}".encode() for n in range(20_000)],
    "ascii": sorted(draw.randbytes(8).hex().encode() for _ in range(20_000)),
    "uuid": sorted(uuid.UUID(int=draw.getrandbits(128), version=4).bytes for _ in range(20_000)),
}


def build_column(name, descending=False):
    return Column("c", CqlType(name), name, "clustering", descending=descending)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("name", SERIES)
def test_row_spacing_of_the_first_rows_predicts_the_ordinal_of_a_later_row(name, descending):
    rows = SERIES[name][:: -1 if descending else 1]
    codec = create_codec(build_column(name, descending), rows[:LAST_CLUSTERINGS])
    target_ordinal = codec.to_ordinal(rows[0]) + 5000 * codec.estimate_row_spacing(rows[:LAST_CLUSTERINGS])
    assert 2000 < sum(codec.to_ordinal(row) < target_ordinal for row in rows) < 10_000


@pytest.mark.parametrize("name", ["int", "varint", "text", "blob", "uuid", "timeuuid", "date", "time"])
def test_every_cell_has_an_ordinal_and_every_ordinal_round_trips(name):
    size = {"int": 4, "date": 4, "uuid": 16, "timeuuid": 16}.get(name, 8)
    for _ in range(200):
        cells = [draw.randbytes(size) * draw.randrange(2) for _ in range(LAST_CLUSTERINGS)]
        codec = create_codec(build_column(name, draw.random() < 0.5), cells)
        assert (
            all(0 <= codec.to_ordinal(cell) < codec.ordinal_count for cell in cells)
            and codec.estimate_row_spacing(cells) > 0
        )
        ordinal = draw.randrange(codec.ordinal_count)
        assert codec.to_ordinal(codec.to_cell(ordinal)) == ordinal
