"""Locks by which the ranks on one machine share out its GPUs.

The locks are in the machine's temp folder, never on the shared file system. The system frees those of
a rank that dies, and another takes over. Where there are no locks each rank samples, and the reader dedupes.
"""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpunb.recording import store
from gpunb.recording.launcher import digest


class Claims:
    def __init__(self, scope: str, temp_store: Path) -> None:
        self._scope, self._held = scope, dict[str, int | None]()
        self._told: dict[str, dict[str, Any]] = {}
        self._folder: Path | None = None
        with suppress(OSError):
            self._folder = store.prepare(temp_store, is_fallback=True)

    def _path(self, thing: str) -> Path:
        assert self._folder
        return self._folder / f".claim-{digest(self._scope, thing)}"

    def take(self, thing: str, message: Mapping[str, object]) -> bool:
        """Claim `thing` if it is free, with a message for those who wait, and return whether it is held."""
        if thing not in self._held:
            try:
                self._held[thing] = self._lock(thing, json.dumps(message))
            except BlockingIOError:
                self.listen(thing)
        return thing in self._held

    def listen(self, thing: str) -> None:
        """Read the message on a thing that is known to be held. On any other, it may be a killed job's."""
        with suppress(OSError, ValueError):
            self._told[thing] = json.loads(self._path(thing).read_bytes())

    def told(self, thing: str) -> dict[str, Any]:
        """Return the last message from another holder of `thing`, who may have let go since."""
        return self._told.get(thing, {})

    def _lock(self, thing: str, message: str) -> int | None:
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
            os.write(descriptor, message.encode())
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
