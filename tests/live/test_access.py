"""Passwords, mutual TLS, grants, data masking and guardrails, and that no output contains a secret."""

import itertools
import re
from contextlib import closing
from types import SimpleNamespace

import pytest
from cassandra import ConsistencyLevel
from cassandra.query import SimpleStatement

from auditor.client.errors import ReadError
from auditor.client.requests import SystemQuery
from auditor.runtime.session import AuditSession
from auditor.runtime.settings import Settings
from auditor.sources.virtual_tables import REQUIRED_TABLES
from tests.lab import Cluster, certificates
from tests.lab.product import (
    build_cluster_settings,
    get_evidence_values,
    run_audit_command,
    run_cli,
    run_daemon,
    wait_until,
)
from tests.lab.traffic import run_traffic

pytestmark = pytest.mark.unthrottled

SECRET = "hunter2"  # in every key, value and password
PASSWORD = f"{SECRET}-password"
CHECK_SETTINGS = {"large-partition": {"max_rows": 1000}}
NODE_SETTINGS = {
    "tombstone_failure_threshold": 3000,
    # Grants take effect at once.
    **dict.fromkeys(("permissions_validity", "roles_validity", "credentials_validity"), "0ms"),
}
GUARDRAILS = "org.apache.cassandra.db:type=Guardrails"
_numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster():
    with Cluster(
        auth=True, tls="mutual", jolokia="secure", log_table=True, settings=NODE_SETTINGS
    ) as cluster:
        cluster.create_keyspace("app")
        cluster.execute_ddl(
            "CREATE TABLE app.events (k text, c int, v text, PRIMARY KEY (k, c))",
            "CREATE TABLE app.users (id text PRIMARY KEY, email text, name text)",
            "CREATE INDEX ON app.users (email)",
            "CREATE MATERIALIZED VIEW app.by_name AS SELECT * FROM app.users"
            " WHERE name IS NOT NULL AND id IS NOT NULL PRIMARY KEY (name, id)",
        )
        cluster.wait_for_view("app", "by_name")
        rows = [*((f"{SECRET}-large", n) for n in range(2000)), *((f"{SECRET}-{n}", 0) for n in range(300))]
        rows += [(f"{SECRET}-warns", 9000), (f"{SECRET}-aborts", 9000)]
        cluster.load("app.events", "k, c, v", ((*row, SECRET) for row in rows))
        for key, tombstone_count in (("warns", 1500), ("aborts", 4000)):
            deleted = ((f"{SECRET}-{key}", n) for n in range(tombstone_count))
            cluster.run_many("DELETE FROM app.events WHERE k = ? AND c = ?", deleted)
        users = [(f"{SECRET}-{n}", f"{SECRET}-{n}@example.org", f"{SECRET} {n}") for n in range(301)]
        cluster.load("app.users", "id, email, name", users[1:])
        cluster.import_rows("app.users", "id, email, name", users[:1])
        cluster.flush("app")
        yield cluster


@pytest.fixture
def role(cluster):
    """A role with no grants, and the settings that log in as it."""
    name = f"Audit-{next(_numbers)}"
    cluster.execute(f"CREATE ROLE \"{name}\" WITH LOGIN = true AND PASSWORD = '{PASSWORD}'")
    tls = {"ca_file": cluster.ca_file, "cert_file": cluster.client_cert, "key_file": cluster.client_key}
    login = {"username": name, "password": PASSWORD, "tls": tls}

    def grant(*privileges):
        for privilege in privileges:
            cluster.execute(f'GRANT {privilege} TO "{name}"')

    def settings(**cassandra):
        return {"cassandra": login | cassandra, "checks": CHECK_SETTINGS, "include": ["app"]}

    return SimpleNamespace(tls=tls, grant=grant, settings=settings)


@pytest.fixture
def reader(role):
    # "All" leaves out the system keyspaces.
    role.grant("SELECT ON ALL KEYSPACES", "SELECT ON KEYSPACE system_views", "SELECT ON KEYSPACE system")
    return role


def build_jolokia_settings(cluster, **changes):
    login = {"username": cluster.jolokia_username, "password": cluster.jolokia_password}
    return login | {"tls": {"ca_file": cluster.ca_file}} | changes


