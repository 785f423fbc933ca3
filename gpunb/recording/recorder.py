"""One run inside the sampler process, from opening its source to closing its log."""

import os
import queue
import socket
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

from gpunb.errors import DeviceError, LogError
from gpunb.formats.gpulog_status import pid_space
from gpunb.formats.gpulog_writer import Layout, opening_lines, record_line, stamp
from gpunb.formats.model import RunInfo, Status
from gpunb.measurements import ALLOCATOR_NAMES, HOST_NAMES
from gpunb.messages import logger
from gpunb.recording.annotations import Annotations, Event
from gpunb.recording.clock import Latch, RunClock, next_tick
from gpunb.recording.host import HostMeter
from gpunb.recording.journal import Journal
from gpunb.recording.log_file import create_log
from gpunb.recording.ownership import Ownership, driver_shares_our_pids
from gpunb.recording.request import Request
from gpunb.recording.share import Share
from gpunb.sources import no_source, open_source
from gpunb.sources.base import Readings, Source, Wish
from gpunb.text import reason_of

# A driver without persistence mode takes seconds to wake a machine's GPUs.
OPEN_SECONDS = 15.0
STOP_SECONDS = 4.15
_STALL_SECONDS = 5
_SLOW_SECONDS = 1.0
_EVENTS_SECONDS = 0.22


