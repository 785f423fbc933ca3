"""Which of a machine's NVIDIA devices to record, and under what numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from gpunb.errors import DeviceError
from gpunb.sources.base import Wish
from gpunb.text import listed

_ALLOTTING_KEYS = ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
ENVIRONMENT_KEYS = (*_ALLOTTING_KEYS, "CUDA_DEVICE_ORDER")


@dataclass(eq=False)
class Candidate:
    """A GPU, or one MIG slice of it."""

    index: int
    """The card's index in nvidia-smi."""
    ids: tuple[str, ...] = ()
    """The UUIDs that stand for it: its card's and, for a slice, its own."""
    model: str | None = None
    counted_by_cuda: bool = True
    is_allotted: bool = False


_C = TypeVar("_C", bound=Candidate)


def choose(candidates: Sequence[_C], wish: Wish) -> dict[int, _C]:
    """Return the devices to record by their `gpu` number: nvidia-smi's index, unless two slices share it."""
    if wish.gpus is None:
        chosen = _visible(candidates, wish)
    elif list(wish.gpus) == ["all"]:
        chosen = list(candidates)
    else:
        chosen = [found for entry in wish.gpus for found in _asked_for(candidates, entry)]
    # Without the variable or a scheduler, a process merely sees the GPUs of a shared server.
    if any(key in wish.environ for key in _ALLOTTING_KEYS):
        for candidate in _visible(candidates, wish._replace(note=lambda text, urgent=False: None)):
            candidate.is_allotted = True
    numbered: dict[int, _C] = {}
    spare = max((candidate.index for candidate in candidates), default=0) + 1
    for candidate in candidates:
        if candidate not in chosen:
            continue
        if candidate.index in numbered:
            numbered[spare] = candidate
            spare += 1
        else:
            numbered[candidate.index] = candidate
    return dict(sorted(numbered.items()))


def _is_index(entry: str) -> bool:
    return entry.isascii() and entry.isdigit()


def _with_id(candidates: Sequence[_C], prefix: str) -> list[_C]:
    """Return the devices under the one UUID that starts with `prefix`; none if there are several."""
    matches = {uuid for found in candidates for uuid in found.ids if uuid.lower().startswith(prefix.lower())}
    exact = {uuid for uuid in matches if uuid.lower() == prefix.lower()}
    if not prefix or len(matches := exact or matches) != 1:
        return []
    return [found for found in candidates if matches.intersection(found.ids)]


def _asked_for(candidates: Sequence[_C], entry: str) -> list[_C]:
    if _is_index(entry):
        found = [candidate for candidate in candidates if candidate.index == int(entry)]
    else:
        found = _with_id(candidates, entry)
    if not found:
        valid = listed(sorted({candidate.index for candidate in candidates}))
        raise DeviceError(f"There is no GPU {entry!r}. Choose from: {valid}, all (or give a UUID).")
    return found


def _visible(candidates: Sequence[_C], wish: Wish) -> list[_C]:
    """Apply CUDA's rules to CUDA_VISIBLE_DEVICES, which NVML itself ignores."""
    setting = wish.environ.get("CUDA_VISIBLE_DEVICES")
    entries = [entry.strip() for entry in (setting or "").split(",")]
    by_index = _is_index(entries[0])
    cards = sorted({found.index for found in candidates if found.counted_by_cuda})
    visible: list[_C] = list(candidates) if setting is None else []
    for entry in entries:
        if by_index:
            card = cards[int(entry)] if _is_index(entry) and int(entry) < len(cards) else None
            found = [candidate for candidate in candidates if candidate.index == card]
        else:
            found = _with_id(candidates, entry)
        if not found:
            break
        if any(candidate in visible for candidate in found):
            visible = []
            break
        visible += found

    if not visible:
        wish.note(
            f"No GPU is recorded: CUDA_VISIBLE_DEVICES={setting!r} leaves this process none. "
            "Use -i all (gpus='all') to record the machine's GPUs anyway.",
            urgent=True,
        )
    elif (by_index or setting is None) and _order_may_differ(candidates, wish):
        wish.note(
            "CUDA's order of these GPUs may differ from nvidia-smi's, which gpunb uses: CUDA puts the "
            "fastest model first. Set CUDA_DEVICE_ORDER=PCI_BUS_ID before CUDA starts, or use -i all.",
            urgent=len(visible) < len(candidates),
        )
    return visible


def _order_may_differ(candidates: Sequence[Candidate], wish: Wish) -> bool:
    models = {found.model for found in candidates if found.model}
    return len(models) > 1 and wish.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
