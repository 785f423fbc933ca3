"""Against the real CPU builds: gpunb starts no framework, and the calls that it relies on exist."""

import pytest
from support import output_of

pytestmark = [pytest.mark.engines, pytest.mark.usefixtures("simulated")]

EXERCISE = """
import sys, time, gpunb, logging
gpunb.set_log_level("DEBUG")
complaints = []
logging.getLogger("gpunb").addFilter(lambda record: complaints.append(record.getMessage()))
with gpunb.record(), gpunb.span("step", sync=True):
    time.sleep(0.6)
report = gpunb.memory_report()
assert not [text for text in complaints if "allocator" in text], complaints
"""


def test_no_framework_is_imported():
    assert output_of(f"{EXERCISE}print({{'torch', 'paddle', 'jax'}} & set(sys.modules))") == "set()"


def test_torch():
    checks = """
cuda = torch.cuda
assert all(map(callable, (cuda.memory_stats, cuda.device_count, cuda.get_device_properties, cuda.synchronize)))
assert cuda.memory_stats() == {} and cuda.host_memory_stats() == {}
assert "allocated_bytes.all.current" in inspect.getsource(cuda.memory_allocated)
assert "reserved_bytes.all.peak" in inspect.getsource(cuda.max_memory_reserved)
assert all(f"{kind}_bytes" in cuda.host_memory_stats.__doc__ for kind in ("allocated", "active"))
print(cuda.is_initialized(), torch.xpu.is_initialized())
"""
    assert output_of(f"import inspect, torch{EXERCISE}{checks}") == "False False"


def test_paddle():
    checks = """
cuda = paddle.device.cuda
assert all(map(callable, (cuda.memory_allocated, cuda.memory_reserved, cuda.max_memory_allocated)))
assert all(map(callable, (cuda.max_memory_reserved, cuda.device_count, paddle.device.synchronize)))
print(paddle.is_compiled_with_cuda(), round(report.set_index("source").allocated["paddle CPU"]))
"""
    assert output_of(f"import paddle\nheld = paddle.zeros([16, 1024, 1024]){EXERCISE}{checks}").endswith(
        "False 64"
    )


def test_jax():
    checks = """
was_started = sys.modules["jax._src.xla_bridge"].backends_are_initialized()
(device,) = jax.local_devices()
device.memory_stats(), device.local_hardware_id, jax.live_arrays()
print(was_started, sys.modules["jax._src.xla_bridge"].backends_are_initialized(), device.platform)
"""
    assert output_of(f"import jax{EXERCISE}{checks}") == "False True cpu"
