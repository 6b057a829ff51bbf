"""The one seam between the algorithms and where they run: this CPU, a GPU or a Dask cluster.

An algorithm asks `backend_for` for a `Backend`, and gets its data and its Gram operator from that.
The implementations are in `nbkernels.backends`, above every algorithm. That folder's `__init__`
enters them in `LOADERS`, so nothing here or in a solver imports one.
"""

import abc
import contextlib
import enum
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy

from nbkernels._compile import InputError, overload
from nbkernels._inputs.memory import budget_bytes

Output = TypeVar("Output")

_CUDA_MEMORY = 2, 13  # DLPack's codes for a CUDA device's memory, and for managed memory.


class Access(enum.Enum):
    """How a solver uses its Gram matrix."""

    BLOCKS = enum.auto()  # A few rows at a time: SMO and SGD.
    PRODUCTS = enum.auto()  # Whole products with vectors that stay in this process: Newton.
    RESIDENT = enum.auto()  # Whole products with vectors that may live on the device too: CG.


class Backend(abc.ABC):
    """Where the costly work of a fit or a prediction is done.

    The defaults are right for data in this process's memory. Operators and examples are typed
    loosely, since they are defined in layers above this one.

    Attributes:
        allows_cpu_methods: Whether `fit` and `fit_gp` may solve by a method that only the CPU has.
    """

    allows_cpu_methods = True

    def require_cpu(self, what: str) -> None:
        """Refuse something that only the CPU has, unless this back end allows that."""
        if not self.allows_cpu_methods:
            raise InputError(f"{what} is for the CPU only")

    def during_fit(self) -> contextlib.AbstractContextManager[None]:
        """Return a context for one whole fit, which may be made of several solves."""
        return contextlib.nullcontext()

    def check_options(
        self,
        *,
        store: bool | None = None,
        store_features: bool | None = None,
        structure: bool = False,
        variance: bool | int = False,
        gradients: bool = False,
    ) -> None:
        """Refuse any of a fit's options that is set, and that cannot be honoured here.

        Args:
            store: The user's wish to keep the Gram matrix in memory.
            store_features: The user's wish to keep the features of every row in memory.
            structure: Whether the user has named a structured method.
            variance: Whether the user has asked for error bars.
            gradients: Whether the user has given gradients to fit.
        """
        return

    def resolve_method(self, method: str) -> str:
        """Return what a user's `method` means here.

        "auto" includes shortcuts, such as a Toeplitz solver, that run in this process. A back end
        that is there to do the work itself returns "general" for it, which rules those out.
        """
        return method

    def resolve_store(self, store: bool | None) -> bool | None:
        """Return what a user's wish to keep the features of every row in memory means here."""
        return store

    def budget(self, memory_budget: float | None) -> float:
        """Return the bytes for a solver's matrices here: the user's budget, or a default."""
        return budget_bytes(memory_budget)

    def paired(self, *values: Any) -> tuple[Any, ...]:
        """Return X and the arguments that go with it row by row, so that they keep one order."""
        return values

    def gather(self, *values: Any) -> tuple["Backend", tuple[Any, ...]]:
        """Bring the values into this process's memory, unchecked. A frame stays a frame.

        Returns the back end that is to solve for them, and the values.
        """
        return self, tuple(map(fetch, values))

    def check_kernel(self, kernel: Any) -> None:
        """Refuse a kernel that cannot be computed here."""
        return

    @abc.abstractmethod
    def rows(self, X: Any) -> Any:
        """Return X as checked rows that stay where they are, with only their sizes and `take`."""

    def training_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """Return all three in this process's memory, for an exact model, which keeps every row."""
        return fetch(X), fetch(y), fetch(sample_weight)

    @abc.abstractmethod
    def gram_operator(
        self,
        kernel: Any,
        X: Any,
        budget: float,
        *,
        parallel: bool,
        access: Access,
        store: bool | None,
    ) -> tuple[Any, float]:
        """Make the `GramOperator` of checked rows. Returns it, and what it leaves of the budget.

        `store` is the user's wish to keep the matrix in memory.
        """

    @abc.abstractmethod
    def examples(self, X: Any, y: Any, sample_weight: Any) -> Any:
        """Make the `Examples` whose features a solver sums over, leaving X where it is."""

    @abc.abstractmethod
    def labeled_rows(self, X: Any, y: Any, sample_weight: Any) -> Any:
        """Make the `LabeledRows` from which a classifier makes its examples, if y holds labels."""

    def call(self, function: Callable[..., Output], *args: Any, **options: Any) -> Output:
        """Compute `gram`, `matvec`, or a model's method that maps each row of X by itself."""
        return function(*args, **options)

    # The rest is for a back end with arrays of its own. All else that `linalg` does to those is an
    # array expression, which NumPy hands to their library.

    def place(self, array: Any) -> Any:
        """Return the array, copied to this back end's memory unless it is there."""
        return array

    def fetch(self, array: Any) -> Any:
        """Return the array, copied to this process's memory unless it is there."""
        return array

    def cholesky(self, a: Any) -> Any:
        """Return a symmetric matrix's lower Cholesky factor, or raise `LinAlgError`."""
        return np.linalg.cholesky(a)

    def solve_triangular(self, lower: Any, b: Any, transposed: bool) -> Any:
        """Return `inv(lower) @ b`, or `inv(lower.T) @ b`."""
        return scipy.linalg.solve_triangular(lower, b, trans="T" if transposed else "N", lower=True)

    def multiply_in_float64(self, matrix: Any, transposed: bool, vectors: Any) -> Any:
        """Return a matrix of either float type, or its transpose, times each float64 row."""
        return vectors @ (matrix if transposed else matrix.T)


