"""Lets the ranks on one machine share out its GPUs, so that each is sampled once.

The locks are in the machine's temp folder, never on the shared file system. The system frees those of
a rank that dies, and another takes over. Where there are no locks each rank samples, and the reader dedupes.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpunb.recording import store
from gpunb.recording.launcher import digest

HOST = "host"


class Claims:
    def __init__(self, scope: str, temp_store: Path, channel: str) -> None:
        self._channel = channel
        self.other_channels: set[str] = set()
        """Where the recorders that hold the other claims listen."""
        self._scope, self._held = scope, dict[str, int | None]()
        self._folder: Path | None = None
        with suppress(OSError):
            self._folder = store.prepare(temp_store, is_fallback=True)

    def _path(self, thing: str) -> Path:
        assert self._folder
        return self._folder / f".claim-{digest(self._scope, thing)}"

    def take(self, things: Iterable[str]) -> set[str]:
        """Claim what is free of `things`, and return all that this recorder now holds."""
        others = set()
        for thing in (thing for thing in things if thing not in self._held):
            try:
                self._held[thing] = self._lock(thing)
            except BlockingIOError:
                with suppress(OSError):
                    others.add(self._path(thing).read_text())
        self.other_channels = others - {"", self._channel}
        return set(self._held)

    def _lock(self, thing: str) -> int | None:
        if sys.platform == "win32" or self._folder is None:
            return None
        import fcntl

        try:
            descriptor = os.open(self._path(thing), os.O_RDWR | os.O_CREAT, 0o600)
        except OSError:
            return None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(descriptor).st_nlink == 0:  # Its holder has just let go of it and removed it.
                raise BlockingIOError
            os.ftruncate(descriptor, 0)
            os.write(descriptor, self._channel.encode())
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                raise
            return None
        return descriptor

    def release(self) -> None:
        while self._held:
            thing, descriptor = self._held.popitem()
            if descriptor is not None:
                with suppress(OSError):
                    self._path(thing).unlink()
                os.close(descriptor)
