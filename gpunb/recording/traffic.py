"""The machine's disk and network counters, in MB, with each byte counted once."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from gpunb.recording.process_files import read_file

_SECTOR_BYTES = 512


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


def _megabytes(names: tuple[str, str], devices: Iterable[tuple[int, int]]) -> dict[str, float]:
    return {name: sum(counts) / 1e6 for name, *counts in zip(names, *devices, strict=True)}


class Traffic:
    """Reads Linux's file for each physical device. psutil, which serves elsewhere, parses every virtual one too."""

    def __init__(self) -> None:
        self._disks, self._cards = physical_disks(), physical_interfaces()

    def of_disks(self) -> dict[str, float]:
        names = "disk_read", "disk_write"
        with suppress(OSError, IndexError):
            if stats := [read_file(f"/sys/block/{disk}/stat").split() for disk in self._disks or ()]:
                return _megabytes(
                    names, ((int(s[2]) * _SECTOR_BYTES, int(s[6]) * _SECTOR_BYTES) for s in stats)
                )
        counted = psutil.disk_io_counters(perdisk=True, nowrap=False)
        disks = [disk for name, disk in counted.items() if self._disks is None or name in self._disks]
        if not disks:
            raise OSError("no disk is visible")
        return _megabytes(names, ((disk.read_bytes, disk.write_bytes) for disk in disks))

    def of_network(self) -> dict[str, float]:
        with suppress(OSError, ValueError):
            if folders := [f"/sys/class/net/{card}/statistics" for card in self._cards or ()]:
                return {
                    f"net_{way}": sum(int(read_file(f"{folder}/{way}_bytes")) for folder in folders) / 1e6
                    for way in ("rx", "tx")
                }
        cards = [
            (card.bytes_recv, card.bytes_sent)
            for name, card in psutil.net_io_counters(pernic=True, nowrap=False).items()
            if (name in self._cards if self._cards else not re.match(r"lo\d*$|Loopback", name))
        ]
        return _megabytes(("net_rx", "net_tx"), cards)
