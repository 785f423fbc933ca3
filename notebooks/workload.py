"""A small training job for the notebooks: PyTorch on a GPU where both exist, else gpunb's simulator."""

import importlib.util
import os
import time

import gpunb

HAS_GPU = importlib.util.find_spec("torch") is not None and __import__("torch").cuda.is_available()
if not HAS_GPU:
    os.environ["GPUNB_SOURCE"] = "simulated"
print(
    "Training with PyTorch on the GPU."
    if HAS_GPU
    else "No PyTorch with a GPU here, so the GPUs are simulated."
)

_WIDTH = 4096


def batches(count: int, size: int = 64, seconds_to_load: float = 0.0):
    """Yield batch sizes, as slowly as a data loader would yield batches."""
    for _ in range(count):
        time.sleep(seconds_to_load)
        yield size


class Model:
    def __init__(self) -> None:
        self._activations = 0
        if HAS_GPU:
            import torch

            self._network = torch.nn.Sequential(*(torch.nn.Linear(_WIDTH, _WIDTH) for _ in range(8))).cuda()
            self._optimiser = torch.optim.SGD(self._network.parameters(), lr=1e-3)
        else:
            gpunb.sim.allocate(2500)

    def step(self, size: int) -> None:
        """Train on one batch, and wait until the GPU is done."""
        if HAS_GPU:
            import torch

            self._optimiser.zero_grad()
            self._network(torch.randn(64 * size, _WIDTH, device="cuda")).square().mean().backward()
            self._optimiser.step()
            torch.cuda.synchronize()
        else:
            gpunb.sim.free(self._activations)
            gpunb.sim.allocate(activations := 70 * size)
            self._activations = activations
            gpunb.sim.compute(0.03 + size / 1500)
