"""Bad input gets one message and the documented status. No server is needed."""

import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.lab.product import COMMAND

CONNECTING_COMMANDS = [
    ["audit"],
    ["audit", "--dry-run"],
    ["census", "a.b"],
    ["inspect", "a.b", "--token", 1],
    ["doctor"],
]


def run_invalid_command(*arguments):
    process = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=60)
    assert not process.stdout and "Traceback" not in process.stderr and process.stderr.count("Error: ") == 1
    return process.returncode, process.stderr.partition("Error: ")[2]


@pytest.fixture
def port():
    """A loopback port that is bound but not listening, so connections are refused."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


@pytest.mark.parametrize("command", CONNECTING_COMMANDS, ids=str)
def test_an_unreachable_cluster(command, port):
    assert run_invalid_command(*command, "--port", port) == (
        3,
        f"cannot connect to 127.0.0.1 on port {port}: Connection refused\n",
    )


@pytest.mark.parametrize("command", [*CONNECTING_COMMANDS, ["serve"], ["check-config"]], ids=str)
def test_a_misspelled_setting(command, port, tmp_path):
    file = tmp_path / "settings.yaml"
    file.write_text("budget:\n  intensty: 1\n")
    status, message = run_invalid_command(*command, "--config", file, "--port", port)
    assert status == 2 and "line 2" in message and "did you mean intensity" in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["audit", "--table", "events"], "KEYSPACE.TABLE"),
        (["audit", "--time-limit", "soon"], "90s"),
        (["audit", "--time-limit", "0s"], "0s"),
        (["audit", "--check", "large"], "large-partition"),
        (["audit", "--intensity", 2], "intensity"),
        (["audit", "--config", "/"], "directory"),
        (["census", "events"], "KEYSPACE.TABLE"),
        (["inspect", "a.b"], "--token"),
        (["serve", "--listen", "nowhere"], "HOST:PORT"),
    ],
    ids=str,
)
def test_bad_usage(arguments, cause, port):
    status, message = run_invalid_command(*arguments, "--port", port)
    assert status == 2 and cause in message


def test_a_listen_port_that_is_in_use(port):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        status, message = run_invalid_command("serve", "--listen", address, "--port", port)
    assert (status, message) == (2, f"cannot serve on {address}: Address already in use\n")


def test_state_from_a_newer_release(port, tmp_path):
    with closing(sqlite3.connect(tmp_path / "auditor.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    (tmp_path / "settings.yaml").write_text(f"state_dir: {tmp_path}\n")
    status, message = run_invalid_command("serve", "--config", tmp_path / "settings.yaml", "--port", port)
    assert status == 2 and "newer release" in message


def test_output_that_cannot_be_written():
    with open("/dev/full", "w") as full_device:  # noqa: PTH123
        process = subprocess.run(
            [COMMAND, "check-config"], stdout=full_device, stderr=subprocess.PIPE, text=True
        )
    assert (process.returncode, process.stderr) == (3, "Error: No space left on device\n")
