"""The catalogue: what each measurement is called, its unit and what it means."""

from typing import NamedTuple

MIB = 2**20


class Measurement(NamedTuple):
    name: str
    label: str
    unit: str
    meaning: str
    decimals: int = 0
    digits: int = 3
    """Digits before the point that the log leaves room for."""
    limit: str | None = None
    """The measurement that is this one's ceiling."""

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label


_M = Measurement

GPU_MEASUREMENTS = (
    _M("sm", "GPU utilisation", "%", "Share of the time that any kernel ran, however small"),
    _M("mem", "Memory activity", "%", "Share of the time that memory was read or written; not how full"),
    _M("fb", "Memory used", "MiB", "Device memory held by all processes", 0, 6, "fb_total"),
    _M("fb_total", "Memory in all", "MiB", "Size of the device's memory", 0, 6),
    _M("fb_pct", "Memory full", "%", "Memory used, as a share of memory in all", 1),
    _M("pwr", "Power", "W", "Power draw of the board", 2, 4, "pwr_limit"),
    _M("pwr_limit", "Power limit", "W", "The power cap in force", 1, 4),
    _M("energy", "Energy", "J", "The hardware's energy counter, from the run's start", 2, 9),
    _M("temp", "Core temperature", "°C", "Temperature of the GPU's core"),
    _M("mtemp", "Memory temperature", "°C", "Temperature of the GPU's memory"),
    _M("pclk", "Core clock", "MHz", "Clock of the compute units", 0, 4),
    _M("mclk", "Memory clock", "MHz", "Clock of the memory", 0, 5),
    _M("throttle", "Throttle reasons", "bits", "Why the clocks are held down, as NVML's bits", 0, 4),
    _M("enc", "Video encoder", "%", "Utilisation of the video encoder"),
    _M("dec", "Video decoder", "%", "Utilisation of the video decoder"),
    _M("jpg", "JPEG decoder", "%", "Utilisation of the JPEG decoder"),
    _M("ofa", "Optical flow", "%", "Utilisation of the optical flow accelerator"),
    _M("fan", "Fan speed", "%", "The fan's target speed; it can exceed 100"),
    _M("rxpci", "PCIe received", "MB/s", "PCIe traffic into the GPU", 1, 6),
    _M("txpci", "PCIe sent", "MB/s", "PCIe traffic out of the GPU", 1, 6),
    _M("nvlrx", "NVLink received", "MB/s", "Traffic into the GPU over all links", 1, 7),
    _M("nvltx", "NVLink sent", "MB/s", "Traffic out of the GPU over all links", 1, 7),
    _M("smutil", "SM activity", "%", "Share of the multiprocessors that were busy", 1),
    _M("smocc", "SM occupancy", "%", "Warps active, against the most that fit", 1),
    _M("mmaact", "Tensor activity", "%", "Share of the time that tensor cores worked", 1),
    _M("dram", "Memory bandwidth", "%", "Memory bandwidth used, against the most possible", 1),
)

ALLOCATOR_MEASUREMENTS = (
    _M(
        "alloc",
        "Framework memory in use",
        "MiB",
        "Memory that the framework's tensors occupy",
        1,
        6,
        "fb_total",
    ),
    _M(
        "reserved",
        "Framework memory reserved",
        "MiB",
        "Memory that its allocator holds, used or not",
        1,
        6,
        "fb_total",
    ),
)

HOST_MEASUREMENTS = (
    _M("cpu", "CPU busy", "cores", "Cores kept busy by this process and its children", 2, 4, "cpu_limit"),
    _M("cpu_limit", "CPU allotted", "cores", "Cores that the affinity mask and the cgroup allow", 2, 4),
    _M("ram", "Host memory", "MiB", "Memory held by this process and its children", 1, 8, "ram_limit"),
    _M("ram_limit", "Host memory limit", "MiB", "The cgroup's limit, or else the machine's memory", 0, 8),
    _M("disk_read", "Disk read", "MB/s", "Reads from the machine's local disks", 2, 6),
    _M("disk_write", "Disk write", "MB/s", "Writes to the machine's local disks", 2, 6),
    _M("net_rx", "Network received", "MB/s", "Traffic into the machine, loopback left out", 2, 6),
    _M("net_tx", "Network sent", "MB/s", "Traffic out of the machine, loopback left out", 2, 6),
)

# Counters that only nvidia-smi dmon reports.
DMON_MEASUREMENTS = (
    _M("bar1", "BAR1 memory used", "MiB", "Memory mapped for the CPU and for other GPUs", 0, 6),
    _M("ccpm", "Protected memory used", "MiB", "Memory used by confidential computing", 0, 6),
    _M("pviol", "Power violations", "%", "Share of the time that the power cap held the clocks down"),
    _M("tviol", "Thermal violation", "0 or 1", "Whether heat held the clocks down"),
    _M("sbecc", "Single-bit ECC errors", "errors", "Memory errors that were corrected", 0, 6),
    _M("dbecc", "Double-bit ECC errors", "errors", "Memory errors that were not corrected", 0, 6),
    _M("pci", "PCIe replays", "errors", "Packets that had to be sent again", 0, 6),
)

CATALOGUE = {
    m.name: m for m in GPU_MEASUREMENTS + ALLOCATOR_MEASUREMENTS + DMON_MEASUREMENTS + HOST_MEASUREMENTS
}
GPU_NAMES = tuple(m.name for m in GPU_MEASUREMENTS)
ALLOCATOR_NAMES = tuple(m.name for m in ALLOCATOR_MEASUREMENTS)
HOST_NAMES = tuple(m.name for m in HOST_MEASUREMENTS)

THROTTLE_REASONS = {
    0x1: "idle",
    0x2: "application clocks",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
    0x100: "display clocks",
    0x200: "board limit",
    0x400: "reliability",
}


def describe(name: str, unit: str = "") -> Measurement:
    """Return the catalogue's entry, or a plain one for a column that only some log has."""
    return CATALOGUE.get(name) or Measurement(name, name, unit, "", 2, 6)


def with_fullness(values: dict[str, float]) -> dict[str, float]:
    """Add `fb_pct` to one GPU's readings, where they allow it."""
    if "fb" in values and values.get("fb_total", 0) > 0:
        values["fb_pct"] = 100 * values["fb"] / values["fb_total"]
    return values
