"""Whose processes are on the GPUs, and so which GPUs are this job's."""

import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from gpunb.formats.model import ProcessRow

_FIRST_PID_NAMESPACE = 0xEFFFFFFC
_LOOKS_REMEMBERED = 10


def driver_shares_our_pids() -> bool:
    """In a container or under WSL the driver may give the host's pids, which mean nothing here."""
    with suppress(OSError):
        if os.stat("/proc/self/ns/pid").st_ino != _FIRST_PID_NAMESPACE:
            return False
    return "microsoft" not in platform.release().lower()


class Ownership:
    def __init__(self, root_pid: int, pids_are_ours: bool) -> None:
        self._root_pid, self._pids_are_ours = root_pid, pids_are_ours
        self._used: dict[int, bool | None] = {}
        self._looks = 0
        self._known: dict[int, ProcessRow] = {}

    def identify(self, row: ProcessRow) -> ProcessRow:
        try:
            process = ancestor = psutil.Process(row.pid)
            name = process.name()
        except (psutil.Error, ValueError, OverflowError):
            return row
        with suppress(psutil.Error):
            while ancestor.pid != self._root_pid and (parent := ancestor.parent()):
                ancestor = parent
        return row._replace(name=name, mine=ancestor.pid == self._root_pid)

    def identify_all(self, listed: Mapping[int, Sequence[ProcessRow]]) -> dict[int, list[ProcessRow]]:
        """Name the processes and say whose they are. One that stays on a GPU is not looked up every time."""
        before = self._known if self._looks % _LOOKS_REMEMBERED else {}
        latest = {row.pid: row for rows in listed.values() for row in rows}
        known = self._known = {pid: before.get(pid) or self.identify(row) for pid, row in latest.items()}
        return {
            gpu: [row._replace(name=known[row.pid].name, mine=known[row.pid].mine) for row in rows]
            for gpu, rows in listed.items()
        }

    def changes(self, found: Mapping[int, Sequence[ProcessRow]]) -> dict[int, bool | None]:
        """Take in one look at the identified processes, and return the GPUs whose `used` it changes."""
        self._looks += 1
        held = {gpu for gpu, rows in found.items() if any(row.mine for row in rows)}
        held |= {gpu for gpu, used in self._used.items() if used}
        changed = {}
        for gpu, rows in found.items():
            # The first look is taken before the cell has had time to touch a GPU.
            all_are_known = self._looks > 1 and self._pids_are_ours and all(r.mine is False for r in rows)
            used = True if gpu in held else False if held or all_are_known else None
            if used != self._used.get(gpu):
                changed[gpu] = self._used[gpu] = used
        return changed
