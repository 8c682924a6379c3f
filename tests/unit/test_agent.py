"""The agent and its client, over loopback, on files that the tests write."""

import json
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from http import HTTPStatus

import pytest
import urllib3
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, pkcs12

from auditor.agent import server as agent_module
from auditor.agent.throttle import BURST_SECONDS, ThrottledReadMeter
from auditor.config.sections import AddressTranslation, AgentSettings, ServerSettings
from auditor.outputs.listener import HttpListener, HttpResponse
from auditor.sources.agent_client import AgentClient, AgentError
from auditor.sstable.component_file import ReadMeter
from auditor.sstable.measurement import MEASUREMENT_PATH
from auditor.sstable.measurer import TableMeasurer
from auditor.sstable.search import SSTableReadTimeout
from tests.lab import certificates
from tests.lab.offline import run_agent
from tests.lab.product import COMMAND
from tests.sstable_writer import TOKENS, write_sstable

TABLE_ID, EMPTY_TABLE_ID, MANY_PARTITIONS_TABLE_ID = (digit * 32 for digit in "abc")
LARGE_PARTITION_TOKEN = TOKENS["Murmur3Partitioner"](b"secret")


@pytest.fixture(scope="module")
def data_directories(tmp_path_factory):
    data_directories = [tmp_path_factory.mktemp("disk") for _ in range(2)]
    for n, (directory, sstable_format) in enumerate(zip(data_directories, ["big", "bti"], strict=True)):
        sizes = {b"%d" % key: 1000 for key in range(2000)} | {b"secret": 400_000}
        write_sstable(directory / f"shop/events-{TABLE_ID}", n, sizes, sstable_format)
    write_sstable(data_directories[0] / f"shop/events-{'d' * 32}", 1, {b"dropped": 10**9})
    (data_directories[0] / f"shop/new-{EMPTY_TABLE_ID}").mkdir()
    for n in range(25):
        write_sstable(data_directories[0] / f"shop/many-{MANY_PARTITIONS_TABLE_ID}", n, {b"key": 100})
    return data_directories


@pytest.fixture(scope="module")
def port(data_directories):
    with run_agent(*data_directories, data_directories[0]) as process:
        yield process.port


def request_measurement(port, table_id=TABLE_ID, tokens=(), **settings):
    return AgentClient(AgentSettings(port=port, **settings)).measure_partitions(
        "127.0.0.1", "shop", table_id, 500_000, tokens
    )


def send_get_request(port, **fields):
    query = {"keyspace": "shop", "table_id": TABLE_ID, "min_size": 500_000} | fields
    return urllib3.request("GET", f"http://127.0.0.1:{port}{MEASUREMENT_PATH}", fields=query, retries=False)


@contextmanager
def run_listener(listener):
    with listener:
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()


def test_concurrent_requests_sum_a_table_over_data_directories(port, data_directories):
    expected = TableMeasurer(ReadMeter()).measure_table(
        [directory / f"shop/events-{TABLE_ID}" for directory in data_directories], 500_000, [5]
    )
    assert (
        expected.partitions == ((LARGE_PARTITION_TOKEN, 800_000, 2), (5, 0, 0)) and len(expected.ranges) > 20
    )
    client = AgentClient(AgentSettings(port=port))
    with ThreadPoolExecutor(4) as pool:
        responses = set(
            pool.map(
                lambda _: client.measure_partitions("127.0.0.1", "shop", TABLE_ID, 500_000, [5], True),
                range(12),
            )
        )
        assert client.measure_partitions("127.0.0.1", "shop", TABLE_ID, 500_000, [5]) == expected._replace(
            ranges=()
        )
    assert responses == {expected}


def test_no_key_is_served(port):
    body = send_get_request(port).data
    assert (
        str(LARGE_PARTITION_TOKEN).encode() in body
        and b"secret" not in body
        and b"secret".hex().encode() not in body
    )


