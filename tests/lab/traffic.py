"""An application's load: one prepared statement, sent to replicas from a child process at a bounded rate."""

import functools
import itertools
import multiprocessing
import random
import selectors
import signal
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from tests.lab.wire import TIMEOUT_SECONDS, WireConnection

BURST_BYTES = 4_000_000
RECONNECT_SECONDS = 5


@dataclass
class TrafficStats:
    """Filled in when the `with` block ends."""

    succeeded: int = 0
    failed: int = 0
    last_error: str | None = None  # from a node
    seconds: float = 0
    cpu_seconds: float = 0  # the client's
    latencies: list = field(default_factory=list, repr=False)  # (monotonic start time, seconds)

    @property
    def rate(self):
        return self.succeeded / self.seconds


@contextmanager
def run_traffic(
    cluster,
    cql,
    keys=(),
    *,
    hot_key=None,
    hot_share=0.3,
    params=None,
    rate=5000,
    seconds=300,
    burst=None,
    latencies=False,
):
    """Runs `cql` for the length of the block, and at most `seconds`. Yields a TrafficStats.

    Each request binds one of `keys` at random, or `hot_key` for `hot_share` of them; a key is one value or a
    tuple of all the statement's values. Or give `params`, a picklable function that returns an iterable of
    tuples. Requests leave `burst` at a time, and the next burst waits for the replies, so a slow node lowers
    the rate. The default is a millisecond's worth. Longer bursts cost the client less, but a poll of running
    requests queues behind them and samples fewer.
    """
    params = params or functools.partial(_generate_keys, list(keys), hot_key, hot_share)
    burst = burst or max(1, int(rate / 1000))
    spawn = multiprocessing.get_context("spawn")  # a driver session does not survive a fork
    parent_pipe, child_pipe = spawn.Pipe()
    arguments = (child_pipe, cluster.access, cql, params, rate, seconds, burst, latencies)
    child = spawn.Process(target=_run_sender, args=arguments, daemon=True)
    child.start()
    child_pipe.close()
    try:
        _receive(parent_pipe)  # the child is connected
        stats = TrafficStats()
        yield stats
        with suppress(BrokenPipeError):
            parent_pipe.send("stop")
        vars(stats).update(vars(_receive(parent_pipe)))
    finally:
        child.kill()
        child.join()
        parent_pipe.close()


def _receive(pipe):
    with suppress(EOFError, ConnectionResetError):
        if pipe.poll(90):
            return pipe.recv()
    raise RuntimeError("the traffic process failed; its traceback is on standard error")


def _generate_keys(keys, hot_key, hot_share):
    while True:
        key = hot_key if hot_key is not None and random.random() < hot_share else random.choice(keys)
        yield key if isinstance(key, tuple) else (key,)


def _run_sender(parent, connection_options, cql, params, rate, seconds, burst, latencies):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops this process
    session = connection_options.connect()
    statement, metadata = session.prepare(cql), session.cluster.metadata
    sender = _Sender(connection_options, cql, metadata, latencies)
    requests = map(statement.bind, params())
    parent.send("ready")
    started = due = time.monotonic()
    cpu_before = time.process_time()
    # The pipe also becomes readable when the parent dies.
    while not parent.poll(max(0, due - time.monotonic())) and time.monotonic() < started + seconds:
        if not (sent := sender.send(itertools.islice(requests, burst))):
            break
        due = max(due + sent / rate, time.monotonic() - 0.1)  # no flood to catch up after a stall
    sender.stats.seconds = time.monotonic() - started
    sender.stats.cpu_seconds = time.process_time() - cpu_before
    session.cluster.shutdown()
    with suppress(BrokenPipeError, EOFError):
        parent.send(sender.stats)
        parent.recv()


class _Sender:
    def __init__(self, connection_options, cql, metadata, latencies):
        self.stats = TrafficStats()
        self._access, self._cql, self._metadata, self._latencies = (
            connection_options,
            cql,
            metadata,
            latencies,
        )
        self._connections = {
            address: WireConnection(connection_options, address, cql) for address in connection_options.hosts
        }
        self._retry_at = {}

    def send(self, requests):
        """Sends a burst, waits for its replies and returns its length."""
        self._restore_connections()
        values_by_address, count, size = defaultdict(list), 0, 0
        for request in requests:
            values_by_address[self._choose_replica(request)].append(request.values)
            count += 1
            size += sum(len(value) for value in request.values if value)
            if size >= BURST_BYTES:
                break
        values_by_address.pop(None, None)
        succeeded = self._send_and_receive(values_by_address)
        self.stats.succeeded += succeeded
        self.stats.failed += count - succeeded
        return count

    def _choose_replica(self, request):
        key = request.routing_key
        replicas = self._metadata.get_replicas(request.keyspace, key) if key else []
        # Always the first that is up, so that a key's rate on its node does not fall with more replicas.
        addresses = itertools.chain((host.address for host in replicas), self._connections)
        return next((address for address in addresses if address in self._connections), None)

    def _send_and_receive(self, values_by_address):
        started, succeeded, pending_counts = time.monotonic(), 0, {}
        with selectors.PollSelector() as selector:
            for address, values in values_by_address.items():
                try:
                    self._connections[address].send(values)
                except OSError:
                    self._drop_connection(address)
                else:
                    pending_counts[address] = len(values)
                    selector.register(self._connections[address].socket, selectors.EVENT_READ, address)
            while selector.get_map() and (events := selector.select(TIMEOUT_SECONDS)):
                for event, _ in events:
                    try:
                        replies = self._connections[event.data].receive()
                    except OSError:
                        selector.unregister(event.fileobj)
                        continue
                    succeeded += replies.count(None)
                    self.stats.last_error = next(filter(None, replies), self.stats.last_error)
                    if self._latencies:
                        self.stats.latencies += [(started, time.monotonic() - started)] * len(replies)
                    pending_counts[event.data] -= len(replies)
                    if not pending_counts[event.data]:
                        del pending_counts[event.data]
                        selector.unregister(event.fileobj)
        for address in pending_counts:
            self._drop_connection(address)
        return succeeded

    def _drop_connection(self, address):
        self._connections.pop(address).socket.close()
        self._retry_at[address] = time.monotonic() + RECONNECT_SECONDS

    def _restore_connections(self):
        for address, retry_at in list(self._retry_at.items()):
            if retry_at < time.monotonic():
                try:
                    self._connections[address] = WireConnection(self._access, address, self._cql)
                    del self._retry_at[address]
                except OSError:
                    self._retry_at[address] = time.monotonic() + RECONNECT_SECONDS
