"""The daemon's HTTP server, tested without Cassandra."""

import json
import socket
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
import urllib3

from auditor.outputs.listener import MAX_CONNECTIONS
from tests.lab import certificates
from tests.lab.product import run_daemon


@contextmanager
def start_daemon(**server):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        settings = {"cassandra": {"port": bound_socket.getsockname()[1]}, "server": server}
        with run_daemon(SimpleNamespace(hosts=["127.0.0.1"]), settings) as daemon:
            yield daemon
            assert all(json.loads(line)["event"] != "http_failed" for line in daemon.log.split("\n")[:-1])


@contextmanager
def open_idle_connections(daemon, sent):
    """Open more than MAX_CONNECTIONS connections, each of which sends `sent` and then idles."""
    host, port = daemon.address.split(":")
    with ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS + 20):
            stack.enter_context(socket.create_connection((host, int(port)))).sendall(sent)
        yield


@pytest.fixture(scope="module")
def daemon():
    with start_daemon() as daemon:
        yield daemon


@pytest.mark.parametrize("sent", [b"", b"GET /metrics HTTP/1.1\r\nHost", b"\0\xff\r\n\r\n"])
def test_idle_slow_and_malformed_clients_do_not_block_requests(daemon, sent):
    with open_idle_connections(daemon, sent):
        assert daemon.get("/healthz").status == daemon.get("/metrics?x=1").status == 200


def test_only_get_and_head_are_served(daemon):
    head, post = (urllib3.request(method, f"http://{daemon.address}/readyz") for method in ("HEAD", "POST"))
    assert (head.status, head.data, post.status) == (200, b"", 405)


def test_a_token_is_required_for_all_paths_except_the_probes(tmp_path):
    file = tmp_path / "token"
    file.write_text("first\n")
    with start_daemon(token_file=file) as daemon:

        def get_status(path, token):
            return daemon.get(path, headers={"Authorization": f"Bearer {token}"}).status

        paths = "/", "/metrics", "/api/v1/report", "/healthz", "/readyz"
        assert [get_status(path, "wröng") for path in paths] == [401, 401, 401, 200, 200]
        assert [get_status(path, "first") for path in paths] == [200, 200, 503, 200, 200]
        file.write_text("second")
        assert (get_status("/", "first"), get_status("/", "second")) == (401, 200)
        file.write_text("")
        assert get_status("/", "") == 401
        file.unlink()
        assert get_status("/", "second") == 401


def test_tls_is_served_while_other_clients_never_start_a_handshake(tmp_path):
    certificates.write_certificates(tmp_path, ["127.0.0.1"])
    tls = {"cert_file": tmp_path / "client.pem", "key_file": tmp_path / "client.key"}
    with start_daemon(tls=tls) as daemon, open_idle_connections(daemon, b""):
        with urllib3.PoolManager(ca_certs=tmp_path / "ca.pem", assert_hostname=False) as http:
            assert http.request("GET", f"https://{daemon.address}/readyz", timeout=10).status == 200
        with pytest.raises(urllib3.exceptions.HTTPError):
            daemon.get("/readyz")
