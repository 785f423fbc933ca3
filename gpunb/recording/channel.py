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
_SPOOL = "events"
_RENEW_BYTES = 1 << 20
_FULL_BYTES = 16 << 20

_states: dict[str, Mapping[str, object]] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_states.clear)


def create() -> Path | None:
    """Make the channel for a new sampler. Without temp space there is none, and events are dropped."""
    try:
        folder = tempfile.mkdtemp(prefix="gpunb-channel-")
    except OSError:
        os.environ.pop(VARIABLE, None)
        return None
    os.environ[VARIABLE] = folder
    for event in list(_states.values()):
        send(event)
    return Path(folder)


def send(event: Mapping[str, object], state: str | None = None) -> None:
    """Append an event, or drop it if no sampler listens. The last event of each `state` greets a new sampler."""
    if state is not None:
        _states[state] = event
    if folder := os.environ.get(VARIABLE):
        line = json.dumps({**event, "pid": os.getpid()}).encode() + b"\n"
        with suppress(OSError), open(os.path.join(folder, _SPOOL), "ab", buffering=0) as spool:
            if spool.tell() < _FULL_BYTES:
                spool.write(line)


class Receiver:
    def __init__(self) -> None:
        folder = os.environ.get(VARIABLE)
        self.folder = Path(folder) if folder else None
        self._lock = threading.Lock()
        self._spool: BinaryIO | None = None
        self._is_unlinked = False

    def receive(self) -> list[dict[str, Any]]:
        events = []
        with self._lock, suppress(OSError):
            if self._is_unlinked and self._spool:
                # A sender may have opened the old file just before it was unlinked.
                events += self._read(self._spool)
                self._spool.close()
                self._spool, self._is_unlinked = None, False
            if self.folder:
                self._spool = self._spool or (self.folder / _SPOOL).open("rb")
                events += self._read(self._spool)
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
