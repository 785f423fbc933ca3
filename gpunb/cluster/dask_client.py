"""The notebook's side of a Dask recording: it finds the workers, and copies their logs into the run's directory."""

import os
import threading
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpunb.cluster import dask_worker
from gpunb.errors import DeviceError
from gpunb.formats.gpulog_writer import SUFFIX, record_line
from gpunb.formats.model import Status
from gpunb.messages import logger
from gpunb.recording.client import Ticket
from gpunb.recording.clock import RunClock
from gpunb.recording.log_file import file_word
from gpunb.recording.request import Request
from gpunb.sources import HOST_ONLY
from gpunb.text import reason_of

_POLL_SECONDS = 0.5
_START_SECONDS, _STOP_SECONDS = 20, 8
_CLOCK_TRIES = 4
_NOTABLE_OFFSET_MS = 100
_THREADS = 16


class _Link:
    """One worker, and the local copy of its log."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.path: Path | None = None
        self.offset = 0
        self.is_done = False
        self.refusal: Exception | None = None
        self.job: Future[None] | None = None

    def append(self, data: bytes) -> None:
        if self.path and data:
            with self.path.open("ab") as file:
                file.write(data)


class ClusterRecording:
    def __init__(self, client: Any, request: Request) -> None:
        if not all(hasattr(client, name) for name in ("run", "nthreads", "id")):
            raise TypeError(f"cluster= takes a dask.distributed.Client, not {type(client).__name__}.")
        if client.asynchronous or client.status != "running":
            raise DeviceError(
                "The Dask client is closed or asynchronous. Give one that is running, and blocking."
            )
        if request.max_bytes or (request.path and not request.is_directory):
            raise ValueError(
                "A cluster's run is a directory that does not rotate: give a path without a suffix, and no max_bytes."
            )
        about = {
            **request.about,
            "attempt": request.id,
            "launch": request.id,
            "has_siblings": True,
            "rank": None,
        }
        self._template = replace(
            request, is_directory=True, claim_scope=request.id, root_pid=None, about=about
        )
        # The notebook's own machine gives the spans and the lines, and its host's figures.
        self.own_request = replace(self._template, source=HOST_ONLY, gpus=None)
        self._client, self._clock, self._pid = client, RunClock(), os.getpid()
        self._links: dict[str, _Link] = {}
        self._pool = ThreadPoolExecutor(_THREADS, "gpunb-dask")
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._poll_until_stopped, name="gpunb-dask", daemon=True)

    def start(self, ticket: Ticket) -> None:
        self._ticket = ticket
        try:
            wait(self._visit_all(None), _START_SECONDS)
            refusals = [link.refusal for link in self._links.values() if link.refusal]
            if refusals and len(refusals) == len(self._links):
                raise DeviceError(f"No Dask worker can be recorded: {_explained(refusals[0])}")
        except BaseException:
            self.stop("failed")
            ticket.stop("failed")
            raise
        self._thread.start()

    def stop(self, status: Status) -> None:
        if self._pid != os.getpid():
            return
        self._stopping.set()
        deadline = time.monotonic() + _STOP_SECONDS
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)
        while time.monotonic() < deadline and not all(link.is_done for link in self._links.values()):
            wait(self._visit_all(status), _POLL_SECONDS)
        for link in self._links.values():
            self._lose(link, "did not answer at the end")
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _poll_until_stopped(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            if self._client.status == "closed":
                for link in self._links.values():
                    self._lose(link, "")
                self._ticket.stop("interrupted")
                return
            self._visit_all(None)

    def _visit_all(self, status: Status | None) -> list["Future[None]"]:
        """Visit each worker that is not being visited, so that one that hangs holds up no other."""
        with suppress(Exception):
            present = self._client.nthreads()
            for address in present if status is None else ():
                self._links.setdefault(address, _Link(address))
            # A call to a dead worker only fails after Dask's own long timeout.
            for link in (link for link in self._links.values() if link.address not in present):
                self._lose(link, "died or left")
        for link in self._links.values():
            if not link.is_done and (link.job is None or link.job.done()):
                link.job = self._pool.submit(self._visit, link, status)
        return [link.job for link in self._links.values() if link.job and not link.is_done]

    def _ask(self, link: _Link, function: Any, *arguments: object) -> Any:
        return self._client.run(function, *arguments, workers=[link.address])[link.address]

    def _visit(self, link: _Link, status: Status | None) -> None:
        try:
            if link.path is None:
                self._begin(link)
            data, warnings, is_all = self._ask(
                link, dask_worker.drain, self._template.id, link.offset, status
            )
            if not link.is_done:
                link.append(data)
                link.offset, link.is_done = link.offset + len(data), is_all
                self._ticket.warnings += [text for text in warnings if text not in self._ticket.warnings]
        except Exception as error:
            logger.info("Lost Dask worker %s: %r", link.address, error)
            link.refusal = error
            self._lose(link, "died or left" if link.path else f"cannot be recorded: {_explained(error)}")

    def _begin(self, link: _Link) -> None:
        def measured() -> tuple[float, float, float, float]:
            before = self._clock.elapsed()
            steady, wall_ms = self._ask(link, dask_worker.read_clock)
            after = self._clock.elapsed()
            return after - before, steady, wall_ms, self._clock.start_ms + 500 * (before + after)

        # The quickest exchange pins the worker's clock best. Its log is then written in this machine's time.
        round_trip, steady, wall_ms, own_ms = min(measured() for _ in range(_CLOCK_TRIES))
        request = replace(self._template, anchor=(steady, own_ms))
        if abs(wall_ms - own_ms) > max(_NOTABLE_OFFSET_MS, 1000 * round_trip):
            request.notes = [
                f"Its clock is {(wall_ms - own_ms) / 1000:+.1f} s off the notebook's; its times are corrected."
            ]
        machine = self._ask(link, dask_worker.begin, vars(request), self._client.id)
        link.path = Path(self._ticket.path or "").with_name(
            f"{file_word(machine)}-{uuid.uuid4().hex[:8]}{SUFFIX}"
        )

    def _lose(self, link: _Link, how: str) -> None:
        if link.is_done:
            return
        link.is_done, is_closed = True, self._client.status != "running"
        self._ticket.note(
            "The Dask client was closed." if is_closed else f"Dask worker {link.address} {how.rstrip('.')}."
        )
        if link.offset:
            with suppress(OSError):
                link.append(record_line("end", {"status": "interrupted" if is_closed else "died"}).encode())


def _explained(error: BaseException) -> str:
    return "gpunb is not installed there." if isinstance(error, ModuleNotFoundError) else reason_of(error)
