"""Compiled code: kernels from one source for GPUs and CPUs, and loops that release the GIL."""
