"""Events from the recorded process and its children to the sampler.

The channel is a spool file in a private folder: unlike a pipe it never blocks the sender,
and unlike a socket it needs no port on any system. Children find it through the environment.
"""

import json
import os
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

VARIABLE = "GPUNB_CHANNEL"
_SPOOL, _RECORDING = "events", "recording"
_RENEW_BYTES = 1 << 20
_FULL_BYTES = 16 << 20

_states: dict[str, Mapping[str, object]] = {}
_own_folder: tuple[int, str] | None = None
_dropped = 0

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_states.clear)


def create() -> Path | None:
    """Make the channel for a new sampler. Without temp space there is none, and events are dropped."""
    global _own_folder
    try:
        # Under its earlier name it also reaches the workers that were started in an earlier sampler's time.
        if _own_folder is None or _own_folder[0] != os.getpid():
            raise FileExistsError
        os.mkdir(_own_folder[1], 0o700)
    except OSError:
        try:
            _own_folder = os.getpid(), tempfile.mkdtemp(prefix="gpunb-channel-")
        except OSError:
            os.environ.pop(VARIABLE, None)
            return None
    os.environ[VARIABLE] = _own_folder[1]
    for event in list(_states.values()):
        send(event)
    return Path(_own_folder[1])


def is_recording() -> bool:
    folder = os.environ.get(VARIABLE)
    return bool(folder) and os.access(f"{folder}/{_RECORDING}", os.F_OK)


def send(event: Mapping[str, object], state: str | None = None) -> None:
    """Append an event, or drop it if no sampler listens. The last of each `state` greets a new sampler."""
    global _dropped
    if state is not None:
        _states[state] = event
    if folder := os.environ.get(VARIABLE):
        events = [
            {**event, "pid": os.getpid()},
            *([{"kind": "dropped", "count": _dropped}] if _dropped else ()),
        ]
        data = "".join(f"{json.dumps(each)}\n" for each in events).encode()
        with suppress(OSError), open(os.path.join(folder, _SPOOL), "ab", buffering=0) as spool:
            _dropped += 1
            if spool.tell() < _FULL_BYTES and spool.write(data) == len(data):
                _dropped = 0


class Receiver:
    def __init__(self) -> None:
        folder = os.environ.get(VARIABLE)
        self.folder = Path(folder) if folder else None
        self._lock = threading.Lock()
        self._spool: BinaryIO | None = None
        self._is_unlinked, self._offset = False, 0

    def announce(self, is_recording: bool) -> None:
        """Tell senders whether their spans have anywhere to go."""
        if self.folder:
            with suppress(OSError):
                (Path.touch if is_recording else Path.unlink)(self.folder / _RECORDING)

    def receive(self) -> list[dict[str, Any]]:
        events = []
        with self._lock, suppress(OSError):
            if self._is_unlinked and self._spool:
                # A sender may have opened the old file just before it was unlinked.
                events += self._read(self._spool)
                self._spool.close()
                self._spool, self._is_unlinked, self._offset = None, False, 0
            if self.folder:
                self._spool = self._spool or (self.folder / _SPOOL).open("a+b")
                self._spool.seek(self._offset)
                events += self._read(self._spool)
                self._offset = self._spool.tell()
                if self._spool.tell() > _RENEW_BYTES:
                    (self.folder / _SPOOL).unlink()
                    self._is_unlinked = True
        return events

    @staticmethod
    def _read(spool: BinaryIO) -> list[dict[str, Any]]:
        *lines, unfinished = spool.read().split(b"\n")
        spool.seek(-len(unfinished), os.SEEK_CUR)
        events = []
        for line in lines:
            with suppress(ValueError):
                events.append(json.loads(line))
        return events
