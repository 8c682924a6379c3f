"""A state file is refused by a second real cluster that has the same name and schema."""

import pytest

from auditor.state import FILE_NAME
from tests.lab import Cluster
from tests.lab.product import run_audit_command


def create_table(cluster):
    cluster.create_keyspace("app")
    cluster.execute("CREATE TABLE app.events (k int PRIMARY KEY)")


@pytest.mark.slow
@pytest.mark.parametrize("version", ["5.0", "6.0"])  # in 6.0, both clusters have the same host id
def test_another_cluster_is_refused(version, tmp_path):
    settings = {"state_dir": tmp_path, "budget": {"intensity": 1}}
    with Cluster(version) as cluster:
        create_table(cluster)
        assert [
            run_audit_command(cluster, settings=settings).get_outcome("large-partition") for _ in range(2)
        ] == ["passed"] * 2
    content = (tmp_path / FILE_NAME).read_bytes()
    with Cluster(version) as other_cluster:
        create_table(other_cluster)
        refused = run_audit_command(other_cluster, settings=settings)
    assert refused.status == 2 and "belongs to another cluster" in refused.stderr
    assert (tmp_path / FILE_NAME).read_bytes() == content
