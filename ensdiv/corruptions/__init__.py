"""ImageNet-C's 19 corruptions as batched tensor code, for the CPU and CUDA alike."""

from ensdiv.corruptions.generate import GENERATOR_VERSION, corrupt

__all__ = ["GENERATOR_VERSION", "corrupt"]
