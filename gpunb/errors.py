"""The two faults that gpunb raises. Each message gives the cause and what to do."""


class LogError(ValueError):
    """A log cannot be read or written."""


class DeviceError(RuntimeError):
    """A source or a GPU that was asked for cannot be recorded."""