def parse_grant_resources(grants):
    return [re.fullmatch("GRANT SELECT ON (.*) TO .*;", grant)[1] for grant in grants]


def test_each_failure_to_connect_names_its_cause(cluster, role, tmp_path):
    certificates.write_certificates(tmp_path, cluster.hosts)
    cluster.execute(f"CREATE ROLE locked WITH PASSWORD = '{PASSWORD}'")
    cases = [
        ({"password": f"wrong-{SECRET}"}, "password was refused"),
        ({"username": None, "password": None}, "needs a username"),
        ({"password": None}, "needs a password"),
        ({"username": "locked"}, "may not log in"),
        ({"tls": None}, "set cassandra.tls"),
        ({"tls": {"ca_file": cluster.ca_file}}, "cert_file"),
        ({"tls": role.tls | {"ca_file": tmp_path / "ca.pem"}}, "certificate verify failed"),
        ({"tls": role.tls | {"server_name": "other.lab.test"}}, "not valid for 'other.lab.test'"),
        ({"tls": role.tls | {"ca_file": tmp_path / "ca.pem", "verify": "ca"}}, "certificate verify failed"),
        ({"local_datacenter": "dc9"}, "the cluster has dc1"),
    ]
    for changes, cause in cases:
        done = run_cli(cluster, "doctor", settings=role.settings(**changes))
        assert (done.status, done.stderr.count("\n")) == (3, 1)
        assert cause in done.stderr and SECRET not in done.stderr


def test_a_server_name_and_a_password_file_are_used(cluster, role, tmp_path):
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    tls = role.tls | {"server_name": cluster.server_name}
    settings = role.settings(tls=tls, password=None, password_file=tmp_path / "password")
    assert run_cli(cluster, "doctor", settings=settings).json["nodes"][0]["reached"]


def test_jolokia_takes_tls_and_a_password(cluster, role):
    def get_jolokia_status(**changes):
        settings = role.settings(jolokia=build_jolokia_settings(cluster, **changes))
        return run_cli(cluster, "doctor", settings=settings).json["nodes"][0]["sources"]["jolokia"]

    assert get_jolokia_status() == "ok"
    assert "401" in get_jolokia_status(password="wrong")
    assert get_jolokia_status(tls={"ca_file": cluster.ca_file, "server_name": "other.lab.test"}) != "ok"


def test_the_grants_that_doctor_prints_are_sufficient(cluster, role):
    assert run_audit_command(cluster, settings=role.settings()).status == 3
    done = run_cli(cluster, "doctor", settings=role.settings())
    doctor = done.json
    assert (done.status, doctor["ready"]) == (1, False)
    assert "passwords of their keystores" in doctor["advice"][0]
    system = [f"TABLE {table}" for table in (*REQUIRED_TABLES, "system.built_views")]
    assert parse_grant_resources(doctor["grants"]) == ["KEYSPACE app", *system]
    assert "TABLE system.prepared_statements" in parse_grant_resources(
        g["statement"] for g in doctor["optional_grants"]
    )
    for grant in doctor["grants"]:
        cluster.execute(grant)
    assert run_cli(cluster, "doctor", settings=role.settings()).status == 0
    report = run_audit_command(cluster, "--full", settings=role.settings())
    assert [result for result in report.json["results"] if result["outcome"] == "unknown"] == []
    assert get_evidence_values(report.get_finding("view-drift"))["missing"] == 1
    assert len(report.get_findings("tombstone-buildup")) == 2
    for grant in doctor["optional_grants"]:
        cluster.execute(grant["statement"])
    doctor = run_cli(cluster, "doctor", settings=role.settings()).json
    assert doctor["grants"] == doctor["optional_grants"] == []


def test_doctor_requests_no_grant_for_an_excluded_table(cluster, role):
    grants = run_cli(cluster, "doctor", settings=role.settings() | {"exclude": ["app.users"]}).json["grants"]
    assert [resource for resource in parse_grant_resources(grants) if "app" in resource] == [
        "TABLE app.events"
    ]


