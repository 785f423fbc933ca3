"""Huawei's Ascend chips, through `npu-smi`."""

import re
from contextlib import suppress

from gpunb.formats.npu_smi import NpuTableParser
from gpunb.sources import tools
from gpunb.sources.base import NotInstalled, Source, Wish
from gpunb.sources.selection import ASCEND, Candidate
from gpunb.sources.snapshots import SnapshotSource, Way, first_that_works

_MAPPING_ROW = re.compile(r"\s*(\d+)\s+(\d+)\s+(\d+)\s")


def open_source(wish: Wish) -> Source:
    if not (program := tools.find("npu-smi", wish.environ, "/usr/local/sbin")):
        raise NotInstalled("npu-smi")
    way, first = first_that_works([Way([program, "info"], NpuTableParser)], wish)
    logical_ids = {}
    # The variable counts logical chips, which are neither the table's NPU ids nor its chip ids.
    if ASCEND[0][0] in wish.environ:
        with suppress(OSError):
            for line in tools.output_of([program, "info", "-m"], wish.patience.seconds_left()):
                if row := _MAPPING_ROW.match(line):
                    logical_ids[first.log.identities.get(f"{row[1]}/{row[2]}")] = int(row[3])
    candidates = [Candidate(gpu, logical_id=logical_ids.get(gpu)) for gpu in sorted(first.log.devices)]
    return SnapshotSource(way, first, wish, ASCEND, candidates)
