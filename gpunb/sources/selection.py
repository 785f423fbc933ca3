"""Which of a machine's devices to record, and under what numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from gpunb.errors import DeviceError
from gpunb.formats.model import Device
from gpunb.sources.base import Wish
from gpunb.text import listed

Variables = Sequence[Sequence[str]]
"""Filters that apply one after the other. Of each one's names, the first that is set counts."""

CUDA: Variables = (("CUDA_VISIBLE_DEVICES",),)
ROCM: Variables = (("ROCR_VISIBLE_DEVICES",), ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"))
ASCEND: Variables = (("ASCEND_RT_VISIBLE_DEVICES",),)
KUNLUN: Variables = (("XPU_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),)
_SCHEDULER_KEYS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
ENVIRONMENT_KEYS = {name for vendor in (CUDA, ROCM, ASCEND, KUNLUN) for names in vendor for name in names}
ENVIRONMENT_KEYS |= {*_SCHEDULER_KEYS, "CUDA_DEVICE_ORDER"}


@dataclass(eq=False)
class Candidate:
    """A GPU, or one MIG slice of it."""

    index: int
    """The card's index in the vendor's tool."""
    ids: tuple[str, ...] = ()
    """The UUIDs that stand for it: its card's and, for a slice, its own."""
    model: str | None = None
    counted_by_cuda: bool = True
    logical_id: int | None = None
    """What the visibility variable calls it, where that is not its place among the others."""
    is_allotted: bool = False
    ordinal: int | None = None

    def apply_to(self, device: Device) -> Device:
        device.allotted, device.ordinal = self.is_allotted, self.ordinal
        return device


_C = TypeVar("_C", bound=Candidate)


def choose(candidates: Sequence[_C], wish: Wish, variables: Variables = CUDA) -> dict[int, _C]:
    """Return the devices to record by their `gpu` number: the tool's index, unless two slices share it."""
    visible, settings = list(candidates), []
    for names in variables:
        if name := next((name for name in names if name in wish.environ), None):
            visible = _visible(visible, wish.environ[name])
            settings.append(f"{name}={wish.environ[name]!r}")
    for ordinal, candidate in enumerate(found for found in visible if found.counted_by_cuda):
        # Without a variable or a scheduler, a process merely sees the GPUs of a shared server.
        candidate.is_allotted = bool(settings) or any(key in wish.environ for key in _SCHEDULER_KEYS)
        candidate.ordinal = ordinal
    spares = _spare_numbers(candidates)
    if wish.gpus is None:
        chosen = visible
        _explain(candidates, visible, settings, wish, variables)
    elif list(wish.gpus) == ["all"]:
        chosen = list(candidates)
    else:
        chosen = [found for entry in wish.gpus for found in _asked_for(candidates, entry, spares)]
    numbered: dict[int, _C] = {}
    for candidate in (candidate for candidate in candidates if candidate in chosen):
        is_asked_by_spare = candidate in spares and str(spares[candidate]) in (wish.gpus or ())
        takes_spare = is_asked_by_spare or candidate.index in numbered
        numbered[spares[candidate] if takes_spare else candidate.index] = candidate
    return dict(sorted(numbered.items()))


def _spare_numbers(candidates: Sequence[_C]) -> dict[_C, int]:
    """Number the slices after each card's first, from the last card's index on."""
    firsts = {candidate.index: candidate for candidate in reversed(candidates)}
    later = (candidate for candidate in candidates if firsts[candidate.index] is not candidate)
    return {candidate: number for number, candidate in enumerate(later, max(firsts, default=0) + 1)}


def _is_index(entry: str) -> bool:
    return entry.isascii() and entry.isdigit()


def _with_id(candidates: Sequence[_C], prefix: str) -> list[_C]:
    """Return the devices under the one UUID that starts with `prefix`; none if there are several."""
    matches = {uuid for found in candidates for uuid in found.ids if uuid.lower().startswith(prefix.lower())}
    exact = {uuid for uuid in matches if uuid.lower() == prefix.lower()}
    if not prefix or len(matches := exact or matches) != 1:
        return []
    return [found for found in candidates if matches.intersection(found.ids)]


def _asked_for(candidates: Sequence[_C], entry: str, spares: Mapping[_C, int]) -> list[_C]:
    if _is_index(entry):
        found = [
            candidate for candidate in candidates if int(entry) in (candidate.index, spares.get(candidate))
        ]
    else:
        found = _with_id(candidates, entry)
    if not found:
        valid = listed(sorted({*(candidate.index for candidate in candidates), *spares.values()}))
        raise DeviceError(f"There is no GPU {entry!r}. Choose from: {valid}, all (or give a UUID).")
    return found


def _visible(candidates: Sequence[_C], setting: str) -> list[_C]:
    """Apply a visibility variable by CUDA's rules. The drivers' tools ignore these variables."""
    entries = [entry.strip() for entry in setting.split(",")]
    cards = {found.index: found.logical_id for found in candidates if found.counted_by_cuda}
    by_number = {
        place if logical is None else logical: card for place, (card, logical) in enumerate(cards.items())
    }
    visible: list[_C] = []
    for entry in entries:
        if _is_index(entries[0]):
            card = by_number.get(int(entry)) if _is_index(entry) else None
            found = [candidate for candidate in candidates if candidate.index == card]
        else:
            found = _with_id(candidates, entry)
        if not found:
            break
        if any(candidate in visible for candidate in found):
            return []
        visible += found
    return visible


def _explain(
    candidates: Sequence[_C], visible: Sequence[_C], settings: Sequence[str], wish: Wish, variables: Variables
) -> None:
    by_index = not settings or settings[0].partition("=")[2].strip("' ")[:1].isdigit()
    is_mixed = len({found.model for found in candidates if found.model}) > 1
    if not visible:
        wish.note(
            f"No GPU is recorded: {listed(settings)} leaves this process none. "
            "Use -i all (gpus='all') to record the machine's GPUs anyway.",
            urgent=True,
        )
    elif (
        variables is CUDA and by_index and is_mixed and wish.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    ):
        wish.note(
            "CUDA's order of these GPUs may differ from nvidia-smi's, which gpunb uses: CUDA puts the "
            "fastest model first. Set CUDA_DEVICE_ORDER=PCI_BUS_ID before CUDA starts, or use -i all.",
            urgent=len(visible) < len(candidates),
        )
    elif variables is ROCM and by_index and len(visible) < len(candidates):
        wish.note(
            "HIP's order of GPUs can differ from the SMI tool's, which gpunb uses. If in doubt, use -i all."
        )
