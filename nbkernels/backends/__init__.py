"""Where the work runs. Each back end implements `Backend`, and is imported on its first use."""

import functools

from nbkernels._inputs.backend import LOADERS, Backend


@functools.cache
def _load_cpu() -> Backend:
    """Return the back end for data in this process's memory."""
    from nbkernels.backends.cpu import CpuBackend

    return CpuBackend()


def _load_cuda() -> Backend:
    """Return the back end for a GPU. It is an error if CuPy or the GPU is missing."""
    from nbkernels.backends.cuda.arrays import require_gpu

    require_gpu()  # First, since the modules below would fail with less helpful errors.
    from nbkernels.backends.cuda.backend import CudaBackend

    return CudaBackend()


def _load_dask() -> Backend:
    """Return the back end for Dask collections."""
    from nbkernels.backends.dask.backend import DaskBackend

    return DaskBackend()


# The algorithms lie below the back ends, and reach them only through this table.
LOADERS.update(cpu=_load_cpu, cuda=_load_cuda, dask=_load_dask)
