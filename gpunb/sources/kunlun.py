"""Kunlun's XPUs, through their `xpu-smi`. Intel has an unrelated program of the same name."""

from gpunb.formats.kunlun import KunlunRowParser, KunlunTableParser
from gpunb.sources import tools
from gpunb.sources.base import NotInstalled, Source, Unavailable, Wish
from gpunb.sources.selection import KUNLUN
from gpunb.sources.snapshots import SnapshotSource, Way, first_that_works


def open_source(wish: Wish) -> Source:
    if not (program := tools.find("xpu-smi", wish.environ) or tools.find("xpu_smi", wish.environ)):
        raise NotInstalled("xpu-smi")
    try:
        way, first = first_that_works(
            [Way([program], KunlunTableParser), Way([program, "-m"], KunlunRowParser)], wish
        )
    except Unavailable as reason:
        if "intel" in str(reason).lower():
            raise Unavailable(
                "this xpu-smi is Intel's, which gpunb does not support; only Kunlun's is"
            ) from None
        raise
    return SnapshotSource(way, first, wish, KUNLUN)
