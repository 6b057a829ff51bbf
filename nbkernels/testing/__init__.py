"""Checks for the authors of kernels."""

from nbkernels.testing.kernel_check import KernelCheck, check_kernel

__all__ = ["KernelCheck", "check_kernel"]