# For "cpu", "cuda" and "dask": a function that imports that back end and returns it.
LOADERS: dict[str, Callable[[], Backend]] = {}


def is_dask(value: Any) -> bool:
    """Whether this is a Dask collection. Dask is not imported to find out."""
    return hasattr(value, "__dask_graph__")


def is_on_gpu(value: Any) -> bool:
    """Whether this is an array in a GPU's memory, from any library."""
    if isinstance(value, np.ndarray):
        return False
    if hasattr(type(value), "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _CUDA_MEMORY
    return hasattr(type(value), "__cuda_array_interface__")  # Numba's arrays have only this.


def backend_for(*values: Any, device: Any = "cpu") -> Backend:
    """Choose the back end: the one that `device` names, or the one that holds any of the values.

    When one of our fits calls another, `device` may be the back end itself.
    """
    if isinstance(device, Backend):
        return device
    if device not in ("cpu", "cuda"):
        raise InputError(f'device must be "cpu" or "cuda", not {device!r}')
    has_dask = any(map(is_dask, values))
    if device == "cuda" and has_dask:
        raise InputError('device="cuda" does not take Dask collections')
    if device == "cuda" or any(map(is_on_gpu, values)):
        return LOADERS["cuda"]()
    return LOADERS["dask" if has_dask else "cpu"]()


def fetch(value: Any) -> Any:
    """Return the value; or, if it is an array on a GPU, a copy in this process's memory."""
    return backend_for(value).fetch(value) if is_on_gpu(value) else value


overload(fetch)(lambda _: lambda value: value)


def paired(*values: Any) -> tuple[Any, ...]:
    """`Backend.paired`, on the back end that holds the values."""
    return backend_for(*values).paired(*values)


overload(paired)(lambda *_: lambda X, y, sample_weight: (X, y, sample_weight))


def on_any_backend(function: Callable[..., Output]) -> Callable[..., Output]:
    """Decorate a function or a method, so that it takes `device` and runs by `Backend.call`."""

    @functools.wraps(function)
    def call(*args: Any, device: str = "cpu", **options: Any) -> Output:
        backend = backend_for(*args, *options.values(), device=device)
        return backend.call(function, *args, **options)

    signature = inspect.signature(function)
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    device = inspect.Parameter("device", keyword_only, default="cpu", annotation=str)
    parameters = [*signature.parameters.values(), device]
    vars(call)["__signature__"] = signature.replace(parameters=parameters)
    return call