class Recorder:
    def __init__(
        self,
        request: Request,
        owner_pid: int,
        tell: Callable[[dict[str, object]], None],
        receive_events: Callable[[], None],
        channel_folder: str,
    ) -> None:
        self._request, self._root_pid = request, request.root_pid or owner_pid
        self._tell, self._receive_events = tell, receive_events
        self._journal = Journal(lambda text: tell({"event": "warning", "text": text}))
        self._source = Source()
        self._ownership = Ownership(self._root_pid, driver_shares_our_pids())
        self._annotations: Annotations | None = None
        self._share: Share | None = None
        self._channel_folder = channel_folder
        self._resources = ExitStack()
        self._has_seen_processes, self._stopping = Latch(), Latch()
        self._closing, self._listing = threading.Lock(), threading.Lock()
        self._slow_threads: list[threading.Thread] = []
        self._ending: dict[str, object] = {"status": "finished"}
        self._stop_by: float | None = None
        self._reading_since: float | None = None
        self._recent_ms: deque[int] = deque([0], maxlen=21)
        self._rest_seconds = self._events_due = 0.0
        self._is_stuck = self.is_done = False
        self.sampled_at = time.monotonic()
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self, status: Status, cause: str | None = None, within: float = STOP_SECONDS) -> None:
        if not self._stopping.is_set:
            self._ending = {"status": status, **({"cause": cause} if cause else {})}
        self._stop_by = min(self._stop_by or float("inf"), time.monotonic() + within)
        self._stopping.set()

    def take_events(self, events: Sequence[Event]) -> None:
        if self._annotations:
            self._annotations.take(events)
            # The rank that samples a GPU also writes the other ranks' figures for it.
            if (
                self._share
                and self._share.has_others
                and (shared := self._annotations.for_other_ranks(events))
            ):
                self._share.pass_on(shared)

    def note(self, text: str) -> None:
        self._journal.note(text, urgent=True)

    def supervise(self) -> None:
        """Called from another thread, because a driver call that hangs takes this run's thread with it."""
        now, reading_since = time.monotonic(), self._reading_since
        is_overdue = self._stop_by is not None and now > self._stop_by
        if reading_since and now - reading_since > (STOP_SECONDS - 0.5 if is_overdue else _STALL_SECONDS):
            self.note("The GPU driver stopped answering, so the log has a gap.")
        if is_overdue:
            self._is_stuck = True
            self._close()

    def _run(self) -> None:
        try:
            self._start()
        except Exception as error:
            kind = type(error).__name__ if isinstance(error, DeviceError | LogError) else None
            self._tell({"event": "refused", "kind": kind, "text": reason_of(error)})
        else:
            try:
                self._sample_until_stopped()
            except Exception as error:
                logger.exception("The sampler failed.")
                self._ending = {"status": "died"}
                self.note(f"Recording stopped early: {error!r}. Please report this.")
        self._close()
        # Slow jobs may be inside the driver with memory that closing the source would free.
        for thread in self._slow_threads:
            thread.join()
        self._resources.close()

    def _start(self) -> None:
        request, note = self._request, self._journal.note
        self._source, first = self._open_source(Wish(request.gpus, request.environ, note, request.interval))
        source = self._source
        self._resources.callback(source.close)
        self._host = HostMeter(self._root_pid, note)
        self._resources.callback(self._host.close)
        self._layout = Layout([*source.columns, *(ALLOCATOR_NAMES if source.devices else ())])
        self._host_layout, self._clock = Layout(HOST_NAMES), RunClock(request.anchor)
        if source.pace and source.pace != request.interval:
            note(f"{source.name} samples every {source.pace:g} s, not every {request.interval:g} s.")
        for text in request.notes:
            note(text)
        info = RunInfo(
            id=request.id,
            name=request.name,
            worker=socket.gethostname(),
            start=self._clock.start_ms,
            interval=source.pace or request.interval,
            source=source.name,
            simulated=source.simulated,
            sampler_pid=os.getpid(),
            pid_space=pid_space(),
            **request.about,
        )
        if self._stopping.is_set:
            raise DeviceError("The run was stopped before it began.")
        headers = self._host_layout.host_header() + self._layout.sample_header()
        log = create_log(request, info, lambda info: opening_lines(info, source.devices) + headers, note)
        self._journal.open(log, lambda path: self._tell({"event": "moved", "path": str(path)}))
        self._annotations = Annotations(request.id, self._clock, source.devices, self._journal)
        if request.claim_scope:
            self._share = Share(source, request.claim_scope, Path(request.stores[-1]), self._channel_folder)
        self._claim()
        self._journal.write(self._lines(self._clock.start_ms, first))
        logger.info("Recording %s through %s.", log.path, source.name)
        self._tell({"event": "started", "path": str(log.path)})
        for job in (self._list_processes, self._look_at_host, *source.slow_jobs()):
            self._slow_threads.append(threading.Thread(target=self._repeat, args=(job,), daemon=True))
            self._slow_threads[-1].start()

    def _open_source(self, wish: Wish) -> tuple[Source, Readings]:
        outcome: queue.SimpleQueue[tuple[Source, Readings] | Exception] = queue.SimpleQueue()

        def attempt() -> None:
            try:
                self._receive_events()
                source = open_source(self._request.source, wish)
                outcome.put((source, source.read()))
            except Exception as error:
                outcome.put(error)

        threading.Thread(target=attempt, daemon=True).start()
        try:
            result = outcome.get(timeout=OPEN_SECONDS)
        except queue.Empty:
            self._is_stuck = True
            result = TimeoutError(f"the driver did not answer within {OPEN_SECONDS:g} s")
        if isinstance(result, DeviceError):
            raise result
        if isinstance(result, Exception):
            return no_source(self._request.source, reason_of(result), wish), {}
        return result

    def _claim(self) -> None:
        with self._closing:
            if self._share and not self.is_done:
                self._share.renew()

    @property
    def _samples_host(self) -> bool:
        return self._share is None or self._share.has_host

    def _sample_until_stopped(self) -> None:
        source = self._source
        while not self._stopping.wait(self._seconds_to_next_sample()):
            self._sample()
            if (source.pace or source.is_slow) and self._stopping.is_set:
                break  # That sample arrived after the end, so it is the last.
        else:
            self._sample(is_last=True)
        if "cause" in self._ending:
            self._list_processes()
        self._has_seen_processes.wait(0.5)
        if source.is_slow and len(steps := [later - ms for ms, later in pairwise(self._recent_ms)][1:-1]):
            usual, asked = statistics.median(steps) / 1000, self._request.interval
            if usual > 1.4 * asked:
                self._journal.note(
                    f"{source.name} is slow: it gave a sample every {usual:.2g} s, not every {asked:g} s."
                )

    def _seconds_to_next_sample(self) -> float:
        if self._source.pace and self._source.focus != set():
            return 0
        elapsed = self._clock.elapsed()
        return next_tick(elapsed + self._rest_seconds, self._request.interval) - elapsed

    def _sample(self, is_last: bool = False) -> None:
        source = self._source
        # The simulator's readings come from the events; the allocators' figures come less often than this.
        if is_last or source.simulated or time.monotonic() >= self._events_due:
            self._events_due = time.monotonic() + _EVENTS_SECONDS
            self._receive_events()
        asked_ms, asked_at = self._clock.now_ms(), time.monotonic()
        self._reading_since = asked_at + (source.pace or 0)
        readings = source.read() if source.focus != set() else {}
        self._reading_since, self.sampled_at = None, asked_at
        # A tool that ran without a break would take a core from the job.
        self._rest_seconds = min(1, time.monotonic() - asked_at) if source.is_slow else 0
        self._journal.write(self._lines(self._clock.now_ms() if source.pace else asked_ms, readings, is_last))

    def _lines(self, when_ms: int, readings: Readings, is_last: bool = False) -> str:
        assert self._annotations
        self._recent_ms.append(max(when_ms, self._recent_ms[-1] + 1))  # No two samples share a time.
        when, focus = stamp(self._recent_ms[-1]), self._source.focus
        if self._share:
            self._share.adjust(readings)
        for gpu, figures in self._annotations.allocated().items():
            readings.get(gpu, {}).update(figures)
        rows = [
            self._layout.sample_line(when, gpu, values)
            for gpu, values in readings.items()
            if focus is None or gpu in focus
        ]
        if self._samples_host:
            rows.append(self._host_layout.host_line(when, self._host.read(is_last)))
        return "".join(rows)

    def _repeat(self, job: Callable[[], None]) -> None:
        while True:
            started = time.monotonic()
            try:
                job()
            except Exception as error:
                self._journal.note(f"A slow reading failed: {error!r}.")
            if self._stopping.wait(max(0.1, started + _SLOW_SECONDS - time.monotonic())):
                return

    def _look_at_host(self) -> None:
        self._journal.rescue_if_deleted()
        self._claim()
        if self._samples_host:
            self._host.slow_job(self._stopping.wait)

    def _list_processes(self) -> None:
        with self._listing:
            when_ms = self._clock.now_ms()
            listed = self._source.processes() if self._source.focus != set() else {}
            found = self._ownership.identify_all(listed)
            if rows := [row for rows in found.values() for row in rows]:
                self._journal.write(record_line("processes", {"time": when_ms, "rows": rows}))
            for gpu, used in self._ownership.changes(found).items():
                self._journal.declare(f"used {gpu}", "used", {"gpu": gpu, "used": used})
            if rows and all(row.mine is None for row in rows):
                self._journal.note(
                    "Some GPU processes have pids from outside this container: whose is unknown."
                )
            self._has_seen_processes.set()

    def _close(self) -> None:
        with self._closing:
            if self.is_done:
                return
            self._stopping.set()
            if self._annotations:
                self._annotations.flush()
                if self._ending["status"] == "died":
                    with suppress(OSError):
                        self._ending |= self._host.last_words()
            is_whole = self._journal.end(self._ending)
            if self._share:
                self._share.release()
            self.is_done = True
            self._tell(
                {
                    "event": "stopped",
                    "status": self._ending["status"],
                    "healthy": is_whole and not self._is_stuck,
                }
            )
