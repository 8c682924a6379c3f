"""Gives each cluster a block of loopback addresses and JMX ports that no other cluster has."""

import fcntl
import random
import socket

from tests.lab.tools import CACHE

CQL_PORT = 9042
BLOCK_SIZE = 20
_BLOCK_COUNT = 500
_FIRST_JMX_PORT = 20_000  # all blocks end below 32768, where outgoing connections take their ports


class AddressBlock:
    """Stays claimed until every process that holds `lock` has closed it."""

    def __init__(self):
        lock_directory = CACHE / "blocks"
        lock_directory.mkdir(parents=True, exist_ok=True)
        # Not `random.sample`: tests seed it, and a leftover client must not reach the next test's nodes.
        for number in random.SystemRandom().sample(range(_BLOCK_COUNT), _BLOCK_COUNT):
            self.addresses = [f"127.{42 + number // 250}.{number % 250}.{n + 1}" for n in range(BLOCK_SIZE)]
            self.jmx_ports = [_FIRST_JMX_PORT + number * BLOCK_SIZE + n for n in range(BLOCK_SIZE)]
            self.lock = (lock_directory / str(number)).open("w")
            if self._claim():
                return
            self.lock.close()
        raise RuntimeError("no block of loopback addresses is free; the lab needs all of 127.0.0.0/8")

    def _claim(self):
        sockets = [(self.addresses[0], CQL_PORT), *(("127.0.0.1", port) for port in self.jmx_ports)]
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for address in sockets:
                socket.create_server(address).close()
        except OSError:
            return False
        return True
