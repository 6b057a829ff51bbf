"""Checks for the authors of kernels and losses."""

from nbkernels.testing.kernel_check import KernelCheck, check_kernel
from nbkernels.testing.loss_check import LossCheck, check_loss

__all__ = ["KernelCheck", "LossCheck", "check_kernel", "check_loss"]
