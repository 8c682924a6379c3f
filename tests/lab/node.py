"""One Cassandra process."""

import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import psutil
import urllib3

from tests.lab import configuration, jvm, sstables
from tests.lab.access import create_ssl_context

STORAGE_SERVICE = "org.apache.cassandra.db:type=StorageService"
SNITCH = "org.apache.cassandra.db:type=DynamicEndpointSnitch"


class LabNode:
    def __init__(self, cluster, directory, address, jmx_port, datacenter, rack, tokens):
        self.cluster, self.directory, self.address, self.jmx_port = cluster, directory, address, jmx_port
        self.datacenter, self.rack, self.tokens = datacenter, rack, tokens
        self.log_file = directory / "system.log"
        self.release = cluster.release
        self.is_paused = False
        self._process = None

    def __repr__(self):
        return f"<Node {self.address}>"

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_alive(self):
        return self._process is not None and self._process.poll() is None

    @property
    def is_serving(self):
        return self.is_alive and not self.is_paused

    def start(self, address=None):
        """Restarts the node with its data, on `address` (from `cluster.allocate_address()`) if given."""
        self.kill()
        self.address = address or self.address
        self.launch()
        self.cluster.wait_until_ready()

    def upgrade(self, version):
        """Restarts the node on `version`. A mixed-version cluster accepts no schema changes."""
        self.call(STORAGE_SERVICE, "drain")
        self.terminate_process()
        self.release = version
        self.start()

    def launch(self):
        command = configuration.prepare_node(self.cluster, self)
        with (self.directory / "output.log").open("w") as output:
            self._process = subprocess.Popen(
                command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.cluster.cleanup_process.watch(self.pid)

    def wait_until_listening(self, seconds=180):
        deadline = time.monotonic() + seconds
        while self.is_alive and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((self.address, self.cluster.port)) == 0:
                    return
            time.sleep(0.05)
        logs = "\n".join(
            log.read_text(errors="replace")[-3000:] for log in sorted(self.directory.glob("*.log"))
        )
        raise RuntimeError(f"{self} did not start:\n{logs}")

    def pause(self):
        self._save_schema()
        self._process.send_signal(signal.SIGSTOP)
        self.is_paused = True

    def resume(self):
        self._process.send_signal(signal.SIGCONT)
        self.is_paused = False

    def kill(self):
        self._save_schema()
        self.terminate_process()

    def terminate_process(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self.is_paused = False

    def cpu_seconds(self):
        times = psutil.Process(self.pid).cpu_times()
        return times.user + times.system

    def run_nodetool(self, *arguments):
        return jvm.run_tool(self.release, "NodeTool", "-h", "127.0.0.1", "-p", self.jmx_port, *arguments)

    def flush(self, keyspace=None, *tables):
        for name in [keyspace] if keyspace else self.read(STORAGE_SERVICE, "NonSystemKeyspaces"):
            self.call(
                STORAGE_SERVICE, "forceKeyspaceFlush(java.lang.String,[Ljava.lang.String;)", name, tables
            )

    def read_sstable_partitions(self, keyspace, table):
        """Returns {token: PartitionTotals}, summed over the flushed SSTables."""
        return sstables.read_partitions(self, keyspace, table)

    def call(self, mbean, operation, *arguments):
        """Runs a JMX operation in milliseconds, where nodetool takes a second."""
        return self._send_jolokia_request(type="exec", mbean=mbean, operation=operation, arguments=arguments)

    def read(self, mbean, attribute):
        return self._send_jolokia_request(type="read", mbean=mbean, attribute=attribute)

    def write(self, mbean, attribute, value):
        self._send_jolokia_request(type="write", mbean=mbean, attribute=attribute, value=value)

    def count(self, name):
        """A metric's count, by its name in JMX: "type=Table,keyspace=app,scope=events,name=ReadLatency"."""
        return self.read(f"org.apache.cassandra.metrics:{name}", "Count")

    def find_log_lines(self, pattern):
        """The lines of its log that match a regular expression."""
        lines = self.log_file.read_text(errors="replace").splitlines()
        return [line for line in lines if re.search(pattern, line)]

    @contextmanager
    def set_attributes_temporarily(self, mbean, **attributes):
        """Gives JMX attributes other values for the length of the block."""
        before = {name: self.read(mbean, name) for name in attributes}
        try:
            for name, value in attributes.items():
                self.write(mbean, name, value)
            yield
        finally:
            for name, value in before.items():
                self.write(mbean, name, value)

    @contextmanager
    def simulate_snitch_rerouting(self):
        """Has every dynamic snitch send reads away from this node, as it does when the node is slow."""
        with self.set_attributes_temporarily(SNITCH, Severity=100.0):
            time.sleep(3)  # for gossip
            yield

    def _send_jolokia_request(self, **request):
        cluster = self.cluster
        secure = cluster.jolokia == "secure"
        url = f"{'https' if secure else 'http'}://{self.address}:{cluster.jolokia_port}/jolokia/"
        login = f"{cluster.jolokia_username}:{cluster.jolokia_password}" if secure else None
        tls = {"ssl_context": create_ssl_context(cluster.ca_file), "assert_hostname": False} if secure else {}
        with urllib3.PoolManager(timeout=600, retries=False, **tls) as http:
            headers = urllib3.make_headers(basic_auth=login) | {"Origin": url}
            response = http.request("POST", url, json=request, headers=headers).json()
        if response["status"] != 200:
            raise RuntimeError(f"{self}: {request} failed: {response['error']}")
        return response["value"]

    def _save_schema(self):
        # A node reads these before it replays its commit log, and the lab turns off their automatic flush.
        if self.is_serving:
            self.flush("system_schema")
            self.flush("system")
