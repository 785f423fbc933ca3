"""The sampler process, its control, the host figures and the store of logs."""
