"""Tells a framework's error for a full GPU from any other, without importing the framework."""

import re
from contextlib import suppress

_WORDING = re.compile(
    r"(?:CUDA|HIP|NPU|XPU|GPU)\b.*out of memory|(?:out of memory|\bOOM when allocating).*\bGPU"
    r"|^OutOfMemoryError|RESOURCE_?EXHAUSTED.*(?:memory|OOM)",
    re.IGNORECASE,
)
_CHARACTERS = 1500
_MOST_CAUSES = 5


def is_out_of_gpu_memory(error: BaseException) -> bool:
    cause: BaseException | None = error
    for _ in range(_MOST_CAUSES):
        if cause is None:
            break
        if _WORDING.search(f"{type(cause).__name__} {_both_ends_of(cause)}"):
            return True
        cause = cause.__cause__  # Not its context: a full GPU that the job has handled is not why it failed.
    return False


def _both_ends_of(error: BaseException) -> str:
    """PaddlePaddle and TensorFlow put a long traceback of their own before the message."""
    with suppress(Exception):
        text = str(error)
        return f"{text[:_CHARACTERS]}\n{text[-_CHARACTERS:]}"
    return ""
