"""A flight recorder for GPUs in a notebook: `%load_ext gpunb`, then put `%%gpulog` on a cell."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from gpunb import gpumon, sim
    from gpunb.api import compare, last, read, record, runs, start, watch
    from gpunb.errors import DeviceError, LogError
    from gpunb.gpumon import extract, log_context, parse_log
    from gpunb.inside.spans import mark, span
    from gpunb.messages import get_log_level, set_log_level
    from gpunb.present import devices, memory_report, processes, snapshot
    from gpunb.recording_run import Recording
    from gpunb.run import Run

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "LogError",
    "Recording",
    "Run",
    "compare",
    "devices",
    "extract",
    "get_log_level",
    "gpumon",
    "last",
    "log_context",
    "mark",
    "memory_report",
    "parse_log",
    "processes",
    "read",
    "record",
    "runs",
    "set_log_level",
    "sim",
    "snapshot",
    "span",
    "start",
    "watch",
]

# Each name is imported on first use: the sampler process and `%load_ext` need few of them.
_HOMES = {
    "errors": ("DeviceError", "LogError"),
    "gpumon": ("extract", "log_context", "parse_log"),
    "inside.spans": ("mark", "span"),
    "messages": ("get_log_level", "set_log_level"),
    "present": ("devices", "memory_report", "processes", "snapshot"),
    "recording_run": ("Recording",),
    "run": ("Run",),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gpunb' has no attribute {name!r}")
    if name in ("gpumon", "sim"):
        return import_module(f"gpunb.{name}")
    home = next((module for module, names in _HOMES.items() if name in names), "api")
    globals()[name] = getattr(import_module(f"gpunb.{home}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    from gpunb.ipython.magic import load

    load(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    from gpunb.ipython.magic import unload

    unload(shell)
