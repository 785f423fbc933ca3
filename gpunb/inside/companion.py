"""The one thread that gpunb keeps in a recorded process. It ends with the last run."""

import os
import random
import sys
import threading
import time

from gpunb.inside import allocators
from gpunb.inside.lines import LineWatcher
from gpunb.messages import logger
from gpunb.recording import channel
from gpunb.recording.clock import steady

# A short run needs many looks; a long one gets enough at a slower pace, and waking a thread is not free.
_EARLY_LOOK_SECONDS, _LOOK_SECONDS, _EARLY_SECONDS = 0.04, 0.125, 3
_ALLOCATOR_SECONDS = 0.4
_ALL_DEVICES_SECONDS = 2.0


class _Companion:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.watchers: list[LineWatcher] = []
        self._thread: threading.Thread | None = None
        self._in_use: set[int] = set()
        self.started_at = self._all_due = self._allocators_due = 0.0
        self._random = random.Random()  # The user's own random numbers must not change.

    def wake(self) -> None:
        with self.lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name=allocators.POLLING_THREAD, daemon=True)
                self._thread.start()

    def _run(self) -> None:
        while True:
            # A fixed rate would fall into step with a loop, and always see the same line.
            pace = _EARLY_LOOK_SECONDS if steady() - self.started_at < _EARLY_SECONDS else _LOOK_SECONDS
            time.sleep(pace * self._random.uniform(0.2, 1.8) if self.watchers else _ALLOCATOR_SECONDS)
            try:
                with self.lock:
                    for watcher in self.watchers:
                        watcher.look(sys._current_frames())
                    if not (is_due := steady() >= self._allocators_due):
                        continue
                    if not channel.is_recording():
                        self._thread = None
                        return
                if is_due:
                    self.report_allocators()
            except Exception:
                logger.debug("A look at the running code failed.", exc_info=True)

    def report_allocators(self, all_devices: bool = False) -> list[allocators.Figures]:
        started = steady()
        if all_devices or started >= self._all_due:
            self._all_due, self._in_use = started + _ALL_DEVICES_SECONDS, set()
        found = allocators.read(self._in_use)
        self._in_use = {figures.ordinal for figures in found}
        if found:
            rows = [(figures.ordinal, figures.uuid, figures.allocated, figures.reserved) for figures in found]
            channel.send({"kind": "allocators", "time": started, "figures": rows})
        self._allocators_due = started + min(2, max(_ALLOCATOR_SECONDS, 500 * (steady() - started)))
        return found


_companion = _Companion()


def report_allocators() -> list[allocators.Figures]:
    """Send the allocators' figures now, and go on doing so while a run lasts."""
    _companion.wake()
    return _companion.report_allocators()


class Accompaniment:
    """What the recorded process adds to one of its own runs."""

    def __init__(self, run_id: str, watcher: LineWatcher | None) -> None:
        self._run_id, self._watcher, self._pid = run_id, watcher, os.getpid()
        self._before = _companion.report_allocators(all_devices=True)
        with _companion.lock:
            _companion.watchers += [watcher] if watcher else []
            _companion.started_at = steady()
            _companion.wake()

    def end(self) -> None:
        if self._pid != os.getpid():
            return
        with _companion.lock:
            if self._watcher:
                _companion.watchers.remove(self._watcher)
                self._watcher.send()
        if peaks := allocators.risen_peaks(self._before, _companion.report_allocators(all_devices=True)):
            channel.send({"kind": "peaks", "run": self._run_id, "peaks": peaks})


def _start_afresh() -> None:
    global _companion
    _companion = _Companion()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
