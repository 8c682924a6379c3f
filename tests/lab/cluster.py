"""A cluster of real nodes that lasts as long as a `with` block."""

import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from cassandra import Unavailable
from cassandra.cluster import NoHostAvailable
from cassandra.metadata import escape_name

from tests.lab import certificates, loader, sstables
from tests.lab.access import ConnectionOptions
from tests.lab.addresses import CQL_PORT, AddressBlock
from tests.lab.cleanup_process import CleanupProcess
from tests.lab.node import STORAGE_SERVICE, LabNode
from tests.lab.tools import EARLY_RELEASES, RELEASES, get_release_series


class Cluster:
    """Tables and columns are given as CQL text, quoted where CQL needs it; keyspaces as stored names."""

    port = CQL_PORT
    username = password = "cassandra"
    jolokia_username, jolokia_password = "jolokia", "lab-jolokia"
    server_name = certificates.SERVER_NAME

    def __init__(
        self,
        version="5.0",
        nodes=1,
        *,
        racks=1,
        num_tokens=16,
        initial_tokens=None,
        partitioner="Murmur3Partitioner",
        sstable_format="big",
        heap="4G",
        optimized=False,
        auth=False,
        tls=None,
        jolokia=False,
        log_table=False,
        settings=None,
        certificate="addresses",
        jolokia_options=None,
    ):
        """`initial_tokens` has one entry for each node: a token, or a list of them."""
        if version not in (*RELEASES, *EARLY_RELEASES):
            raise ValueError(f"version must be one of {[*RELEASES, *EARLY_RELEASES]}")
        self.release, version = version, get_release_series(version)
        if version not in ("5.0", "6.0") and (log_table or sstable_format != "big"):
            raise ValueError("log_table and the bti format need version 5.0 or 6.0")
        self.version, self.partitioner, self.sstable_format = version, partitioner, sstable_format
        self.datacenters = nodes if isinstance(nodes, dict) else {"dc1": nodes}
        self.racks, self.num_tokens, self.initial_tokens = racks, num_tokens, initial_tokens
        self.heap, self.log_table, self.settings = heap, log_table, settings or {}
        self.auth, self.tls, self.jolokia, self.optimized = auth, tls, jolokia, optimized
        self.certificate, self.jolokia_options = certificate, jolokia_options or {}
        # The lab drives every node through Jolokia. Without `jolokia`, it listens on a non-default port.
        self.jolokia_port = 8778 if jolokia else 18778
        self.ca_file = self.client_cert = self.client_key = self.session = None
        self.nodes = []

    def __enter__(self):
        with ExitStack() as stack:
            block = AddressBlock()
            stack.enter_context(block.lock)
            self.directory = Path(tempfile.mkdtemp(prefix="cassandra-lab-"))
            self.cleanup_process = CleanupProcess(self.directory, block.lock)
            stack.callback(self._terminate_nodes)
            stack.callback(self.cleanup_process.finish)
            stack.callback(self._disconnect)
            if self.tls or self.jolokia == "secure":
                certificates.write_certificates(self.directory, block.addresses, self.certificate)
                self.ca_file = self.directory / "ca.pem"
                self.client_cert, self.client_key = (
                    self.directory / "client.pem",
                    self.directory / "client.key",
                )
            self._addresses = list(block.addresses)
            self.nodes = list(self._create_nodes(block))
            for node in self.nodes:
                node.launch()
            self.wait_until_ready()
            if self.auth and len(self.nodes) > 1:
                self._set_auth_replication()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def hosts(self):
        return [node.address for node in self.nodes]

    def allocate_address(self):
        """Returns an unused address that is in this cluster's block and in its certificate."""
        return self._addresses.pop(0)

    def execute(self, cql, params=None, **options):
        """At consistency ALL, with `%s` for parameters. DDL returns once the live nodes agree."""
        result = self.session.execute(cql, params, **options)
        if not result.response_future.is_schema_agreed:
            raise RuntimeError(f"the nodes did not agree on the schema after: {cql}")
        return result

    def execute_ddl(self, *statements):
        """Runs DDL and waits for agreement only once; on several nodes each wait takes a round of gossip."""
        driver = self.session.cluster
        # One coordinator applies all the statements in order.
        host = driver.metadata.get_host(self._list_serving_nodes()[0].address)
        agreement_timeout, driver.max_schema_agreement_wait = driver.max_schema_agreement_wait, 0
        try:
            for cql in statements[:-1]:
                self.session.execute(cql, host=host)
        finally:
            driver.max_schema_agreement_wait = agreement_timeout
        self.execute(statements[-1], host=host)

    def create_keyspace(self, name, rf=1):
        """Creates a keyspace and returns its name. `rf` is one factor for all datacenters, or a dict."""
        factors = rf if isinstance(rf, dict) else dict.fromkeys(self.datacenters, rf)
        replication = {"class": "NetworkTopologyStrategy", **factors}
        self.execute(f"CREATE KEYSPACE {escape_name(name)} WITH replication = {replication}")
        return name

    def load(self, table, columns, rows, using=""):
        """Inserts tuples and returns their number. `using` is like "TTL 5"; its `?`s end each tuple."""
        names = columns.split(",") if isinstance(columns, str) else columns
        cql = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        return self.run_many(f"{cql} USING {using.removeprefix('USING')}" if using else cql, rows)

    def run_many(self, cql, params):
        return loader.run_many(self.session, cql, params)

    def import_rows(self, table, columns=(), rows=(), *, delete=(), node=None):
        """Writes rows and deletes primary keys in a table or a view without touching any other view.

        With `node`, only that node gets the changes, and only for the partitions that it replicates.
        """
        with sstables.create_staging_table(self, table, [node] if node else self.nodes) as (staging, key):
            if columns:
                self.load(staging, columns, rows)
            self.run_many(
                f"DELETE FROM {staging} WHERE {' AND '.join(f'{name} = ?' for name in key)}", delete
            )

    def flush(self, keyspace=None):
        for node in self._list_serving_nodes():
            node.flush(keyspace)

    def refresh_estimates(self):
        """Estimates cover flushed data only, so flush first."""
        for node in self._list_serving_nodes():
            node.call(STORAGE_SERVICE, "refreshSizeEstimates")

    def get_token(self, table, /, **key):
        """The token of a partition key, whether or not it has rows."""
        where = " AND ".join(f"{escape_name(column)} = ?" for column in key)
        bound = self.session.prepare(f"SELECT * FROM {table} WHERE {where}").bind(list(key.values()))
        return self.session.cluster.metadata.token_map.token_class.from_key(bound.routing_key).value

    def wait_for_view(self, keyspace, view):
        """Waits until every running node has built `view`."""
        cql = "SELECT * FROM system.built_views WHERE keyspace_name = %s AND view_name = %s"

        def is_view_built(host):
            return self.session.execute(cql, (keyspace, view), host=host).one()

        for node in self._list_serving_nodes():
            _wait_until(
                f"{node} to build {view}", is_view_built, self.session.cluster.metadata.get_host(node.address)
            )

    def wait_until_ready(self):
        """Waits until the running nodes see each other, and the session reaches each of them."""
        nodes = self._list_serving_nodes()
        for node in nodes:
            node.wait_until_listening()
        addresses = {node.address for node in nodes}
        for node in nodes:
            _wait_until(f"{node} to see its peers", _has_live_peers, node, addresses)
        _wait_until("a session on every node", self._connect, addresses)

    @property
    def access(self):
        login = (self.username, self.password) if self.auth else None
        is_plaintext = not self.tls or "native_transport_port_ssl" in self.settings
        tls = None if is_plaintext else (self.ca_file, self.client_cert, self.client_key)
        return ConnectionOptions([node.address for node in self._list_serving_nodes()], login, tls)

    def _set_auth_replication(self):
        """With its one default replica, system_auth serves one datacenter, and only while that node is up."""
        replication = {"class": "NetworkTopologyStrategy", **self.datacenters}
        for host in self.session.cluster.metadata.all_hosts():
            with suppress(Unavailable):  # in any other datacenter
                self.execute(f"ALTER KEYSPACE system_auth WITH replication = {replication}", host=host)
                break
        self.nodes[0].run_nodetool("repair", "--full", "system_auth")

    def _connect(self, addresses):
        if not (self.session and addresses <= _get_connected_addresses(self.session)):
            self._disconnect()
            self.session = self.access.connect()
        return addresses <= _get_connected_addresses(self.session)

    def _disconnect(self):
        if self.session:
            self.session.cluster.shutdown()
            self.session = None

    def _terminate_nodes(self):
        for node in self.nodes:
            node.terminate_process()

    def _list_serving_nodes(self):
        return [node for node in self.nodes if node.is_serving]

    def _create_nodes(self, block):
        locations = [
            (dc, f"rack{n % self.racks + 1}") for dc, size in self.datacenters.items() for n in range(size)
        ]
        for n, (datacenter, rack) in enumerate(locations):
            tokens = self.initial_tokens[n] if self.initial_tokens else []
            tokens = [tokens] if isinstance(tokens, int | str) else list(tokens)
            directory = self.directory / f"node{n + 1}"
            yield LabNode(
                self, directory, self.allocate_address(), block.jmx_ports[n], datacenter, rack, tokens
            )


def _has_live_peers(node, addresses):
    in_ring = set(node.read(STORAGE_SERVICE, "TokenToEndpointMap").values())
    return addresses <= in_ring & set(node.read(STORAGE_SERVICE, "LiveNodes"))


def _get_connected_addresses(session):
    return {host.address for host, pool in session.get_pool_state().items() if pool["open_count"]}


def _wait_until(description, condition, *arguments, seconds=90):
    deadline, error = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if condition(*arguments):
                return
        except NoHostAvailable as connection_error:  # the superuser is created after the port opens
            error = connection_error
        time.sleep(0.1)
    raise TimeoutError(f"waited {seconds} s for {description}") from error
