"""Stand-ins for the frameworks' GPU allocators. tests/engines checks the same calls against the real CPU builds."""

from types import ModuleType, SimpleNamespace

from standins.nvml import MIB


class Allocator:
    def __init__(self):
        self.allocated = self.reserved = self.peak = self.waits = 0
        self.is_started = True

    def hold(self, mib):
        self.allocated = mib * MIB
        self.peak, self.reserved = max(self.peak, self.allocated), max(self.reserved, self.allocated)

    def wait(self):
        self.waits += 1

    def checked(self, value):
        assert self.is_started, "gpunb would have initialised the framework"
        return value


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members)
    return module


def torch(own, uuid=None):
    def stats(index):
        counts = {"allocated_bytes.all.current": own.allocated, "allocated_bytes.all.peak": own.peak}
        return own.checked(
            counts | {"reserved_bytes.all.current": own.reserved, "reserved_bytes.all.peak": own.reserved}
        )

    cuda = SimpleNamespace(
        is_initialized=lambda: own.is_started,
        device_count=lambda: 1,
        memory_stats=stats,
        get_device_properties=lambda index: SimpleNamespace(**{"uuid": uuid} if uuid else {}),
        host_memory_stats=lambda: {"allocated_bytes.current": 64 * MIB},
        synchronize=own.wait,
    )
    return {"torch": _module("torch", cuda=cuda)}


def paddle(own):
    cuda = SimpleNamespace(
        device_count=lambda: 1,
        memory_allocated=lambda index: own.allocated,
        memory_reserved=lambda index: own.reserved,
        max_memory_allocated=lambda index: own.peak,
        max_memory_reserved=lambda index: own.reserved,
    )
    device = SimpleNamespace(cuda=cuda, synchronize=own.wait)
    return {"paddle": _module("paddle", is_compiled_with_cuda=lambda: own.is_started, device=device)}


def jax(own):
    device = SimpleNamespace(
        platform="gpu", memory_stats=lambda: {"bytes_in_use": own.allocated, "peak_bytes_in_use": own.peak}
    )
    arrays = [SimpleNamespace(block_until_ready=own.wait)]
    return {
        "jax": _module("jax", local_devices=lambda: own.checked([device]), live_arrays=lambda: arrays),
        "jax._src.xla_bridge": _module("bridge", backends_are_initialized=lambda: own.is_started),
    }


def cupy(own):
    pool = SimpleNamespace(used_bytes=lambda: own.checked(own.allocated), total_bytes=lambda: own.reserved)
    runtime = SimpleNamespace(getDevice=lambda: 0, setDevice=own.checked, deviceSynchronize=own.wait)
    return {
        "cupy": _module("cupy", cuda=SimpleNamespace(runtime=runtime), get_default_memory_pool=lambda: pool)
    }


def tensorflow(own):
    config = SimpleNamespace(
        list_physical_devices=lambda kind: ["card"],
        get_visible_devices=lambda kind: ["card"],
        experimental=SimpleNamespace(
            get_memory_info=lambda name: own.checked({"current": own.allocated, "peak": own.peak})
        ),
    )
    test = SimpleNamespace(experimental=SimpleNamespace(sync_devices=own.wait))
    return {
        "tensorflow": _module("tensorflow", config=config, test=test),
        "tensorflow.python.eager.context": _module(
            "context", context_safe=lambda: SimpleNamespace(_initialized=own.is_started)
        ),
    }
