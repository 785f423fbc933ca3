"""Live samples, one module a kind of device."""

from importlib import import_module

from gpunb.errors import DeviceError
from gpunb.sources.base import NotInstalled, Source, Unavailable, Wish
from gpunb.text import listed

# Each is a module of this package with an `open_source(wish)`, imported only when it is tried.
AUTOMATIC = ("nvml", "tegra", "dmon", "amd", "ascend", "kunlun")
SOURCE_NAMES = ("auto", *AUTOMATIC, "simulated")
HOST_ONLY = Source.name

_WITHOUT_A_GPU = "To try gpunb without a GPU, use --source simulated."


def open_source(name: str, wish: Wish) -> Source:
    """Start the source called `name`. `auto` takes the first that works, and failing all records no GPU."""
    reasons, absent = list[str](), list[str]()
    for candidate in AUTOMATIC if name == "auto" else () if name == HOST_ONLY else (name,):
        try:
            source: Source = import_module(f"gpunb.sources.{candidate}").open_source(wish)
        except NotInstalled as tools:
            absent += tools.args
        except Unavailable as reason:
            reasons.append(str(reason))
        else:
            if candidate == "dmon" and reasons:
                wish.note(f"Recording through dmon, because {reasons[0]}.")
            return source
    if absent:
        reasons.append(
            f"{absent[0]} is not on PATH" if len(absent) == 1 else f"none of {listed(absent)} is on PATH"
        )
    return no_source(name, "; ".join(reasons), wish) if reasons else Source()


def no_source(name: str, reason: str, wish: Wish) -> Source:
    """Fail for a source that was asked for by name; carry on without GPUs for `auto`."""
    if name != "auto":
        raise DeviceError(f"Source {name!r} cannot start: {reason}. {_WITHOUT_A_GPU}")
    wish.note(f"No GPU found, so only the host is recorded: {reason}. {_WITHOUT_A_GPU}", urgent=True)
    return Source()
