"""Runs the installed `sstables` and `agent` commands, as a user would."""

import json
import os
import subprocess
from contextlib import contextmanager

from tests.lab.product import COMMAND, CommandResult


def list_sstables(*arguments, form="json", environment=None):
    command = [COMMAND, "sstables", *map(str, arguments), "--format", form]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | (environment or {}))
    assert "Traceback" not in process.stderr and "_failed" not in process.stderr, process.stderr
    return CommandResult(process.returncode, process.stdout, process.stderr)


@contextmanager
def run_agent(*data_dirs, listen="127.0.0.1:0", arguments=()):
    """Yields the process, whose `port` is the one that it listens on."""
    data_dir_options = [argument for directory in data_dirs for argument in ("--data-dir", directory)]
    command = [COMMAND, "agent", *data_dir_options, "--listen", listen, *arguments]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            assert '"started"' in line, line
            process.port = int(json.loads(line)["listen"].rpartition(":")[2])
            yield process
        finally:
            process.kill()


def run_node_agent(node, **options):
    """Runs an agent on the node's address and the default port, as `cassandra: {agent: true}` expects."""
    # The agent reads the host id from system.local, which the lab's nodes do not flush at startup.
    node.flush("system", "local")
    return run_agent(node.directory / "data", listen=f"{node.address}:10143", **options)
