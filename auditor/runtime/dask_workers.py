"""Sends the pages of scans through Dask workers, which read and reduce them.

The rate limiter stays in this process and admits every page, so more workers never add load to a node. A page
is a pure function of its request, so Dask may rerun a lost one and it still counts once.
"""

import asyncio
import os
import threading
from concurrent.futures import CancelledError

from distributed import Client as Scheduler
from distributed import KilledWorker

from auditor.client.cql_client import CqlClient
from auditor.client.errors import ClusterError, ErrorKind, ReadError
from auditor.client.requests import ClusterClient, CqlRequest, CqlResponse, RangeRead, T
from auditor.config.sections import AddressTranslation, CassandraSettings
from auditor.model.ring import Node
from auditor.reasons import reads
from auditor.runtime.settings_loader import SettingPath, SettingsError, load_settings

CONNECT_TIMEOUT_SECONDS = 10
PAGE_TIMEOUT_SECONDS = 60  # long enough for Dask to notice a lost worker and run the page elsewhere

# Hosts, port, datacenter and address translations: the only settings sent to a worker.
WorkerConnectionParameters = tuple[tuple[str, ...], int, str, tuple[tuple[str, AddressTranslation], ...]]


class DaskSender:
    def __init__(self, address: str, settings: CassandraSettings, local_client: ClusterClient) -> None:
        self._local_client = local_client
        self._connection_parameters = (
            settings.hosts,
            settings.port,
            local_client.ring.datacenter,
            tuple(settings.translate.items()),
        )
        try:
            self._scheduler = Scheduler(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError):
            raise ClusterError(f"cannot connect to the Dask scheduler at {address}") from None

    async def read(self, node: Node, request: CqlRequest[T]) -> CqlResponse[T]:
        if not isinstance(request, RangeRead) or request.token_range.width == 1:
            return await self._local_client.read(node, request)
        return await asyncio.to_thread(self._submit_to_worker, node, request)

    def close(self) -> None:
        self._scheduler.close()

    def _submit_to_worker(self, node: Node, read: RangeRead[T]) -> CqlResponse[T]:
        future = self._scheduler.submit(
            _send_from_worker, self._connection_parameters, node, read, pure=False
        )
        try:
            response: CqlResponse[T] | ReadError = future.result(PAGE_TIMEOUT_SECONDS)
        except (KilledWorker, CancelledError, OSError):
            future.cancel()
            raise ReadError(ErrorKind.SKIPPED, reads.DASK_WORKER_LOST()) from None
        if isinstance(response, ReadError):
            raise response
        return response


_clients: dict[WorkerConnectionParameters, CqlClient] = {}
_clients_lock = threading.Lock()


def _send_from_worker(
    target: WorkerConnectionParameters, node: Node, read: RangeRead[T]
) -> CqlResponse[T] | ReadError:
    """Returns errors instead of raising: Dask would log the arguments, and a paging state holds a key."""
    try:
        return _get_worker_client(target, node).send(node, read)
    except ReadError as error:
        return error
    except (ClusterError, SettingsError) as error:
        return ReadError(ErrorKind.INVALID, reads.DASK_WORKER_ERROR(error=str(error)))


def _get_worker_client(target: WorkerConnectionParameters, node: Node) -> CqlClient:
    with _clients_lock:
        if target in _clients and node not in _clients[target].ring.nodes:
            _clients.pop(target).close()
        if target not in _clients:
            hosts, port, datacenter, translate = target
            overrides = {
                "hosts": hosts,
                "port": port,
                "local_datacenter": datacenter,
                "translate": dict(translate),
            }
            options: dict[SettingPath, object] = {
                ("cassandra", name): value for name, value in overrides.items()
            }
            _clients[target] = CqlClient(load_settings(None, os.environ, options).cassandra)
        return _clients[target]
