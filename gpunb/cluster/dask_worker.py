"""What runs on a Dask worker: its own recording into a temp folder, which the client drains."""

import asyncio
import os
import shutil
import socket
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpunb.formats.model import Status
from gpunb.recording import client
from gpunb.recording.clock import steady
from gpunb.recording.request import Request, make_request

_MOST_BYTES = 4 << 20
_CHECK_SECONDS = 1.0


class _Served:
    def __init__(self, ticket: client.Ticket, folder: str) -> None:
        self.ticket, self.folder = ticket, folder
        self.watchdog: asyncio.Task[None] | None = None


# By run and worker, since the workers of a local cluster may share a process.
_served: dict[tuple[str, str], _Served] = {}


def read_clock() -> tuple[float, float]:
    return steady(), 1000 * time.time()


async def begin(template: dict[str, Any], client_id: str, dask_worker: Any) -> str:
    """Start recording, and return this machine's name."""
    asked, own = Request(**template), make_request()
    if (key := (asked.id, dask_worker.address)) not in _served:
        folder = tempfile.mkdtemp(prefix="gpunb-worker-")
        request = replace(
            asked, id=own.id, stores=own.stores, environ=own.environ, path=folder, is_listed=False
        )
        # All workers under one nanny's parent are one job, so none takes the others for strangers.
        request.root_pid = os.getppid() if dask_worker.nanny else None
        try:
            served = _served[key] = _Served(await asyncio.to_thread(client.begin, request), folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        served.watchdog = asyncio.create_task(_end_with_the_client(key, client_id, dask_worker))
    return socket.gethostname()


async def drain(
    run_id: str, offset: int, status: Status | None, dask_worker: Any
) -> tuple[bytes, list[str], bool]:
    """Return the log's whole lines from `offset` on, its warnings, and whether that was all."""
    served = _served[key := (run_id, dask_worker.address)]
    if status:
        await asyncio.to_thread(served.ticket.stop, status)
    has_ended = served.ticket.ended.is_set()
    with Path(served.ticket.path or "").open("rb") as file:
        file.seek(offset)
        data = file.read(_MOST_BYTES)
    if is_all := has_ended and len(data) < _MOST_BYTES:
        _forget(key)
    return data[: data.rfind(b"\n") + 1], served.ticket.warnings, is_all


def _forget(key: tuple[str, str]) -> None:
    if served := _served.pop(key, None):
        shutil.rmtree(served.folder, ignore_errors=True)


async def _end_with_the_client(key: tuple[str, str], client_id: str, worker: Any) -> None:
    """A client that is busy may not ask for minutes, so only the scheduler can say that it is gone."""
    from distributed.protocol.pickle import dumps

    # A lambda travels by value, so the scheduler needs no gpunb.
    question = dumps(lambda dask_scheduler: client_id in dask_scheduler.clients)
    try:
        while key in _served and worker.status.name not in ("closing", "closed"):
            await asyncio.sleep(_CHECK_SECONDS)
            answer = await worker.scheduler.run_function(
                function=question, args=dumps(()), kwargs=dumps({}), wait=True
            )
            if answer.get("result") is False:
                break
    except (OSError, RuntimeError):
        pass  # The scheduler is gone, and the client with it.
    finally:
        if served := _served.get(key):
            await asyncio.to_thread(served.ticket.stop, "interrupted")
            _forget(key)
