"""The JSON of `rocm-smi`, `hy-smi` and `amd-smi`: any number of documents, on one line or many."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gpunb.formats import limits
from gpunb.formats.amd_keys import add_sample
from gpunb.formats.cells import is_placeholder, value_or_nan
from gpunb.formats.model import ProcessRow
from gpunb.formats.parser import Context, Parser

_OPENING = re.compile(
    r"\s*(?:\{|\[\s*\{?)\s*(?:$|\"(?:card\d+|gpu|gpu_data|timestamp|system|usage|power|temperature|mem_usage)\"\s*:)"
)
_INNER_LINE = re.compile(
    r"\s*(?:[\"}\]]|\{\s*(?:$|[\"}])|\[\s*(?:$|[\"{\[])|(?:-?[\d.]+|null|true|false),?\s*$)"
)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_LONGEST_DOCUMENT = 8 * limits.LINE_BYTES


class AmdJsonParser(Parser):
    title = "rocm-smi or amd-smi JSON"
    vendor = "AMD"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.sink.is_confirmed = False
        self._lines: list[str] = []
        self._depth = self._size = self._first_line = 0

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        return _OPENING.match(line) is not None

    def take(self, line: str) -> bool:
        expects_value = self._lines and self._lines[-1].rstrip().endswith(("[", ":", "},", "],"))
        if _OPENING.match(line) and (
            not expects_value or (not line[0].isspace() and self._lines[-1][0].isspace())
        ):
            self.finish()
            self._first_line = self.context.line_number
        elif (
            not self._lines or not _INNER_LINE.match(line) or (line.lstrip()[0] == "{" and not expects_value)
        ):
            return False
        self._lines.append(line)
        brackets = _STRING.sub("", line)
        self._depth += sum(map(brackets.count, "{[")) - sum(map(brackets.count, "}]"))
        self._size += len(line)
        if self._depth <= 0 or self._size > _LONGEST_DOCUMENT:
            self.finish()
        return True

    def finish(self) -> None:
        text, self._lines, self._depth, self._size = "".join(self._lines), [], 0, 0
        try:
            found = list(_gpus(json.loads(text))) if text else []
            processes = [row for gpu, node in found for row in _processes(gpu, node)]
            leaves = [(gpu, list(_leaves(node))) for gpu, node in found]
        except (ValueError, RecursionError):
            if re.search(r'"(?:card\d+|gpu)"\s*:', text):
                self.sink.is_confirmed = True
                self.context.dropped.append(self._first_line)
            return
        # A list may hold many samples in their order; the keys of an object may have any.
        for gpu, pairs in sorted(leaves, key=lambda entry: entry[0]) if '"card' in text else leaves:
            add_sample(self.sink, gpu, pairs)
        for row in processes:
            self.sink.device(int(row.gpu or 0))
            self.sink.process(row)


def _gpus(document: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    if isinstance(document, list):
        for entry in document:
            yield from _gpus(entry)
    elif isinstance(document, dict):
        if type(document.get("gpu")) is int and 0 <= document["gpu"] < 10**6:
            yield document["gpu"], document
        yield from _gpus(document.get("gpu_data"))
        for key, card in document.items():
            if (number := re.fullmatch(r"card([0-9]{1,6})", key)) and isinstance(card, dict):
                yield int(number[1]), {**card, "system": document.get("system")}


def _processes(gpu: int, node: dict[str, Any]) -> Iterator[ProcessRow]:
    entries = node.get("process_list")
    for entry in entries if isinstance(entries, list) else ():
        about = {key.rpartition(".")[2]: text for key, text in _leaves(entry)}
        if re.fullmatch(r"[0-9]{1,10}", about.get("pid", "")):
            name = None if is_placeholder(about.get("name", "")) else about["name"]
            yield ProcessRow(
                gpu, int(about["pid"]), name, value_or_nan(about.get("vram_mem", ""), "MiB", "B")
            )


def _leaves(node: Any, section: str = "") -> Iterator[tuple[str, str]]:
    for key, value in node.items() if isinstance(node, dict) else ():
        name = f"{section}.{key}" if section else key
        if isinstance(value, dict) and "value" in value:
            yield name, f"{value['value']} {value.get('unit', '')}"
        elif isinstance(value, dict):
            yield from _leaves(value, key)
        elif not isinstance(value, list):
            yield name, str(value)
