"""One run inside the sampler process, from opening its source to closing its log."""

import os
import queue
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

from gpunb.errors import DeviceError, LogError
from gpunb.formats.gpulog_status import pid_space
from gpunb.formats.gpulog_writer import Layout, opening_lines, record_line, stamp
from gpunb.formats.model import RunInfo, Status
from gpunb.measurements import HOST_NAMES
from gpunb.recording.clock import RunClock, next_tick
from gpunb.recording.host import HostMeter
from gpunb.recording.journal import Journal
from gpunb.recording.log_file import create_log
from gpunb.recording.ownership import Ownership, driver_shares_our_pids
from gpunb.recording.request import Request
from gpunb.sources import no_source, open_source
from gpunb.sources.base import Readings, Source, Wish
from gpunb.text import reason_of

# A driver without persistence mode takes seconds to wake a machine's GPUs.
OPEN_SECONDS = 15.0
STOP_SECONDS = 3.0
_STALL_SECONDS = 5
_SLOW_SECONDS = 1.0


class Recorder:
    def __init__(
        self,
        request: Request,
        root_pid: int,
        tell: Callable[[dict[str, object]], None],
        receive_events: Callable[[], None],
    ) -> None:
        self._request, self._root_pid = request, root_pid
        self._tell, self._receive_events = tell, receive_events
        self._journal = Journal(lambda text: tell({"event": "warning", "text": text}))
        self._source = Source()
        self._ownership = Ownership(root_pid, driver_shares_our_pids())
        self._has_seen_processes = threading.Event()
        self._stopping = threading.Event()
        self._closing = threading.Lock()
        self._slow_threads: list[threading.Thread] = []
        self._status: Status = "finished"
        self._stop_by: float | None = None
        self._reading_since: float | None = None
        self._last_ms = 0
        self._is_stuck = False
        self.sampled_at = time.monotonic()
        self.is_done = False
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self, status: Status, within: float = STOP_SECONDS) -> None:
        if not self._stopping.is_set():
            self._status = status
        self._stop_by = min(self._stop_by or float("inf"), time.monotonic() + within)
        self._stopping.set()

    def supervise(self) -> None:
        """Called from another thread, because a driver call that hangs takes this run's thread with it."""
        now, reading_since = time.monotonic(), self._reading_since
        is_overdue = self._stop_by is not None and now > self._stop_by
        if reading_since and now - reading_since > (STOP_SECONDS - 0.5 if is_overdue else _STALL_SECONDS):
            self._journal.note("The GPU driver stopped answering, so the log has a gap.", urgent=True)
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
                self._status = "died"
                self._journal.note(f"Recording stopped early: {error!r}. Please report this.", urgent=True)
        self._close()
        # Slow jobs may be inside the driver with memory that closing the source would free.
        for thread in self._slow_threads:
            thread.join()
        self._source.close()

    def _start(self) -> None:
        request, note = self._request, self._journal.note
        self._source, first = self._open_source(Wish(request.gpus, request.environ, note))
        source = self._source
        self._host = HostMeter(self._root_pid, note)
        self._layout, self._host_layout = Layout(source.columns), Layout(HOST_NAMES)
        self._clock = RunClock()
        if source.pace and source.pace != request.interval:
            note(f"{source.name} samples every {source.pace:g} s, not every {request.interval:g} s.")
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
        )
        opening = opening_lines(info, source.devices) + self._host_layout.host_header()
        opening += self._layout.sample_header() + self._lines(self._clock.start_ms, first)
        if self._stopping.is_set():
            raise DeviceError("The run was stopped before it began.")
        path = None if request.path is None else Path(request.path)
        log = create_log(path, [Path(folder) for folder in request.stores], info, opening, note)
        self._journal.open(log)
        self._tell({"event": "started", "path": str(log.path)})
        for job in (self._list_processes, self._host.slow_job, *source.slow_jobs()):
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

    def _sample_until_stopped(self) -> None:
        while not self._stopping.wait(self._seconds_to_next_sample()):
            self._sample()
            if self._source.pace and self._stopping.is_set():
                break  # That sample arrived after the end, so it is the last.
        else:
            self._sample(is_last=True)
        self._has_seen_processes.wait(0.5)

    def _seconds_to_next_sample(self) -> float:
        elapsed = self._clock.elapsed()
        return 0 if self._source.pace else next_tick(elapsed, self._request.interval) - elapsed

    def _sample(self, is_last: bool = False) -> None:
        self._receive_events()
        asked_ms, asked_at = self._clock.now_ms(), time.monotonic()
        self._reading_since = asked_at + (self._source.pace or 0)
        readings = self._source.read()
        self._reading_since, self.sampled_at = None, asked_at
        when_ms = self._clock.now_ms() if self._source.pace else asked_ms
        self._journal.write(self._lines(when_ms, readings, is_last))

    def _lines(self, when_ms: int, readings: Readings, is_last: bool = False) -> str:
        self._last_ms = max(when_ms, self._last_ms + 1)  # No two samples share a time.
        when = stamp(self._last_ms)
        rows = [self._layout.sample_line(when, gpu, values) for gpu, values in readings.items()]
        return "".join(rows) + self._host_layout.host_line(when, self._host.read(is_last))

    def _repeat(self, job: Callable[[], None]) -> None:
        while True:
            started = time.monotonic()
            try:
                job()
            except Exception as error:
                self._journal.note(f"A slow reading failed: {error!r}.")
            if self._stopping.wait(max(0.1, started + _SLOW_SECONDS - time.monotonic())):
                return

    def _list_processes(self) -> None:
        when_ms = self._clock.now_ms()
        found = {
            gpu: list(map(self._ownership.identify, rows)) for gpu, rows in self._source.processes().items()
        }
        if rows := [row for rows in found.values() for row in rows]:
            self._journal.write(record_line("processes", {"time": when_ms, "rows": rows}))
        for gpu, used in self._ownership.changes(found).items():
            self._journal.record("used", {"gpu": gpu, "used": used})
        if rows and all(row.mine is None for row in rows):
            self._journal.note("Some GPU processes have pids from outside this container: whose is unknown.")
        self._has_seen_processes.set()

    def _close(self) -> None:
        with self._closing:
            if not self.is_done:
                self._stopping.set()
                is_whole = self._journal.end(self._status)
                self._tell(
                    {"event": "stopped", "status": self._status, "healthy": is_whole and not self._is_stuck}
                )
                self.is_done = True
