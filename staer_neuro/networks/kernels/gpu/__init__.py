"""The Triton kernels. Only `table` imports them, and only for a GPU, as Triton may be absent."""
