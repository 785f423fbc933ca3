"""The IPython side of gpunb: the `%%gpulog` magic."""
