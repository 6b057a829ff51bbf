"""Numba's CUDA module, imported so that it works with NumPy 2.5.

numba-cuda 0.30 names a function that this NumPy has removed, and a unit of time that it deprecates.
"""

import warnings

import numpy as np

vars(np).setdefault("row_stack", np.vstack)

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "The 'generic' unit", DeprecationWarning)
    from numba import cuda as cuda
