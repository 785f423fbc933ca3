"""Starting NVML, and the devices that it finds."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

from gpunb.sources.base import Unavailable
from gpunb.sources.selection import Candidate

_START_FAULTS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "NVIDIA's driver library is not installed "
    "(in a container, start it with --gpus all)",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "NVIDIA's driver is not loaded (check with nvidia-smi)",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "NVIDIA's driver and its library are of different versions "
    "(a reboot usually cures that)",
    pynvml.NVML_ERROR_NO_PERMISSION: "this user may not open NVIDIA's devices (check /dev/nvidia*)",
}


@dataclass(eq=False)
class NvmlDevice(Candidate):
    handle: Any = None
    """None for a device that is counted but does not answer; `fault` then says why."""
    card: Any = None
    uuid: str | None = None
    name: str | None = None
    mig_instance: int | None = None
    is_slice: bool = False
    fault: str | None = None


def ask(function: Callable[..., Any], *arguments: object) -> Any:
    """Return an NVML call's answer, or None.

    Not every failure is an NVMLError: under WSL a name can be a UnicodeDecodeError.
    """
    try:
        answer = function(*arguments)
    except Exception:
        return None
    return answer.decode(errors="replace") if isinstance(answer, bytes) else answer


@functools.cache
def _start_once() -> None:
    pynvml.nvmlInit()


def find_devices() -> list[NvmlDevice]:
    try:
        _start_once()
        count = pynvml.nvmlDeviceGetCount()
    except Exception as error:
        reason = _START_FAULTS.get(getattr(error, "value", None), f"NVML did not start ({error})")
        raise Unavailable(reason) from None
    if count == 0:
        raise Unavailable("NVIDIA's driver reports no device")
    return [device for index in range(count) for device in _devices_of_card(index)]


def _devices_of_card(index: int) -> list[NvmlDevice]:
    try:
        card = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        # CUDA does not count a card that a cgroup withholds.
        withheld = error.value == pynvml.NVML_ERROR_NO_PERMISSION
        return [NvmlDevice(index, counted_by_cuda=not withheld, fault=str(error))]
    uuid, model = ask(pynvml.nvmlDeviceGetUUID, card), ask(pynvml.nvmlDeviceGetName, card)
    whole = NvmlDevice(index, (uuid,) if uuid else (), model, handle=card, card=card, uuid=uuid, name=model)
    mig_mode = ask(pynvml.nvmlDeviceGetMigMode, card)
    if not mig_mode or mig_mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [whole]
    slots = range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0)
    handles = (ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, slot) for slot in slots)
    return [_slice_of(whole, handle) for handle in handles if handle is not None] or [whole]


def _slice_of(whole: NvmlDevice, handle: Any) -> NvmlDevice:
    uuid = ask(pynvml.nvmlDeviceGetUUID, handle)
    instance = ask(pynvml.nvmlDeviceGetGpuInstanceId, handle)
    older_id = f"MIG-{whole.uuid}/{instance}/{ask(pynvml.nvmlDeviceGetComputeInstanceId, handle)}"
    return NvmlDevice(
        whole.index,
        (*whole.ids, uuid or older_id, older_id),
        whole.model,
        handle=handle,
        card=whole.card,
        uuid=uuid or older_id,
        name=ask(pynvml.nvmlDeviceGetName, handle) or whole.name,
        mig_instance=instance,
        is_slice=True,
    )
