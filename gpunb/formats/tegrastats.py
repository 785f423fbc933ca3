"""`tegrastats`, on a Jetson. Its one GPU shares the board's memory."""

import re

from gpunb.formats.parser import Context, Parser

_START = re.compile(r"\s*(?:(\d\d)-(\d\d)-(\d{4}) (\d\d:\d\d:\d\d) )?RAM (\d{1,9})/(\d{1,9})MB \(lfb")
# Each pattern takes in what follows the number, so that half a number never matches.
_READINGS = {
    "sm": re.compile(r" GR3D(?:_FREQ)? (\d{1,3})%"),
    "pclk": re.compile(r" GR3D(?:_FREQ)? (?:\d+%)?@\[?(\d{1,5})(?:[ ,\]])"),
    "mem": re.compile(r" EMC(?:_FREQ)? (\d{1,3})%"),
    "mclk": re.compile(r" EMC(?:_FREQ)? \d+%@(\d{1,5}) "),
    "temp": re.compile(r" (?:GPU|gpu)@(\d{1,3}(?:\.\d+)?)C"),
}
_GPU_RAIL = re.compile(r" (\w*GPU\w*) (\d{1,7})(?:mW)?/")


class TegrastatsParser(Parser):
    title = "tegrastats"
    vendor = "NVIDIA"
    _word_count = 0

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        return _START.match(line) is not None

    def take(self, line: str) -> bool:
        start, words = _START.match(line), line.split()
        if not start or line.count("(lfb") > 1 + line.count("IRAM"):
            return False
        ends_well = re.search(r"(?:/\d+(?:mW)?|\dC|[%\]]|@\d+|off|limit \d+|\s)$", line) is not None
        if not ends_well or (self.context.is_cut and not self._is_whole(line)):
            return False
        self._word_count = len(words)
        values = {"fb": float(start[5]), "fb_total": float(start[6])}
        values |= {
            name: float(found[1]) for name, pattern in _READINGS.items() if (found := pattern.search(line))
        }
        if rail := _GPU_RAIL.search(line):
            values["pwr"] = int(rail[2]) / 1000
            self.sink.log.note(f"Power is that of the rail {rail[1]}.")
        self.sink.log.note("A Jetson's GPU shares the board's memory, so memory used is the whole board's.")
        when = (
            self.context.calendar.parse(f"{start[3]}-{start[1]}-{start[2]} {start[4]}") if start[1] else None
        )
        self.sink.sample(0, values, when)
        return True

    def _is_whole(self, line: str) -> bool:
        count = len(line.split())
        return (
            count >= self._word_count
            if self._word_count
            else re.search(r"GPU\w* \d+(?:mW)?/", line) is not None
        )

    def resembles_row(self, line: str) -> bool:
        return re.search(r"RAM \d|\d%@\d|GR3D|mW/", line) is not None
