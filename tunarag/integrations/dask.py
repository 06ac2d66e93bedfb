"""Carries opaque requests to a host object that lives on every worker of a Dask cluster."""

import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, Protocol, Self

from distributed import Client, KilledWorker, SchedulerPlugin, WorkerPlugin, get_worker

CONNECT_SECONDS = 10.0


class Host(Protocol):
    """Each worker gets a copy, and calls it on its own event loop."""

    async def handle(self, key: str, request: bytes, notify: Callable[[bytes], None]) -> bytes:
        """Never raises, since Dask would log the error's text. Any thread may `notify`, also afterwards."""

    def cancel(self, keys: list[str]) -> None: ...

    def close(self) -> None: ...


class Connection:
    """Use it on the event loop that opened it. A lost cluster raises `ConnectionError`."""

    def __init__(self, client: Any, name: str) -> None:
        self._client = client
        self._name = name
        self._link = client.scheduler_comm

    @classmethod
    async def open(cls, address: str, host: Host, on_notice: Callable[[bytes], None]) -> Self:
        connect: Any = Client
        client = connect(address, asynchronous=True, set_as_default=False, timeout=CONNECT_SECONDS)
        name = f"tunarag-{uuid.uuid4().hex}"
        try:
            await client
            client.subscribe_topic(name, lambda event: on_notice(event[1]))
            await client.register_plugin(_Eviction(name, client.id), name=name)
            await client.register_plugin(_Resident(host), name=name)
        except BaseException as error:
            await client.close()
            if isinstance(error, OSError):
                raise ConnectionError(f"no Dask scheduler answers: {error}") from None
            raise
        return cls(client, name)

    @property
    def alive(self) -> bool:
        """False once the link broke, even if Dask has mended it: the scheduler has dropped our host."""
        return self._client.status == "running" and self._client.scheduler_comm is self._link

    async def workers(self) -> int:
        return len(await self._client.nthreads())

    async def request(self, key: str, request: bytes) -> bytes:
        """Dask itself sends the request to another worker when one is lost."""
        try:
            reply: bytes = await self._client.submit(_handle, self._name, key, request, key=f"sample-{key}")
        except KilledWorker:
            raise ConnectionError("every Dask worker that took this sample was lost") from None
        except CancelledError:
            raise ConnectionError("the Dask scheduler was lost") from None
        return reply

    async def cancel(self, keys: list[str]) -> None:
        """The requests still get their replies."""
        await self._client.run(_cancel, self._name, keys, on_error="ignore")

    async def close(self) -> None:
        await self._client.close()


class _Resident(WorkerPlugin):
    """Dask also gives it to workers that join later."""

    def __init__(self, host: Host) -> None:
        self.host = host

    def teardown(self, worker: Any) -> None:
        self.host.close()


class _Eviction(SchedulerPlugin):
    """Takes the host off the cluster when its client goes, even a client that was killed."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name = name
        self._client_id = client_id

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client_id:
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)
            scheduler.loop.add_callback(scheduler.remove_plugin, self.name)


async def _handle(name: str, key: str, request: bytes) -> bytes:
    worker: Any = get_worker()
    host: Host = worker.plugins[name].host
    return await host.handle(key, request, lambda notice: worker.log_event(name, notice))


def _cancel(name: str, keys: list[str], dask_worker: Any) -> None:
    dask_worker.plugins[name].host.cancel(keys)