def test_a_table_without_sstables_is_distinguished_from_a_missing_table(port):
    assert request_measurement(port, EMPTY_TABLE_ID) == (True, None, 0, 0, (), False, 500_000, ())
    with pytest.raises(AgentError, match="no such table"):
        request_measurement(port, "e" * 32)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("keyspace", "../shop"),
        ("keyspace", ""),
        ("table_id", "*"),
        ("min_size", "0"),
        ("min_size", "9" * 5000),
        ("tokens", "1,,2"),
    ],
    ids=lambda value: value[:10],
)
def test_an_invalid_parameter_returns_400(name, value, port):
    response = send_get_request(port, **{name: value})
    assert response.status == 400 and response.json()["error"].startswith(f"{name}: expected")


def test_read_contents_fails_for_an_invalid_parameter_or_an_unreadable_file(port):
    client = AgentClient(AgentSettings(port=port))
    assert client.read_contents("127.0.0.1", "shop", EMPTY_TABLE_ID, 0).files.sstables == 0
    for keyspace, table_id, gc_grace, reason in [
        ("shop", TABLE_ID, 0, "a file cannot be read: Statistics.db"),  # written without statistics
        ("shop", EMPTY_TABLE_ID, -1, "gc_grace: expected"),
        ("..", EMPTY_TABLE_ID, 0, "keyspace: expected"),
        ("shop", "e" * 32, 0, "no such table"),
    ]:
        with pytest.raises(AgentError, match=reason):
            client.read_contents("127.0.0.1", keyspace, table_id, gc_grace)


def test_too_many_tokens_are_refused(port):
    assert len(request_measurement(port, MANY_PARTITIONS_TABLE_ID, range(800)).partitions) == 800
    with pytest.raises(AgentError, match="too much work: ask for 800 tokens at most"):
        request_measurement(port, MANY_PARTITIONS_TABLE_ID, range(801))
    assert send_get_request(port, tokens=",".join(map(str, range(1001)))).status == 422


def test_requests_beyond_the_queue_limit_return_429_immediately(data_directories, monkeypatch):
    release, measure = threading.Event(), TableMeasurer.measure_table
    monkeypatch.setattr(
        TableMeasurer, "measure_table", lambda *arguments: release.wait() and measure(*arguments)
    )
    listener = agent_module.AgentServer(data_directories, ServerSettings(listen="127.0.0.1:0"), 1).listen()
    with run_listener(listener) as port, ThreadPoolExecutor(9) as pool:
        responses = as_completed([pool.submit(send_get_request, port) for _ in range(9)], timeout=20)
        try:
            assert next(responses).result().status == 429
        finally:
            release.set()
        assert [response.result().status for response in responses] == [200] * 8


def test_a_timeout_gives_a_coarser_measurement_and_then_an_error(data_directories, monkeypatch):
    with run_listener(
        agent_module.AgentServer(data_directories, ServerSettings(listen="127.0.0.1:0"), 1).listen()
    ) as port:
        monkeypatch.setattr(agent_module, "ATTEMPT_BUDGETS", [(10**6, 0), (100, 60)])
        assert request_measurement(port).floor > 500_000
        monkeypatch.setattr(agent_module, "ATTEMPT_BUDGETS", [(10**6, 0), (100, 0)])
        with pytest.raises(AgentError, match="ran out of time"):
            request_measurement(port)


def test_every_request_goes_to_the_translated_address(port):
    client = AgentClient(
        AgentSettings(port=1), {"127.0.0.2": AddressTranslation(host="127.0.0.1", agent_port=port)}
    )
    assert client.measure_partitions("127.0.0.2", "shop", TABLE_ID, 500_000).sstables == 2
    assert client.read_contents("127.0.0.2", "shop", EMPTY_TABLE_ID, 0).files.sstables == 0


