"""The sampler process: it serves all of one process's runs, and never outlives that process."""

import json
import logging
import math
import os
import queue
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import psutil

from gpunb.formats.model import Status
from gpunb.messages import logger
from gpunb.recording import pruning
from gpunb.recording.channel import Receiver
from gpunb.recording.recorder import Recorder
from gpunb.recording.request import Request
from gpunb.sources.simulated import WORKLOAD
from gpunb.text import reason_of

_WATCH_SECONDS = 0.55
_LAST_SAMPLE_SECONDS = 1.0


class _Forwarder(logging.Handler):
    """Hands the sampler's messages to its owner's logger."""

    def __init__(self, tell: Callable[[dict[str, object]], None]) -> None:
        super().__init__()
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        self._tell({"event": "log", "level": record.levelno, "text": self.format(record)})


class Sampler:
    def __init__(self, owner_pid: int, idle_seconds: float, channel: str) -> None:
        self._owner = psutil.Process(owner_pid)
        self._is_direct_child = os.name == "posix" and os.getppid() == owner_pid
        self._idle_seconds = idle_seconds
        self._commands: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._recorders: dict[str, Recorder] = {}
        self._channel = Receiver(channel)
        self._receiving, self._telling, self._announcing = (
            threading.Lock(),
            threading.Lock(),
            threading.Lock(),
        )
        self._prune_at = 0.0
        logger.addHandler(_Forwarder(partial(self._tell, None)))
        # Whatever a driver prints must neither garble the replies nor fill their pipe.
        self._replies = os.fdopen(os.dup(1), "wb")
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
            with self._announcing:
                self._channel.announce(is_recording=True)
                self._recorders[request.id] = Recorder(
                    request, self._owner.pid, tell, self._receive_events, str(self._channel.folder or "")
                )
            self._prune(request)
        elif command["do"] == "stop" and (recorder := self._recorders.get(command["run"])):
            recorder.stop(command["status"], command.get("cause"))
        elif command["do"] == "note" and (recorder := self._recorders.get(command["run"])):
            recorder.note(command["text"])
        elif command["do"] == "look":
            threading.Thread(target=self._look, args=(Request(**command["request"]),), daemon=True).start()
        elif command["do"] == "log":
            logger.setLevel(command["level"])
        elif command["do"] == "quit":
            self._exit("interrupted")

    def _look(self, request: Request) -> None:
        from gpunb.recording.probe import look

        self._receive_events()
        try:
            self._tell(request.id, {"event": "seen", "seen": look(request, self._owner.pid)})
        except Exception as error:
            self._tell(request.id, {"event": "refused", "kind": "DeviceError", "text": reason_of(error)})
        self._tell(request.id, {"event": "stopped", "status": "finished", "healthy": True})

    def _prune(self, request: Request) -> None:
        """Keep the store under its cap, on a thread and at a hundredth of the time at most."""

        def prune() -> None:
            started = time.monotonic()
            for folder in map(Path, request.stores):
                with suppress(OSError):
                    pruning.prune(folder, request.store_cap)
            self._prune_at = time.monotonic() + 100 * (time.monotonic() - started)

        if time.monotonic() >= self._prune_at:
            self._prune_at = math.inf
            threading.Thread(target=prune, daemon=True).start()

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
            if events := self._channel.receive():
                with suppress(KeyError, TypeError):
                    for event in events:
                        WORKLOAD.apply(event)
                for recorder in list(self._recorders.values()):
                    with suppress(KeyError, TypeError, ValueError):
                        recorder.take_events(events)

    def _tell(self, run_id: str | None, message: dict[str, object]) -> None:
        if message["event"] == "stopped":
            with self._announcing:
                self._channel.announce(
                    any(not recorder.is_done for recorder in list(self._recorders.values()))
                )
        with self._telling, suppress(OSError):
            self._replies.write(json.dumps({"run": run_id, **message}).encode() + b"\n")
            self._replies.flush()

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


def main(owner_pid: int, idle_seconds: float, channel: str) -> NoReturn:
    _tie_tools_to_this_process()
    Sampler(owner_pid, idle_seconds, channel).serve()
