"""The recorded process's handle on its sampler."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from gpunb.errors import DeviceError, LogError
from gpunb.formats.model import Status
from gpunb.messages import logger
from gpunb.recording import channel
from gpunb.recording.request import Request
from gpunb.text import reason_of

IDLE_SECONDS = 60.0
# Both are longer than the sampler's own limits, so they only matter when it is frozen.
_START_SECONDS = 25
_STOP_SECONDS = 4.8


class Ticket:
    """One run, as the recorded process knows it."""

    def __init__(self, request: Request, sampler: "_Sampler") -> None:
        self.request = request
        self.path: Path | None = None
        self.status: Status = "recording"
        self.warnings: list[str] = []
        self.seen: dict[str, Any] = {}
        self.refusal: Exception | None = None
        self.answered, self.ended = threading.Event(), threading.Event()
        self.on_move: Callable[[Path], None] = lambda path: None
        self._sampler = sampler

    def stop(self, status: Status, cause: str | None = None) -> None:
        """Have the last sample taken and the log closed. In a forked child this does nothing."""
        if self.ended.is_set() or self._sampler.owner_pid != os.getpid():
            return
        self._sampler.send({"do": "stop", "run": self.request.id, "status": status, "cause": cause})
        if not self.ended.wait(_STOP_SECONDS):
            self._sampler.kill()
            self.ended.wait(1)

    def note(self, text: str) -> None:
        self._sampler.send({"do": "note", "run": self.request.id, "text": text})

    def hear(self, message: dict[str, Any]) -> None:
        if message["event"] == "started":
            self.path = Path(message["path"])
            self.answered.set()
        elif message["event"] == "moved":
            self.path = Path(message["path"])
            self.on_move(self.path)
        elif message["event"] == "seen":
            self.seen = message["seen"]
        elif message["event"] == "warning":
            self.warnings.append(message["text"])
        elif message["event"] == "refused":
            self.refusal = (LogError if message["kind"] == "LogError" else DeviceError)(message["text"])
        elif message["event"] == "stopped":
            self.end(message["status"])

    def end(self, status: Status) -> None:
        self.status = status
        self.ended.set()
        self.answered.set()


class _Sampler:
    def __init__(self) -> None:
        self.owner_pid = os.getpid()
        self.tickets: dict[str, Ticket] = {}
        self.is_alive = self.is_healthy = True
        self.last_words = ""
        self._sending = threading.Lock()
        self._channel = channel.create()
        self.environ = dict(os.environ)
        launcher = Path(__file__).with_name("launch.py")
        paths = [str(launcher.parents[2]), *(entry for entry in sys.path if os.path.isabs(entry))]
        # Jupyter's interrupt goes to the kernel's whole process group, so the sampler gets its own.
        self._process = subprocess.Popen(
            [
                sys.executable,
                launcher,
                str(self.owner_pid),
                str(IDLE_SECONDS),
                str(self._channel or ""),
                *paths,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._listener = threading.Thread(target=self._listen, name="gpunb-sampler", daemon=True)
        self._listener.start()

    def send(self, command: dict[str, object]) -> None:
        assert self._process.stdin
        with self._sending, suppress(OSError, ValueError):  # The listener reports a dead sampler.
            self._process.stdin.write(json.dumps(command).encode() + b"\n")

    def quit(self, wait: float = 0) -> None:
        self.send({"do": "quit"})
        self._listener.join(wait)

    def kill(self) -> None:
        self.is_healthy = False
        self._process.kill()

    def _listen(self) -> None:
        assert self._process.stdin and self._process.stdout
        unfinished = b""
        while data := self._process.stdout.read(1 << 16):
            *lines, unfinished = (unfinished + data).split(b"\n")
            for line in lines:
                self._hear(line)
        code = self._process.wait()
        if self._channel:
            shutil.rmtree(self._channel, ignore_errors=True)
        self.is_alive = False
        how = f"signal {-code}" if code < 0 else f"exit status {code}"
        self.last_words = self.last_words or how
        for ticket in list(self.tickets.values()):
            ticket.warnings.append(
                f"The sampler died ({how}), so the log ends early. What it wrote is intact."
            )
            ticket.end("died")
        with self._sending:
            self._process.stdin.close()
        self._process.stdout.close()

    def _hear(self, line: bytes) -> None:
        if not line.startswith(b'{"run":'):
            self.last_words = line.decode(errors="replace").strip() or self.last_words
        elif (message := json.loads(line))["event"] == "log":
            logger.log(message["level"], "%s", message["text"])
        elif ticket := self.tickets.get(message["run"]):
            if message["event"] == "stopped":
                del self.tickets[message["run"]]
                self.is_healthy &= message["healthy"]
                if not self.is_healthy and not self.tickets:
                    self.send({"do": "quit"})
            ticket.hear(message)


_lock = threading.Lock()
_samplers: list[_Sampler] = []


def begin(request: Request, action: Literal["start", "look"] = "start") -> Ticket:
    """Start a run, and return once its first sample is in the log; or take one look, which has no log."""
    # A warm sampler can idle out just as the request reaches it, so it gets a second try.
    for _ in range(2):
        sampler, ticket = _submit(request, action)
        try:
            if sampler.is_alive and not ticket.answered.wait(_START_SECONDS):
                sampler.kill()
                raise DeviceError(
                    f"The sampler did not start in {_START_SECONDS} s. Is a file system hanging?"
                )
        except KeyboardInterrupt:
            sampler.send({"do": "stop", "run": request.id, "status": "interrupted"})
            raise
        if ticket.refusal:
            raise ticket.refusal
        if ticket.path or ticket.seen:
            return ticket
    raise DeviceError(f"The sampler could not start ({sampler.last_words}). Try reinstalling gpunb.")


def _submit(request: Request, action: str) -> tuple[_Sampler, Ticket]:
    with _lock:
        _samplers[:] = [sampler for sampler in _samplers if sampler.is_alive]
        sampler = _samplers[-1] if _samplers else None
        # A new LD_LIBRARY_PATH, say, only reaches a new process.
        if sampler and not sampler.tickets and sampler.environ != dict(os.environ):
            sampler.is_healthy = False
            sampler.quit(wait=1)
        if not sampler or not sampler.is_healthy:
            try:
                _samplers.append(sampler := _Sampler())
            except OSError as error:
                raise DeviceError(f"Cannot start the sampler process: {reason_of(error)}.") from None
        ticket = sampler.tickets[request.id] = Ticket(request, sampler)
    sampler.send({"do": "log", "level": logger.getEffectiveLevel()})
    sampler.send({"do": action, "request": vars(request)})
    return sampler, ticket


def pass_on_log_level() -> None:
    for sampler in list(_samplers):
        sampler.send({"do": "log", "level": logger.getEffectiveLevel()})


@atexit.register
def shut_down() -> None:
    """End every run as interrupted, and the sampler with them."""
    with _lock:
        while _samplers:
            _samplers.pop().quit(wait=2)


def _disown_samplers() -> None:
    global _lock
    _lock = threading.Lock()
    _samplers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_samplers)
