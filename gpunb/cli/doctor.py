"""`gpunb doctor`: why nothing shows up, and what to do about each cause."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpunb import __version__, present
from gpunb.errors import DeviceError
from gpunb.recording import store
from gpunb.sources import AUTOMATIC
from gpunb.sources.selection import ENVIRONMENT_KEYS
from gpunb.text import listed, printable

_REMEDIES = {
    "nvml": "For NVIDIA GPUs, install or repair the driver",
    "tegra": "Only a Jetson has it, from JetPack",
    "dmon": "It comes with NVIDIA's driver, and is only needed where nvml fails",
    "amd": "For AMD or Hygon devices, put ROCm's or DTK's bin folder on PATH",
    "ascend": "For Ascend chips, install the driver and put npu-smi on PATH",
    "kunlun": "For Kunlun XPUs, install the runtime and put its xpu-smi on PATH",
}
_FRONT_ENDS = {"anywidget": "anywidget", "jupyterlab_widgets": "@jupyter-widgets/jupyterlab-manager"}


def doctor(options: Namespace) -> None:
    for line in (
        f"gpunb {__version__}, Python {sys.version.split()[0]}",
        *_sources(),
        *_front_end(),
        *_store(),
    ):
        print(printable(line))


def _sources() -> Iterator[str]:
    working = []
    yield from ("", "Sources, in the order that auto tries them")
    for name in AUTOMATIC:
        try:
            working.append(seen := present.look(name))
            yield f"  yes  {name}: {len(seen['devices'])} found through {seen['source']}"
        except DeviceError as error:
            yield f"  no   {name}: {str(error).partition('cannot start: ')[2].rpartition('. To try')[0] or error}."
            yield f"       {_REMEDIES[name]}."
    if chosen := os.environ.get("GPUNB_SOURCE"):
        yield f"  GPUNB_SOURCE={chosen} takes the place of auto."
    if working:
        yield from _devices(working[0])
    else:
        yield "  No source works, so only the host is recorded. To try gpunb anyway, use --source simulated."


def _devices(seen: dict[str, Any]) -> Iterator[str]:
    yield from ("", "Devices")
    readings = dict(seen["readings"])
    for device in seen["devices"]:
        use = "hidden from this process" if device["ordinal"] is None else "visible"
        yield f"  GPU {device['gpu']}: {device['name'] or device['vendor']}, {use}"
        if lacking := [name for name in seen["columns"] if name not in readings[device["gpu"]]]:
            yield f"       lacks {listed(lacking)}: the device or its driver does not report them, so they stay empty"
    if settings := [f"{key}={os.environ[key]}" for key in sorted(ENVIRONMENT_KEYS) if key in os.environ]:
        yield f"  Set here: {listed(settings)}. To record hidden GPUs too, use -i all."
    yield from (f"  {text}" for text, is_urgent in seen["notes"] if is_urgent)


def _extension_version(name: str) -> str | None:
    try:
        from jupyter_core.paths import jupyter_path

        folders = jupyter_path("labextensions")
    except ImportError:
        folders = [os.path.join(sys.prefix, "share", "jupyter", "labextensions")]
    for folder in folders:
        if (about := Path(folder, name, "package.json")).is_file():
            return str(json.loads(about.read_text("utf-8")).get("version"))
    return None


def _front_end() -> Iterator[str]:
    yield from ("", "The widget's front end, as far as this Python's environment shows")
    if not find_spec("jupyter_server"):
        yield "  no   Jupyter server: if yours does not run in another environment, run pip install jupyterlab."
    for package, extension in _FRONT_ENDS.items():
        try:
            pinned = f"{package}=={metadata.version(package)}"
        except metadata.PackageNotFoundError:
            pinned = package
        if version := _extension_version(extension):
            yield f"  yes  {extension} {version}"
        else:
            yield f"  no   {extension}: where the Jupyter server runs, run pip install {pinned} and restart it."
    yield "  A Jupyter server in another environment needs both there too. --display picture needs neither."


def _store() -> Iterator[str]:
    folder = store.folders()[0]
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    is_writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    yield from (
        "",
        f"Store: {folder}"
        + ("" if is_writable else " cannot be written. Set GPUNB_DIR to a folder that can."),
    )
