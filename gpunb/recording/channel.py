"""Events from the recorded process and its children to the sampler.

The channel is a spool file in a private folder: unlike a pipe it never blocks the sender,
and unlike a socket it needs no port on any system. Children find it through the environment.
"""

import json
import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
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


def _folders() -> list[str]:
    """List the channels of this process's ancestors that record, and last its own."""
    return [folder for folder in os.environ.get(VARIABLE, "").split(os.pathsep) if folder]


def create() -> Path | None:
    """Make the channel for a new sampler. Without temp space there is none, and events are dropped."""
    global _own_folder
    earlier = _own_folder[1] if _own_folder and _own_folder[0] == os.getpid() else None
    inherited = [folder for folder in _folders() if folder != earlier]
    try:
        # Under its earlier name it also reaches the workers that were started in an earlier sampler's time.
        os.mkdir(earlier or "", 0o700)
    except OSError:
        try:
            earlier = tempfile.mkdtemp(prefix="gpunb-channel-")
        except OSError:
            return None
    assert earlier
    _own_folder, os.environ[VARIABLE] = (os.getpid(), earlier), os.pathsep.join([*inherited, earlier])
    for event in list(_states.values()):
        send_to(earlier, [{**event, "pid": os.getpid()}])
    return Path(earlier)


def is_recording() -> bool:
    return any(os.access(f"{folder}/{_RECORDING}", os.F_OK) for folder in _folders())


def send(event: Mapping[str, object], state: str | None = None) -> None:
    """Append an event, or drop it if no sampler listens. The last of each `state` greets a new sampler."""
    global _dropped
    if state is not None:
        _states[state] = event
    events = [{**event, "pid": os.getpid()}, *([{"kind": "dropped", "count": _dropped}] if _dropped else ())]
    had_room = [send_to(folder, events) for folder in _folders()]
    _dropped = 0 if all(had_room) else _dropped + 1


def send_to(folder: str, events: Sequence[Mapping[str, object]]) -> bool:
    """Return False if the channel is there, but full."""
    data = "".join(f"{json.dumps(event)}\n" for event in events).encode()
    with suppress(OSError), open(os.path.join(folder, _SPOOL), "ab", buffering=0) as spool:
        return spool.tell() < _FULL_BYTES and spool.write(data) == len(data)
    return True


class Receiver:
    def __init__(self, folder: str) -> None:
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
        events: list[dict[str, Any]] = []
        with self._lock, suppress(OSError):
            if (
                self._spool
                and not self._is_unlinked
                and os.fstat(self._spool.fileno()).st_size == self._offset
            ):
                return events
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
