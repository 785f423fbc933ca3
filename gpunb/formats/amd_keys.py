"""What AMD's and Hygon's tools call each measurement, in their tables, JSON, CSV and lists."""

import math
import re
from collections.abc import Iterable

from gpunb.formats.cells import is_placeholder, value_or_nan
from gpunb.formats.parser import Sink
from gpunb.formats.times import Stamp
from gpunb.measurements import CATALOGUE

# Best first: the edge temperature is the one that compares with NVIDIA's.
_KEYS = {
    "sm": "gpu use|gpu%|gfx_activity|gfx_usage|gfx_util|gfx%|gfx",
    "mem": "gpu memory read/write activity|gpu memory use|umc_activity|mem_util|mem%|mem",
    "fb": "vram total used memory|used_vram|vram_used",
    "fb_total": "vram total memory|total_vram|vram_total",
    "fb_pct": "gpu memory allocated|vram%|vram_percent",
    "pwr": "average graphics package power|current socket graphics package power|avgpwr|socket_power"
    "|current_socket_power|average_socket_power|power_usage|power",
    "pwr_limit": "max graphics package power|pwrcap|pwr_cap|power_cap|max_power",
    "temp": "temperature (sensor edge)|temperature.edge|edge|temperature (sensor junction)|temperature.hotspot"
    "|hotspot|hotspot_temperature|gpu_temp|gpu_t|temp|temperature (sensor #1)",
    "mtemp": "temperature (sensor memory)|temperature (sensor mem)|temperature.mem|memory_temperature|mem_temp|mem_t",
    "pclk": "sclk clock speed|sclk|gfx_0.clk|gfx_0_clk|gfx_clock|gfx_clk",
    "mclk": "mclk clock speed|mclk|mem_0.clk|mem_0_clk|mem_clock|mem_clk",
    "fan": "fan speed|fan.usage|fan",
    "enc": "enc%|enc_util|encoder",
    "dec": "dec%|dec_util|decoder",
}
_RANKED = {key: (name, rank) for name, keys in _KEYS.items() for rank, key in enumerate(keys.split("|"))}
_DESCRIPTIONS = {
    "name": ("card series", "device name", "market_name"),
    "uuid": ("unique id", "uuid", "asic_serial"),
    "driver": ("driver version", "driver.version", "driver_version"),
}
_KEY_AND_UNIT = re.compile(r"(.*?)(?: \((%|vram%|c|w|b|mib|mb|level)\))?")


def _parts(key: str) -> tuple[str, str]:
    key = re.sub(r"^[dh]cu", "gpu", key.strip(" :").lower())
    match = _KEY_AND_UNIT.fullmatch(key)
    return (match[1], (match[2] or "").removeprefix("vram")) if match else (key, "")


def is_measurement(key: str) -> bool:
    return _parts(key)[0] in _RANKED


def vendor_of(text: str) -> str:
    return "Hygon" if re.search(r"\b[DH]CU\b", text, re.IGNORECASE) else "AMD"


def add_sample(sink: Sink, gpu: int, pairs: Iterable[tuple[str, str]], when: Stamp | None = None) -> bool:
    """Add one GPU's keys and values, and return whether any was a measurement. A key may be `section.key`."""
    found: dict[str, tuple[bool, int, float]] = {}
    texts: dict[str, str] = {}
    for full_key, text in pairs:
        key, written = _parts(full_key)
        sink.vendor = "Hygon" if vendor_of(full_key) == "Hygon" else sink.vendor
        texts[key] = texts[key.rpartition(".")[2]] = text
        if known := _RANKED.get(key) or _RANKED.get(key.rpartition(".")[2]):
            name, rank = known
            if name == "mem" and sink.vendor == "Hygon" and key == "gpu memory use":
                name = "fb_pct"  # hy-smi gives how full under the name that rocm-smi uses for how busy.
            if key == "mem" and "hotspot" in texts:
                name = "mtemp"  # The CSV of `amd-smi metric` has no sections.
            value = value_or_nan(text.strip(" ()"), CATALOGUE[name].unit, written)
            if name not in found or (math.isnan(value), rank) < found[name][:2]:
                found[name] = (math.isnan(value), rank, value)
    if found and (stamp := texts.get("timestamp")):
        when = sink.context.calendar.parse(stamp)
    if found:
        sink.sample(gpu, {name: value for name, (_, _, value) in found.items()}, when)
    for attribute, keys in _DESCRIPTIONS.items():
        if given := [texts[key] for key in keys if not is_placeholder(texts.get(key, ""))]:
            setattr(sink.device(gpu), attribute, given[0])
    return bool(found)