def test_a_provider_logs_in_and_the_grants_name_its_role(cluster, role, tmp_path):
    (tmp_path / "vault.py").write_text(
        "from cassandra.auth import PlainTextAuthProvider\n"
        "class Provider(PlainTextAuthProvider):\n"
        "    def __init__(self, login): super().__init__(*login.split(':'))\n"
    )
    name = role.settings()["cassandra"]["username"]
    provider = {"class": "vault.Provider", "options": {"login": f"{name}:{PASSWORD}"}}
    settings = role.settings(username=None, password=None, auth_provider=provider)
    grants = run_cli(cluster, "doctor", settings=settings, environment={"PYTHONPATH": str(tmp_path)}).json[
        "grants"
    ]
    assert grants[0] == f'GRANT SELECT ON KEYSPACE app TO "{name}";'


def test_a_disallowed_local_one_consistency_level_is_reported(cluster, reader):
    with closing(AuditSession(Settings(**build_cluster_settings(cluster, reader.settings())))) as session:
        session.run_coroutine(session.connect(60))
        with cluster.nodes[0].set_attributes_temporarily(
            GUARDRAILS, ReadConsistencyLevelsDisallowedCSV="LOCAL_ONE"
        ):
            with pytest.raises(ReadError, match="bans LOCAL_ONE"):
                session.client.send(
                    session.client.ring.nodes[0], SystemQuery("SELECT k FROM app.events", len)
                )
            done = run_audit_command(cluster, settings=reader.settings())
    assert done.status == 3 and "bans LOCAL_ONE" in done.stderr


@pytest.mark.slow
def test_a_missing_grant_makes_only_the_affected_results_unknown(cluster, role):
    role.grant("SELECT ON app.events", "SELECT ON system.built_views")
    report = run_audit_command(cluster, "--full", "--intensity", 1, settings=role.settings())
    assert report.get_outcome("large-partition", "events") == "found"
    unknown_results = ("large-partition", "users"), ("hot-partition", "events"), ("view-drift", "by_name")
    for check_and_table in unknown_results:
        assert report.get_outcome(*check_and_table) == "unknown"
        for grant in re.findall("GRANT .*?;", report.get_result(*check_and_table)["reason"]):
            cluster.execute(grant)
    report = run_audit_command(cluster, "--full", settings=role.settings())
    assert [report.get_outcome(*check_and_table) for check_and_table in unknown_results] == [
        "passed",
        "passed",
        "found",
    ]


@pytest.mark.slow
def test_masked_values_make_no_finding(cluster, reader):
    cluster.create_keyspace("masked")
    cluster.execute_ddl(
        "CREATE TABLE masked.keyed (k text MASKED WITH DEFAULT, c int, PRIMARY KEY (k, c))",
        "CREATE TABLE masked.valued (k int PRIMARY KEY, v text MASKED WITH DEFAULT)",
        "CREATE TABLE masked.copied (k int PRIMARY KEY, v text)",
        "CREATE INDEX ON masked.valued (v)",
    )
    cluster.load("masked.keyed", "k, c", ((f"key {n}", 0) for n in range(3000)))
    for table in ("valued", "copied"):
        cluster.load(f"masked.{table}", "k, v", ((n, f"value {n % 50}") for n in range(3000)))
    masked = {"include": ["masked"], "twins": [{"source": "masked.valued", "copy": "masked.copied"}]}

    for claims_to_unmask in (False, True):
        settings = reader.settings(can_unmask=claims_to_unmask) | masked
        report = run_audit_command(cluster, "--full", settings=settings)
        assert report.get_findings() == []
        assert report.get_outcome("large-partition", "keyed") == "unknown"
        assert "UNMASK" in report.get_result("large-partition", "keyed")["reason"]
        assert report.get_result("large-partition", "valued")["coverage"] == 1
        doctor = run_cli(cluster, "doctor", settings=settings).json
        assert doctor["grants"] == []
    for grant in doctor["optional_grants"]:
        cluster.execute(grant["statement"])
    report = run_audit_command(cluster, "--full", settings=settings)
    assert report.get_outcome("large-partition", "keyed") == report.get_outcome("twin-drift") == "passed"


