"""The formats that gpunb reads, and what to say of a file that is in none of them."""

import re
from collections.abc import Sequence

from gpunb.formats.amd_json import AmdJsonParser
from gpunb.formats.amd_text import AmdCsvParser, AmdListParser, AmdOverviewParser, AmdTableParser
from gpunb.formats.dmon import DmonParser, PmonParser
from gpunb.formats.export_csv import ExportParser
from gpunb.formats.gpulog_reader import GpulogParser
from gpunb.formats.kunlun import KunlunRowParser, KunlunTableParser
from gpunb.formats.npu_smi import NpuTableParser, NpuWatchParser
from gpunb.formats.parser import Parser
from gpunb.formats.query_csv import QueryParser
from gpunb.formats.tegrastats import TegrastatsParser
from gpunb.text import counted, printable

FORMATS: tuple[type[Parser], ...] = (
    GpulogParser,
    DmonParser,
    PmonParser,
    ExportParser,
    TegrastatsParser,
    NpuTableParser,
    NpuWatchParser,
    KunlunRowParser,
    KunlunTableParser,
    AmdJsonParser,
    AmdCsvParser,
    AmdTableParser,
    AmdListParser,
    AmdOverviewParser,
    QueryParser,
)

_LOOK_ALIKES = {
    r"\| NVIDIA-SMI \d|=NVSMI LOG=|<nvidia_smi_log>": "it is nvidia-smi's report for people, which gpunb does not "
    "read. Log with nvidia-smi dmon -o DT, or with nvidia-smi --query-gpu=... --format=csv",
    r"NVIDIA-SMI has failed|Failed to initialize NVML|No devices were found": "it holds only nvidia-smi's error "
    "message. Check the driver on the machine that wrote it",
    r"Timestamp, DeviceId|\| Device ID \| Device Information": "it comes from Intel's xpu-smi, which gpunb does "
    "not read. Only Kunlun's program of that name is supported",
    r"(?m)^[\d :]+(?: +(?:\d+|-)){3,} *$": "it looks like rows of nvidia-smi dmon without their header. "
    "Put the two # lines back on top",
}
_EXAMPLE = 'gpunb.read(path, columns="timestamp,index,utilization.gpu,memory.used")'


def why_unknown(strays: Sequence[str], columns: Sequence[str], is_empty: bool) -> str:
    """Give the cause and the remedy, from the first lines of a file that no parser wanted."""
    if is_empty:
        return (
            "it is empty. If its tool is still running, the output may be buffered: gpunb.watch waits for it"
        )
    for pattern, advice in _LOOK_ALIKES.items():
        if re.search(pattern, "\n".join(strays)):
            return advice
    row = next(
        (line for line in strays if re.search(r"\d(?: ?%| MiB| W)?\s*[,;]\s*\"?\d|^\d+(?: %| MiB)?$", line)),
        None,
    )
    if columns and strays:
        return (
            f"no line fits the {counted(len(columns), 'column')} given, such as "
            f"'{printable((row or strays[0])[:100])}'. Give the fields of the query, in their order"
        )
    if row:
        return (
            f"it looks like CSV without nvidia-smi's header ('{printable(row[:100])}'). "
            f"Name the fields of the query, as in {_EXAMPLE}"
        )
    start = f" (it starts '{printable(strays[0][:60])}')" if strays else ""
    return (
        f"its format is unknown{start}. gpunb reads its own logs and those of "
        "nvidia-smi (dmon, pmon, --query-gpu), PaddlePaddle, rocm-smi, hy-smi, amd-smi, npu-smi, xpu-smi and tegrastats"
    )
