"""Kernel methods on Numba: fast, small in memory, and usable inside your own compiled code."""

import functools

# A user's cached function is linked to these modules' symbols as it loads, `threads` must see every
# fork, and `constructors` every function that is compiled. The rest can wait.
from nbkernels._compile import constructors, fourier, lapack, linking, threads  # noqa: F401
from nbkernels._inputs import memory  # noqa: F401
from nbkernels._inputs.backend import LOADERS, Backend

__version__ = "0.1.0"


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

_import_name = linking.lazy_exports(__name__, "__init__.pyi")


def __getattr__(name: str) -> object:
    return __dir__() if name == "__all__" else _import_name(name)


def __dir__() -> list[str]:
    return [*sorted(linking.declared_exports(__name__, "__init__.pyi")), "__version__"]
