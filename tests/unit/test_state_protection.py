"""A wrong cluster or a misspelt `include` must not erase what the state holds."""

from uuid import uuid3, uuid4

import pytest
from structlog.testing import capture_logs

from auditor.runtime.scope import UnknownNameError
from auditor.runtime.settings import Settings
from auditor.state import FILE_NAME, AuditorState, StateError
from auditor.state.identity import ClusterIdentity
from tests.sim.auditor import SimAuditor
from tests.sim.cluster import SimCluster
from tests.sim.tables import SimPartition
from tests.unit.state_files import HOST_ID, TABLE_ID, load_state, restore_fixture, save_state

LOW_THRESHOLDS = {"checks": {"large-partition": {"max_rows": 1000}}}
DEFAULT_NAME = "Test Cluster"
OTHER_HOST_ID = str(uuid4())
SEQUENTIAL_HOST_ID = "6d194555-f6eb-41d0-c000-000000000001"
SEQUENTIAL_TABLE_ID = "1b255f4d-ef25-40a6-0000-000000000012"
NAME_BASED_TABLE_ID = str(uuid3(uuid4(), "app.events"))


def create_cluster():
    cluster = SimCluster()
    cluster.table("events").fill(20).put(0, SimPartition(5000))
    cluster.table("users").fill(20)
    return cluster


@pytest.mark.parametrize(
    ("stored", "live", "table_id", "expected"),
    [
        ({HOST_ID: 1}, {HOST_ID: 2, OTHER_HOST_ID: 3}, SEQUENTIAL_TABLE_ID, True),
        ({HOST_ID: 1}, {OTHER_HOST_ID: 2}, TABLE_ID, True),
        ({HOST_ID: 1}, {OTHER_HOST_ID: 1}, NAME_BASED_TABLE_ID, False),
        ({SEQUENTIAL_HOST_ID: 1}, {SEQUENTIAL_HOST_ID: 1}, SEQUENTIAL_TABLE_ID, True),
        ({SEQUENTIAL_HOST_ID: 1}, {SEQUENTIAL_HOST_ID: 2}, SEQUENTIAL_TABLE_ID, False),
        ({}, {HOST_ID: 1}, NAME_BASED_TABLE_ID, True),
    ],
    ids=[
        "node added",
        "every node replaced",
        "same initial_token and deterministic table ids",
        "same 6.0 cluster",
        "another 6.0 cluster",
        "old format without host ids",
    ],
)
def test_clusters_of_one_name_with_a_common_table_id(stored, live, table_id, expected):
    state = AuditorState({table_id: {}}, cluster=ClusterIdentity(DEFAULT_NAME, stored))
    assert state.matches_cluster(ClusterIdentity(DEFAULT_NAME, live), {table_id}) is expected


def test_a_renamed_cluster_is_accepted_and_a_restored_copy_is_not():
    state = AuditorState({TABLE_ID: {}}, cluster=ClusterIdentity("production", {HOST_ID: 1}))
    assert state.matches_cluster(ClusterIdentity("renamed", {HOST_ID: 1}), {TABLE_ID})
    assert not state.matches_cluster(ClusterIdentity("staging", {OTHER_HOST_ID: 1}), {TABLE_ID})


def test_an_old_format_is_identified_by_its_host_ids_or_its_table_ids(tmp_path):
    restore_fixture(tmp_path, "state-daecd34.sql")
    state = load_state(tmp_path)
    assert state.matches_cluster(ClusterIdentity("production", {HOST_ID: 1}), set())
    assert state.matches_cluster(ClusterIdentity("production", {OTHER_HOST_ID: 1}), {TABLE_ID})
    assert not state.matches_cluster(ClusterIdentity("production", {OTHER_HOST_ID: 1}), {str(uuid4())})


@pytest.mark.parametrize("name", ["state-d0ac19c.sql", "state-daecd34.sql"])
def test_another_cluster_is_refused_and_the_file_is_unchanged(tmp_path, name):
    restore_fixture(tmp_path, name)
    content, cluster = (tmp_path / FILE_NAME).read_bytes(), create_cluster()
    cluster.name = load_state(tmp_path).report.cluster.name
    auditor = SimAuditor(cluster, {"state_dir": tmp_path})
    for _ in range(2):
        with pytest.raises(StateError, match="belongs to another cluster"):
            auditor.run_audit()
        auditor.session.save_state()
    assert (tmp_path / FILE_NAME).read_bytes() == content and not cluster.received_reads


def test_a_file_that_becomes_available_later_is_verified_too(tmp_path):
    lock_holder = SimAuditor(create_cluster(), {"state_dir": tmp_path})
    auditor = SimAuditor(create_cluster(), {"state_dir": tmp_path})
    auditor.run_cycle()
    lock_holder.session.store.release_lock()
    save_state(tmp_path, AuditorState(cluster=ClusterIdentity("sim", {HOST_ID: 1})))
    content = (tmp_path / FILE_NAME).read_bytes()
    for _ in range(2):
        with pytest.raises(StateError, match=HOST_ID):
            auditor.run_cycle()
    assert (tmp_path / FILE_NAME).read_bytes() == content


@pytest.mark.parametrize("include", [["app.evnts"], ["app.evnts", "app.users"]])
@pytest.mark.parametrize("is_restarted", [False, True], ids=["reload", "restart"])
def test_a_misspelt_include_is_refused_and_history_is_kept(tmp_path, include, is_restarted):
    settings = LOW_THRESHOLDS | {"state_dir": tmp_path}
    auditor = SimAuditor(create_cluster(), settings)

    def apply_include(patterns):
        auditor.settings = auditor.session.settings = Settings(**settings, include=patterns)
        if is_restarted:
            auditor.restart()

    auditor.run_cycles(1)
    (before,) = auditor.report.findings
    apply_include(include)
    with pytest.raises(UnknownNameError, match=r"include: app.evnts matches no .* did you mean app.events\?"):
        auditor.run_cycle()
    apply_include(["app.events"])
    auditor.run_cycle()
    (after,) = auditor.report.findings
    assert (after.id, after.first_seen) == (before.id, before.first_seen)


def test_an_include_that_matches_nothing_is_refused_without_any_state():
    auditor = SimAuditor(create_cluster(), {"include": ["ap"]})
    with pytest.raises(UnknownNameError, match="include: ap matches no"):
        auditor.run_audit()
    assert auditor.run_audit(keyspaces=("app",))


def test_an_included_table_can_be_dropped():
    cluster = create_cluster()
    auditor = SimAuditor(cluster, LOW_THRESHOLDS | {"include": ["app.events", "app.users"]})
    auditor.run_cycles(1)
    del cluster.tables["events"]
    with capture_logs() as logs:
        auditor.run_cycles(2)
    assert [entry.resolution for entry in auditor.report.resolved] == ["dropped"]
    assert [line["patterns"] for line in logs if line["event"] == "include_unmatched"] == [["app.events"]]
