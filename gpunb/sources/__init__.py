"""Live samples, one module a kind of device."""

from importlib import import_module

from gpunb.errors import DeviceError
from gpunb.sources.base import Source, Unavailable, Wish

# Each is a module of this package with an `open_source(wish)`, imported only when it is tried.
AUTOMATIC = ("nvml", "dmon")
SOURCE_NAMES = ("auto", *AUTOMATIC, "simulated")

_WITHOUT_A_GPU = "To try gpunb without a GPU, use --source simulated."


def open_source(name: str, wish: Wish) -> Source:
    """Start the source called `name`. `auto` takes the first that works, and failing all records no GPU."""
    reasons = []
    for candidate in AUTOMATIC if name == "auto" else (name,):
        try:
            source: Source = import_module(f"gpunb.sources.{candidate}").open_source(wish)
        except Unavailable as reason:
            reasons.append(str(reason))
            continue
        if reasons:
            wish.note(f"Recording through {source.name}, because {'; '.join(reasons)}.")
        return source
    return no_source(name, "; ".join(reasons), wish)


def no_source(name: str, reason: str, wish: Wish) -> Source:
    """Fail for a source that was asked for by name; carry on without GPUs for `auto`."""
    if name != "auto":
        raise DeviceError(f"Source {name!r} cannot start: {reason}. {_WITHOUT_A_GPU}")
    wish.note(f"No GPU found, so only the host is recorded: {reason}. {_WITHOUT_A_GPU}", urgent=True)
    return Source()
