"""One rank's part of the sampling on its machine, so that the ranks' logs add up to one."""

from collections.abc import Sequence
from pathlib import Path

from gpunb.recording import channel
from gpunb.recording.annotations import Event
from gpunb.recording.claims import Claims
from gpunb.sources.base import Readings, Source

_HOST = "host"


class Share:
    def __init__(self, source: Source, scope: str, temp_store: Path, own_channel: str) -> None:
        self._source, self._channel, self._claims = source, own_channel, Claims(scope, temp_store)
        self._names = {device.gpu: device.uuid or f"gpu {device.gpu}" for device in source.devices}
        self.has_host = False
        self._other_channels: set[str] = set()
        self._energy_offsets: dict[int, float] = {}
        """For each GPU whose card's figures are this rank's to give: the joules counted before its own start."""

    def renew(self) -> None:
        """Take on what no other rank samples."""
        source, claims, told = self._source, self._claims, {"channel": self._channel}
        self.has_host = claims.take(_HOST, told)
        focus = {gpu for gpu, name in self._names.items() if claims.take(name, told)}
        for gpu, name in self._names.items():
            # Ranks on different MIG slices of one card each see its whole power.
            if gpu in source.cards and gpu not in self._energy_offsets:
                card, own_zero = f"card {source.cards[gpu] or name}", source.energy_zeros.get(gpu)
                zero = claims.told(card).get("energy_zero", own_zero)
                if gpu not in focus:
                    claims.listen(card)
                elif claims.take(card, {"energy_zero": zero}):
                    self._energy_offsets[gpu] = 0 if zero is None or own_zero is None else own_zero - zero
        source.focus = focus
        foreign = [name for gpu, name in self._names.items() if gpu not in focus]
        if not self.has_host:
            foreign.append(_HOST)
        others = (claims.told(name).get("channel") for name in foreign)
        self._other_channels = {folder for folder in others if folder and folder != self._channel}

    def adjust(self, readings: Readings) -> None:
        for gpu in self._source.cards:
            values = readings.get(gpu, {})
            if (offset := self._energy_offsets.get(gpu)) is None:
                for name in self._source.card_names:
                    values.pop(name, None)
            elif "energy" in values:
                values["energy"] += offset

    @property
    def has_others(self) -> bool:
        return bool(self._other_channels)

    def pass_on(self, events: Sequence[Event]) -> None:
        for folder in self._other_channels:
            channel.send_to(folder, events)

    def release(self) -> None:
        self._claims.release()
