"""The host's figures for one run."""

import os
import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from gpunb.measurements import MIB
from gpunb.recording import limits
from gpunb.recording.process_tree import ProcessTree
from gpunb.sources.base import Noter
from gpunb.text import reason_of

# The kernel counts CPU time in steps of 10 ms, so a rate over a shorter time is noise.
_RATE_SECONDS = 0.2


def physical_disks(block: Path = Path("/sys/block")) -> set[str] | None:
    """Name the disks at the bottom of the stack: partitions, RAID and LVM repeat their traffic."""
    with suppress(OSError):
        return {
            disk.name
            for disk in block.iterdir()
            if not re.match(r"loop|z?ram", disk.name) and not any(disk.glob("slaves/*"))
        }
    return None


def physical_interfaces(net: Path = Path("/sys/class/net")) -> set[str] | None:
    """Name the network cards: bonds and bridges repeat their traffic. A container has none of its own."""
    return {device.parent.name for device in net.glob("*/device")} or None


class HostMeter:
    def __init__(self, pid: int, note: Noter) -> None:
        self._pid, self._note = pid, note
        self._tree = ProcessTree(pid)
        self._disks, self._interfaces = physical_disks(), physical_interfaces()
        self._limits = {"cpu_limit": limits.cpu_limit(pid), "ram_limit": limits.memory_limit_bytes(pid) / MIB}
        self._counters, self._counted_at = self._read_counters(), time.monotonic()
        self._rates: dict[str, float] = {}
        self._has_walked = False
        self._count_oom_kills = limits.oom_counter(pid)
        self._oom_kills = self._count_oom_kills()
        self._recent_ram: deque[float] = deque(maxlen=3)

    def last_words(self) -> dict[str, object]:
        """Return what is known of the memory of a process that has just been killed."""
        before, now = self._oom_kills, self._count_oom_kills()
        return {
            "ram": round(max(self._recent_ram), 1) if self._recent_ram else None,
            "ram_limit": round(self._limits["ram_limit"]),
            "oom_kills": None if before is None or now is None else max(0, now - before),
        }

    def slow_job(self) -> None:
        with suppress(psutil.NoSuchProcess):
            if self._has_walked:
                self._tree.walk()
                self._limits["cpu_limit"] = limits.cpu_limit(self._pid)
            self._has_walked = True
            self._tree.weigh()

    def read(self, is_last: bool = False) -> dict[str, float]:
        seconds = time.monotonic() - self._counted_at
        if seconds >= _RATE_SECONDS:
            before, self._counters, self._counted_at = self._counters, self._read_counters(), time.monotonic()
            self._rates = {
                name: (count - before[name]) / seconds
                for name, count in self._counters.items()
                if name in before and count >= before[name]
            }
        values = {**self._limits, **self._rates}
        with suppress(psutil.Error):
            if is_last and self._rates and self._tree.others_cores is None:
                self._tree.walk()  # The run is over within a second, and its children count too.
            if memory := self._tree.memory_bytes():  # A process that has just died reads 0.
                values["ram"] = memory / MIB
                self._recent_ram.append(values["ram"])
        if "cpu" in values:
            values["cpu"] = min(values["cpu"] + (self._tree.others_cores or 0), os.cpu_count() or 1)
        return values

    def _read_counters(self) -> dict[str, float]:
        readers: dict[str, Callable[[], dict[str, float]]] = {
            "CPU time": lambda: {"cpu": self._tree.own_cpu_seconds()},
            "disk traffic": self._disk_megabytes,
            "network traffic": self._network_megabytes,
        }
        counters: dict[str, float] = {}
        for what, reader in readers.items():
            try:
                counters |= reader()
            except psutil.NoSuchProcess:
                continue
            except Exception as error:
                self._note(f"Could not read the host's {what}: {reason_of(error)}.")
        return counters

    def _disk_megabytes(self) -> dict[str, float]:
        counted = psutil.disk_io_counters(perdisk=True, nowrap=False)
        disks = [disk for name, disk in counted.items() if self._disks is None or name in self._disks]
        if not disks:
            raise OSError("no disk is visible")
        return {
            "disk_read": sum(disk.read_bytes for disk in disks) / 1e6,
            "disk_write": sum(disk.write_bytes for disk in disks) / 1e6,
        }

    def _network_megabytes(self) -> dict[str, float]:
        cards = [
            card
            for name, card in psutil.net_io_counters(pernic=True, nowrap=False).items()
            if (name in self._interfaces if self._interfaces else not re.match(r"lo\d*$|Loopback", name))
        ]
        return {
            "net_rx": sum(card.bytes_recv for card in cards) / 1e6,
            "net_tx": sum(card.bytes_sent for card in cards) / 1e6,
        }