def test_tls_and_a_rotated_token(data_directories, tmp_path):
    certificates.write_certificates(tmp_path, ["127.0.0.1"])
    store = (tmp_path / "node.p12").read_bytes()
    key, certificate, _ = pkcs12.load_key_and_certificates(store, certificates.STORE_PASSWORD.encode())
    pem, token, stale_token = tmp_path / "node.pem", tmp_path / "token", tmp_path / "wrong"
    pem.write_bytes(
        certificate.public_bytes(Encoding.PEM)
        + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    token.write_text("first\n")
    stale_token.write_text("first")
    settings = tmp_path / "agent.yaml"
    settings.write_text(f"server: {{token_file: {token}, tls: {{cert_file: {pem}, key_file: {pem}}}}}")
    tls = {"ca_file": tmp_path / "ca.pem"}
    with run_agent(*data_directories, arguments=["--config", settings]) as process:
        client = AgentClient(AgentSettings(port=process.port, tls=tls, token_file=token))
        assert client.measure_partitions("127.0.0.1", "shop", TABLE_ID, 500_000).complete
        token.write_text("sécond\n", "utf-8")
        assert client.measure_partitions("127.0.0.1", "shop", TABLE_ID, 500_000).complete
        wrong_name_tls = tls | {"server_name": "other"}
        assert request_measurement(
            process.port, tls=wrong_name_tls | {"verify": "ca"}, token_file=token
        ).complete
        for options, reason in [
            ({"tls": wrong_name_tls, "token_file": token}, "SSLError"),
            ({"tls": tls}, "bearer token"),
            ({"tls": tls, "token_file": stale_token}, "bearer token"),
            ({"tls": True, "token_file": token}, "SSLError"),
            ({"token_file": token}, "did not answer"),
        ]:
            with pytest.raises(AgentError, match=reason):
                request_measurement(process.port, **options)
        process.send_signal(signal.SIGTERM)
        assert process.wait(20) == 0


@pytest.mark.parametrize(
    "change",
    [{"format": 2}, {"bytes": "many"}, {"ranges": [[0, 1, 1], [2, 3, 1]]}, b"<html>", b"[]"],
    ids=str,
)
def test_a_malformed_response_raises_agent_error(change, port):
    body = (
        change if isinstance(change, bytes) else json.dumps(send_get_request(port).json() | change).encode()
    )
    fake_agent = HttpListener("127.0.0.1", 0, None, lambda request: HttpResponse(HTTPStatus.OK, {}, body))
    with run_listener(fake_agent) as fake_port, pytest.raises(AgentError, match="not an agent's"):
        request_measurement(fake_port)


def test_an_agent_that_is_not_running():
    with socket.socket() as bound_socket, pytest.raises(AgentError, match="did not answer"):
        bound_socket.bind(("127.0.0.1", 0))
        request_measurement(bound_socket.getsockname()[1])


@pytest.mark.parametrize(("arguments", "cause"), [(["--intensity", "0"], "above 0"), ([], "already in use")])
def test_an_agent_that_cannot_start(arguments, cause, data_directories, port):
    command = [
        COMMAND,
        "agent",
        "--data-dir",
        data_directories[0],
        "--listen",
        f"127.0.0.1:{port}",
        *arguments,
    ]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert process.returncode == 2 and cause in process.stderr


@pytest.mark.parametrize("intensity", [0.1, 0.5, 1])
def test_the_read_duty_cycle_stays_within_intensity(intensity):
    now, busy_seconds = [0.0], 0

    def advance_clock(seconds):
        now[0] += seconds

    meter = ThrottledReadMeter(intensity, lambda: now[0], advance_clock)
    advance_clock(10_000)  # idle time earns at most BURST_SECONDS of credit
    with pytest.raises(SSTableReadTimeout), meter.limit_duration(100):
        while True:
            advance_clock(0.002)
            busy_seconds += 0.002
            meter.record_read(1)
    assert busy_seconds == pytest.approx(min(BURST_SECONDS + 100 * intensity, 100), abs=0.05)