def test_guardrails_do_not_change_the_results(cluster, reader):
    def set_guardrails(page, key_count, is_enabled):
        node = cluster.nodes[0]
        node.call(GUARDRAILS, "setPageSizeThreshold", page, page)
        node.call(GUARDRAILS, "setPartitionKeysInSelectThreshold", key_count, key_count)
        node.call(GUARDRAILS, "setInSelectCartesianProductThreshold", key_count, key_count)
        for feature in ("GroupByEnabled", "AllowFilteringEnabled"):
            node.write(GUARDRAILS, feature, is_enabled)

    set_guardrails(200, 2, False)
    try:
        report = run_audit_command(cluster, "--full", settings=reader.settings())
        census = run_cli(cluster, "census", "app.users", settings=reader.settings()).json
    finally:
        set_guardrails(-1, -1, True)
    assert report.get_finding("large-partition")["key"] == {"k": f"'{SECRET}-large'"}
    assert get_evidence_values(report.get_finding("view-drift"))["missing"] == 1
    tombstone_tokens = {
        str(cluster.get_token("app.events", k=f"{SECRET}-{key}")) for key in ("warns", "aborts")
    }
    assert {finding["token"] for finding in report.get_findings("tombstone-buildup")} == tombstone_tokens
    assert report.get_result("large-partition", "events")["coverage"] > 0.99
    assert (census["complete"], census["rows"]) == (True, 301)


def test_daemon_outputs_contain_no_key_value_or_password(cluster, reader, tmp_path):
    checks = CHECK_SETTINGS | {
        "hot-partition": {"min_rate": 5},
        "index-high-cardinality": {"min_table_rows": 100},
    }
    settings = reader.settings(jolokia=build_jolokia_settings(cluster)) | {
        "checks": checks,
        "state_dir": tmp_path,
    }
    expected_checks = {
        "large-partition",
        "tombstone-buildup",
        "view-drift",
        "index-high-cardinality",
        "hot-partition",
    }
    keys = [f"{SECRET}-{n}" for n in range(300)]
    outputs = []

    def collect_outputs():
        outputs.extend(daemon.get(path).data for path in ("/", "/metrics", "/api/v1/report"))
        outputs.extend(file.read_bytes() for file in tmp_path.glob("*.sqlite"))

    with run_daemon(cluster, settings) as daemon:
        read = "SELECT * FROM app.events WHERE k = ?"
        with run_traffic(cluster, read, keys, hot_key=keys[0], hot_share=0.8, rate=300):
            wait_until(
                lambda: expected_checks <= {event["check"] for event in daemon.get_log_events("finding")}, 120
            )
            collect_outputs()
        assert daemon.get_metric("provoked_aborts_total") and daemon.get_metric("provoked_warnings_total")
        daemon.configure(settings | reader.settings(password=f"wrong-{SECRET}"))
        wait_until(lambda: daemon.get_log_events("cycle_failed"))
        daemon.configure(settings | reader.settings(port=SECRET, **{f"password:{PASSWORD}": ""}))
        wait_until(lambda: daemon.get_log_events("settings_refused"))
        daemon.get(f"/{SECRET}", headers={"Authorization": f"Bearer {SECRET}"})
        collect_outputs()
        outputs.append(daemon.log.encode())
    for secret in (SECRET, SECRET.encode().hex(), cluster.jolokia_password):
        assert not any(secret.encode() in content for content in outputs)
    traces = SimpleStatement("SELECT * FROM system_traces.sessions", consistency_level=ConsistencyLevel.ONE)
    assert not cluster.execute(traces).one()


@pytest.mark.slow
def test_passwords_and_plain_tls_work_on_the_oldest_version():
    with Cluster("3.11", auth=True, tls="server") as cluster:
        cluster.create_keyspace("app")
        cluster.execute("CREATE TABLE app.events (k int PRIMARY KEY)")
        cluster.execute(f"CREATE ROLE auditor WITH LOGIN = true AND PASSWORD = '{PASSWORD}'")
        login = {"username": "auditor", "password": PASSWORD, "tls": {"ca_file": cluster.ca_file}}
        for grant in run_cli(cluster, "doctor", settings={"cassandra": login}).json["grants"]:
            cluster.execute(grant)
        wait_until(
            lambda: (
                run_audit_command(cluster, settings={"cassandra": login}).get_outcome("large-partition")
                == "passed"
            )
        )
