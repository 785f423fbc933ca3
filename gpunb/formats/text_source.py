"""A file's bytes as whole lines of UTF-8, however it was encoded or packed, and as it grows."""

import codecs
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from gpunb.errors import LogError
from gpunb.formats import limits

CHUNK_BYTES = 4 << 20
_HEAD_BYTES = 256
_GZIP = b"\x1f\x8b"
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save the sheet as CSV",
    b"\xfd7zX": "packed with xz. Unpack it; only gzip is read directly",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it; only gzip is read directly",
    b"BZh9": "packed with bzip2. Unpack it; only gzip is read directly",
    b"PAR1": "a Parquet file, which does not grow. Open it with gpunb.read",
}
_TERMINAL_CODES = re.compile(rb"\x1b(?:\[[0-9;?]{0,20}[a-zA-Z]|\(B)")
_ODD_SPACES = (b"\xc2\xa0", b"\xe2\x80\xaf")


class _Decoder:
    """Raw bytes to UTF-8, from a file's first byte on."""

    def __init__(self) -> None:
        self.looks_binary = False
        self.unpacked_bytes = 0
        self.damage: str | None = None
        self._undecided = b""
        self._is_packed: bool | None = None
        self._unpacker = zlib.decompressobj(wbits=31)
        self._first_text: bytes | None = b""
        self._utf16: codecs.IncrementalDecoder | None = None

    def feed(self, raw: bytes) -> Iterator[bytes]:
        if self._is_packed is None:
            raw = self._undecided = self._undecided + raw
            if len(raw) < len(_GZIP):
                return
            self._is_packed, self._undecided = raw.startswith(_GZIP), b""
        for data in self._unpack(raw) if self._is_packed else [raw]:
            yield self._transcode(data)

    def rest(self) -> bytes:
        if self._is_packed and not self._unpacker.eof:
            self.damage = self.damage or "The gzip file ends early, so its last rows are missing."
        return self._undecided + (self._first_text or b"")

    def _unpack(self, raw: bytes) -> Iterator[bytes]:
        data = b""
        while (raw or len(data) == CHUNK_BYTES) and not self.damage:
            if self._unpacker.eof:
                if not raw.strip(b"\0"):
                    return
                self._unpacker = zlib.decompressobj(wbits=31)
            try:
                data = self._unpacker.decompress(raw, CHUNK_BYTES)
            except zlib.error as error:
                raise LogError(
                    f"its gzip data is damaged ({error}). Copy it again, or rescue it with zcat"
                ) from None
            raw = self._unpacker.unused_data if self._unpacker.eof else self._unpacker.unconsumed_tail
            self.unpacked_bytes += len(data)
            yield data

    def _transcode(self, data: bytes) -> bytes:
        if self._first_text is not None:
            data = self._first_text = self._first_text + data
            if len(data) < 4:
                return b""
            self._first_text = None
            if what := _OTHER_FILES.get(data[:4]):
                raise LogError(f"it is {what}")
            if data.startswith(codecs.BOM_UTF16_LE) or re.match(rb"([^\0]\0){2}", data):
                self._utf16 = codecs.getincrementaldecoder("utf-16-le")("replace")
            elif data.startswith(codecs.BOM_UTF16_BE) or re.match(rb"(\0[^\0]){2}", data):
                self._utf16 = codecs.getincrementaldecoder("utf-16-be")("replace")
            else:
                self.looks_binary = re.search(rb"[\0-\6\x0e-\x1a]", data[:4096]) is not None
        return self._utf16.decode(data).encode() if self._utf16 else data


def _tidied(text: bytes) -> bytes:
    if b"\r" in text:
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\x1b" in text:
        text = _TERMINAL_CODES.sub(b"", text)
    if not text.isascii():
        text = text.replace(codecs.BOM_UTF8, b"")
        for space in _ODD_SPACES:
            text = text.replace(space, b" ")
    return text


