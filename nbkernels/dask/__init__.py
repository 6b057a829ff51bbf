"""The package on a Dask cluster. It has no names of its own: the usual ones take Dask's arrays."""

from importlib.util import find_spec

if find_spec("distributed") is None:
    raise ModuleNotFoundError(
        'Dask collections need the extra: pip install "nbkernels[dask]"', name="distributed"
    )
