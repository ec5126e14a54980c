"""The `cpu` baseline: vLLM's official source, its compiled kernels, and the environment that it runs in."""