class TextSource:
    """With `follow`, it goes on from the start of a file that was truncated or replaced."""

    def __init__(self, origin: Path | bytes, follow: bool = False, head: bytes = b"") -> None:
        self.origin, self._follow = origin, follow
        self.size = self.offset = self._modified = 0
        self.decoder = _Decoder()
        self._file: BinaryIO | None = None
        self._head, self._unfinished = head, b""

    def pieces(self) -> Iterator[bytes]:
        """Yield the whole lines that are new, a few megabytes at a time."""
        try:
            if self._file and self._is_replaced(self._file):
                yield from self._read(self._file)
                self.close()
                self._restart()
            if self._file is None:
                self._file = (
                    io.BytesIO(self.origin) if isinstance(self.origin, bytes) else self.origin.open("rb")
                )
            if self._is_rewritten(self._file):
                if not self._follow:
                    return  # The log was renamed a moment ago, and its path will be put right.
                self._restart()
            yield from self._read(self._file)
        finally:
            # An open file can be read to its end after it was rotated away, but Windows could not rotate it.
            if not (self._follow and os.name == "posix"):
                self.close()

    def rest(self) -> tuple[bytes, bool]:
        """Return what follows the last line break, and whether the file may have been cut there."""
        rest, self._unfinished = self._unfinished + self.decoder.rest(), b""
        return _tidied(rest) + b"\n", not rest.endswith(b"\r")

    def origin_exists(self) -> bool:
        return isinstance(self.origin, bytes) or self.origin.exists()

    def has_changed(self) -> bool:
        with suppress(OSError):
            if isinstance(self.origin, Path):
                status = self.origin.stat()
                return status.st_size != self.offset or status.st_mtime_ns != self._modified
        return False

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _is_replaced(self, file: BinaryIO) -> bool:
        assert isinstance(self.origin, Path)
        return self.origin.exists() and not os.path.samestat(self.origin.stat(), os.fstat(file.fileno()))

    def _is_rewritten(self, file: BinaryIO) -> bool:
        file.seek(0)
        return file.read(len(self._head)) != self._head or file.seek(0, os.SEEK_END) < self.offset

    def _restart(self) -> None:
        self.offset, self.decoder = 0, _Decoder()
        self._head = self._unfinished = b""

    def _read(self, file: BinaryIO) -> Iterator[bytes]:
        self._modified = os.fstat(file.fileno()).st_mtime_ns if isinstance(self.origin, Path) else 0
        self.size = file.seek(0, os.SEEK_END)
        file.seek(self.offset)
        while raw := file.read(max(0, min(self._read_size(), self.size - self.offset))):
            self._head = self._head[: self.offset] + raw[: max(0, _HEAD_BYTES - self.offset)]
            self.offset += len(raw)
            for text in self.decoder.feed(raw):
                if whole := self._whole_lines(self._unfinished + text):
                    yield whole

    def _read_size(self) -> int:
        # Small steps through a packed file keep `offset` a fair measure of progress.
        return CHUNK_BYTES if self._head and not self._head.startswith(_GZIP) else 1 << 17

    def _whole_lines(self, text: bytes) -> bytes:
        if b"\0" in text:
            # A crash or a second writer leaves a hole. The row before it is torn; the one after it is not.
            text = re.sub(rb"\0+", "\N{REPLACEMENT CHARACTER}\n".encode(), text)
        # A carriage return at the very end may be half of a line break.
        end = text.rfind(b"\n") + 1
        end = max(end, text.rfind(b"\r", end, len(text.rstrip(b"\r"))) + 1)
        self._unfinished = text[end:]
        if len(self._unfinished) > limits.LINE_BYTES:
            raise too_long()
        return _tidied(text[:end])


def too_long() -> LogError:
    return LogError(
        f"it has a line of over {limits.LINE_BYTES >> 20} MiB, which no GPU tool writes. Check the path"
    )
