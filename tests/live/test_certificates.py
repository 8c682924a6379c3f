"""K8ssandra-style certificates, a separate TLS port, and the installed package."""

import socket
import sys
from contextlib import closing
from pathlib import Path

import pytest

from auditor.client.cql_client import CqlClient
from auditor.client.errors import ReadError
from auditor.client.requests import SystemQuery
from auditor.config.sections import CassandraSettings
from tests.lab import Cluster, tools
from tests.lab.certificates import get_hostname
from tests.lab.product import run_audit_command, run_cli, wait_until
from tests.lab.proxy import run_port_forwarder

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TLS_PORT = 9142
POLICY = "<restrict><cors><allow-origin>http://127.4*</allow-origin><strict-checking/></cors></restrict>"


@pytest.fixture(scope="class")
def cluster():
    settings = {"native_transport_port_ssl": TLS_PORT}
    with Cluster(
        "4.1", 2, auth=True, tls="server", jolokia="secure", certificate="names", settings=settings
    ) as cluster:
        cluster.create_keyspace("app")
        cluster.execute("CREATE TABLE app.t (k int, c int, PRIMARY KEY (k, c))")
        cluster.load("app.t", "k, c", [*((-1, c) for c in range(1500)), *((k, 0) for k in range(300))])
        yield cluster


def build_login_settings(cluster, verify="ca", **overrides):
    tls = {"ca_file": cluster.ca_file, "verify": verify}
    return {
        "username": cluster.username,
        "password": cluster.password,
        "port": TLS_PORT,
        "tls": tls,
    } | overrides


def install_package(directory, python, source):
    uv = Path(sys.executable).with_name("uv")
    tools.run_command(
        [uv, "venv", "--python", tools.ensure_python(python), directory / "venv"], cwd=directory
    )
    if source == "wheel":
        tools.run_command([uv, "build", "--wheel", "--out-dir", directory, ROOT], cwd=directory)
    package = next(directory.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    tools.run_command([uv, "pip", "install", "--python", directory / "venv", package], cwd=directory)
    return directory / "venv" / "bin" / "cassandra-auditor"


class TestNamedCertificates:
    def test_hostnames_are_verified_unless_verify_is_ca(self, cluster):
        done = run_cli(cluster, "doctor", settings={"cassandra": build_login_settings(cluster, "full")})
        assert done.status == 3 and "verify: ca" in done.stderr
        jolokia = build_login_settings(
            cluster, username=cluster.jolokia_username, password=cluster.jolokia_password, port=8778
        )
        done = run_cli(
            cluster, "doctor", settings={"cassandra": build_login_settings(cluster, jolokia=jolokia)}
        )
        assert done.status == 0 and [node["sources"]["jolokia"] for node in done.json["nodes"]] == [
            "ok",
            "ok",
        ]

    def test_each_node_is_verified_against_its_own_hostname(self, cluster, monkeypatch):
        names, resolve = {address: get_hostname(address) for address in cluster.hosts}, socket.getaddrinfo
        addresses = {name: address for address, name in names.items()}
        monkeypatch.setattr(
            socket, "getaddrinfo", lambda host, *a, **k: resolve(addresses.get(host, host), *a, **k)
        )
        settings = CassandraSettings(
            **build_login_settings(cluster, "full", hosts=[names[cluster.hosts[0]]], translate=names)
        )
        with closing(CqlClient(settings)) as client:
            query = SystemQuery("SELECT key FROM system.local", len)
            assert [client.send(node, query).value for node in client.ring.nodes] == [1, 1]

    def test_tls_to_the_plain_port_is_explained(self, cluster):
        done = run_cli(
            cluster, "doctor", settings={"cassandra": build_login_settings(cluster, port=cluster.port)}
        )
        assert done.status == 3 and "native_transport_port_ssl" in done.stderr

    @pytest.mark.parametrize(
        ("python", "source"),
        [("3.11", "wheel"), ("3.11", "git"), ("3.13", "wheel"), ("3.14", "wheel"), ("3.14", "git")],
    )
    def test_an_installed_copy_runs_an_audit(self, cluster, tmp_path, python, source):
        settings = {
            "cassandra": build_login_settings(cluster),
            "checks": {"large-partition": {"max_rows": 1000}},
        }
        options = {
            "settings": settings,
            "command": install_package(tmp_path, python, source),
            "environment": {"PYTHONPATH": ""},
        }
        report = run_audit_command(cluster, **options)
        assert report.json["cluster"]["nodes_reached"] == 2
        assert report.get_finding("large-partition")["key"] == {"k": "-1"}
        assert "<html" in run_audit_command(cluster, form="html", **options).stdout

    def test_unavailable_system_auth_is_not_reported_as_a_wrong_password(self, cluster):
        """Must run last in the class, because it leaves too few replicas for a quorum."""
        with closing(
            CqlClient(CassandraSettings(**build_login_settings(cluster, hosts=cluster.hosts[:1])))
        ) as client:
            for cache in ("Credentials", "Roles", "Permissions"):
                cluster.nodes[0].write(f"org.apache.cassandra.auth:type={cache}Cache", "Validity", 0)
            cluster.nodes[1].kill()
            wait_until(lambda: cluster.nodes[0].find_log_lines(f"{cluster.hosts[1]}.* is now DOWN"))
            with pytest.raises(ReadError, match="too few replicas of system_auth"):
                client.send(client.ring.nodes[0], SystemQuery("SELECT k FROM app.t", len))
        done = run_audit_command(cluster, settings={"cassandra": build_login_settings(cluster)})
        assert done.status == 3 and "too few replicas of system_auth" in done.stderr


@pytest.mark.parametrize("version", ["4.1", "5.0"], ids=["Jolokia 1", "Jolokia 2"])
def test_a_strict_jolokia_is_read_and_an_absent_one_is_explained(version, tmp_path):
    (policy := tmp_path / "policy.xml").write_text(POLICY)
    with Cluster(version, jolokia=True, jolokia_options={"policyLocation": policy.as_uri()}) as cluster:

        def get_jolokia_status(**cassandra):
            return run_cli(cluster, "doctor", settings={"cassandra": cassandra}).json["nodes"][0]["sources"][
                "jolokia"
            ]

        assert get_jolokia_status(jolokia=True) == "ok"
        assert "unless it is started with host=" in get_jolokia_status(jolokia={"port": 8779})
        (address,) = cluster.hosts
        with (
            run_port_forwarder((address, cluster.port)) as cql,
            run_port_forwarder((address, cluster.jolokia_port)) as port,
        ):
            translations = {address: {"host": "127.0.0.1", "port": cql, "jolokia_port": port}}
            assert "the origin http://127.0.0.1" in get_jolokia_status(jolokia=True, translate=translations)
