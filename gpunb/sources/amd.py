"""AMD and Hygon devices, through `rocm-smi`, `hy-smi` or `amd-smi`."""

import time

from gpunb.formats.amd_json import AmdJsonParser
from gpunb.formats.amd_text import AmdTableParser
from gpunb.formats.model import ProcessRow
from gpunb.formats.parser import Sink
from gpunb.sources import tools
from gpunb.sources.base import NotInstalled, Source, Wish
from gpunb.sources.selection import ROCM
from gpunb.sources.snapshots import SNAPSHOT_SECONDS, SnapshotSource, Way, first_that_works, processes_in

_HOMES = ("/opt/rocm/bin", "/opt/hyhal/bin")
_SHOWN = (
    "--showuse",
    "--showmemuse",
    "--showmeminfo",
    "vram",
    "--showtemp",
    "--showpower",
    "--showproductname",
)
# rocm-smi names the devices in the same call that samples them, so it comes before amd-smi.
_FLAGS = {
    "hy-smi": (*_SHOWN, "--json"),
    "rocm-smi": (
        *_SHOWN,
        "--showmaxpower",
        "--showclocks",
        "--showuniqueid",
        "--showdriverversion",
        "--json",
    ),
    "amd-smi": ("metric", "-u", "-m", "-p", "-t", "-c", "--json"),
}
_PROCESS_SECONDS = 5


def open_source(wish: Wish) -> Source:
    found = {name: program for name in _FLAGS if (program := tools.find(name, wish.environ, *_HOMES))}
    if not found:
        raise NotInstalled(*_FLAGS)
    ways = [Way([program, *_FLAGS[name]], AmdJsonParser) for name, program in found.items()]
    ways += [Way([program], AmdTableParser) for name, program in found.items() if name != "amd-smi"]
    return AmdSource(*first_that_works(ways, wish), wish, found.get("amd-smi"))


class AmdSource(SnapshotSource):
    def __init__(self, way: Way, first: Sink, wish: Wish, amd_smi: str | None) -> None:
        super().__init__(way, first, wish, ROCM)
        self._amd_smi, self._processes_due = amd_smi, 0.0
        about = {}
        if amd_smi and self.name == "amd-smi":
            command = [amd_smi, "static", "--asic", "--driver", "--json"]
            about = Way(command, AmdJsonParser).run(wish.patience.seconds_left())[0].log.devices
        for device in self.devices:
            device.vendor = "Hygon" if self.name == "hy-smi" else device.vendor
            if known := about.get(device.gpu):
                device.name, device.uuid, device.driver = known.name, known.uuid, known.driver
        if not amd_smi:
            wish.note("Processes are not listed, because only amd-smi tells which GPU each is on.")

    def processes(self) -> dict[int, list[ProcessRow]]:
        if not self._amd_smi or time.monotonic() < self._processes_due:
            return {}
        self._processes_due = time.monotonic() + _PROCESS_SECONDS
        sink, _ = Way([self._amd_smi, "process", "--json"], AmdJsonParser).run(SNAPSHOT_SECONDS)
        return processes_in(sink, [device.gpu for device in self.devices])
