"""The sampler process: it serves all of one process's runs, and never outlives that process."""

import json
import os
import queue
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import psutil

from gpunb.formats.model import Status
from gpunb.recording.channel import Receiver
from gpunb.recording.recorder import Recorder
from gpunb.recording.request import Request
from gpunb.sources.simulated import WORKLOAD

_WATCH_SECONDS = 0.2
_LAST_SAMPLE_SECONDS = 1.0


class Sampler:
    def __init__(self, owner_pid: int, idle_seconds: float) -> None:
        self._owner = psutil.Process(owner_pid)
        self._is_direct_child = os.name == "posix" and os.getppid() == owner_pid
        self._idle_seconds = idle_seconds
        self._commands: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._recorders: dict[str, Recorder] = {}
        self._channel = Receiver()
        self._receiving, self._telling = threading.Lock(), threading.Lock()
        # Whatever a driver prints must neither garble the replies nor fill their pipe.
        self._replies = os.dup(1)
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)

    def serve(self) -> NoReturn:
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: self._commands.put({"do": "quit"}))
        threading.Thread(target=self._read_commands, daemon=True).start()
        busy_at = time.monotonic()
        while True:
            with suppress(queue.Empty):
                self._obey(self._commands.get(timeout=_WATCH_SECONDS))
                busy_at = time.monotonic()
            if self._owner_is_gone():
                self._exit("died")
            self._supervise()
            if self._recorders:
                busy_at = time.monotonic()
            elif time.monotonic() - busy_at > self._idle_seconds:
                self._exit("finished")

    def _read_commands(self) -> None:
        # The end of this input proves nothing: forked workers hold the pipe open after their parent died.
        for line in sys.stdin.buffer:
            with suppress(ValueError):
                self._commands.put(json.loads(line))

    def _obey(self, command: dict[str, Any]) -> None:
        if command["do"] == "start":
            request = Request(**command["request"])
            tell = partial(self._tell, request.id)
            self._recorders[request.id] = Recorder(request, self._owner.pid, tell, self._receive_events)
        elif command["do"] == "stop" and (recorder := self._recorders.get(command["run"])):
            recorder.stop(command["status"])
        elif command["do"] == "quit":
            self._exit("interrupted")

    def _owner_is_gone(self) -> bool:
        if self._is_direct_child:
            return os.getppid() != self._owner.pid
        with suppress(psutil.NoSuchProcess):
            return not self._owner.is_running() or self._owner.status() == psutil.STATUS_ZOMBIE
        return True

    def _supervise(self) -> None:
        for recorder in self._recorders.values():
            recorder.supervise()
        self._recorders = {run: recorder for run, recorder in self._recorders.items() if not recorder.is_done}
        self._receive_events()
        WORKLOAD.forget(min((r.sampled_at for r in self._recorders.values()), default=time.monotonic()))

    def _receive_events(self) -> None:
        with self._receiving:
            for event in self._channel.receive():
                with suppress(KeyError, TypeError):
                    WORKLOAD.apply(event)

    def _tell(self, run_id: str, message: dict[str, object]) -> None:
        with self._telling, suppress(OSError):
            os.write(self._replies, json.dumps({"run": run_id, **message}).encode() + b"\n")

    def _exit(self, status: Status) -> NoReturn:
        # Even a file system that hangs must not keep the process alive.
        deadline = threading.Timer(_LAST_SAMPLE_SECONDS + 0.4, os._exit, [1])
        deadline.start()
        for recorder in self._recorders.values():
            recorder.stop(status, within=_LAST_SAMPLE_SECONDS)
        while self._recorders:
            time.sleep(0.01)
            self._supervise()
        for tool in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                tool.kill()
        if self._channel.folder:
            shutil.rmtree(self._channel.folder, ignore_errors=True)
        os._exit(0)  # A thread may be stuck in the driver.


def _tie_tools_to_this_process() -> None:
    """Take a controlling terminal, so that the system hangs up on our tools even if we are killed."""
    if sys.platform != "win32":
        import fcntl
        import termios

        signal.signal(signal.SIGHUP, lambda *_: None)  # Unlike "ignore", a handler is not inherited.
        with suppress(OSError):
            fcntl.ioctl(os.openpty()[1], termios.TIOCSCTTY, 0)


def main(owner_pid: int, idle_seconds: float) -> NoReturn:
    _tie_tools_to_this_process()
    Sampler(owner_pid, idle_seconds).serve()
