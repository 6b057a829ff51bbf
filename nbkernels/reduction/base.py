"""`Reducer`: a fitted map to a few components. `Embedding` is one made of kernel expansions."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from nbkernels._compile import PYTHON_ONLY, borrowed, jitable, keep_alive
from nbkernels._inputs import (
    Doubles,
    Fitted,
    Floats,
    as_rows,
    buffered,
    by_name,
    filled_with_nan,
    float_type,
    flush_buffer,
    given_or_new,
    on_any_backend,
    result_type,
    unstacked,
    widened_type,
)
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.pairwise.matvec import matvec
from nbkernels.prediction.expansion import expansion_predictor
from nbkernels.prediction.predictor import Predictor, evaluate_any_point


@jitable
def transform_rows(predictor: Predictor, X: Any, parallel: bool) -> Floats:
    """Return a row of the predictor's outputs for each row of X, in X's float type."""
    rows = as_rows(X, "X")
    outputs = predictor.evaluate(rows, parallel)
    return unstacked(outputs, outputs, float_type(rows, rows, rows))


def _no_components(self: "Reducer", x: Floats, out: Floats | None) -> Floats:
    """Mark a call to `transform_one` that failed inside `prange`."""
    return filled_with_nan(given_or_new(out, (self._predictor.outputs,), result_type(x)))


class Reducer(Fitted):
    """A fitted map from points to a few components.

    A subclass supplies `_predictor`, with an output for each component.
    """

    _predictor: Any
    _derived: ClassVar[tuple[str, ...]] = ("_predictor",)

    @by_name
    @on_any_backend
    def transform(self, X: Any, *, parallel: bool = True) -> Floats:
        """Compute the components of each row of X.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. With
                `Precomputed()`, a row holds a point's kernel values against the training rows. A
                Dask collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: "cpu", or "cuda" to compute on a GPU, which an X that is already there implies.
                Plain PCA and the autoencoder are for the CPU only.

        Returns:
            A matrix of X's float type, with a row for each point and a column for each component.
        """
        return transform_rows(self._predictor, X, parallel)

    @by_name
    @jitable(on_failure=_no_components)
    def transform_one(self, x: Any, out: Floats | None = None) -> Floats:
        """Compute the components of one point, on one thread.

        In compiled code, with `out`, it allocates nothing.

        Args:
            x: The point, as a vector of the d columns that a row of X has.
            out: A float vector with an entry for each component, to be overwritten.

        Returns:
            `out`, or a new vector, which is float64 in Python and has x's float type in compiled
            code. Inside `prange`, an error fills it with NaN instead of raising.
        """
        predictor = borrowed(self)._predictor
        shape = (predictor.outputs,)
        result = given_or_new(out, shape, widened_type(x))
        buffer, destination = buffered(result, shape)
        evaluate_any_point(predictor, x, buffer)
        keep_alive(self)
        return flush_buffer(buffer, destination)


@dataclass(frozen=True, eq=False)
class Embedding(Reducer):
    """A map whose component c at x is `sum_j coef[j, c] k(x, centers[j]) + intercept[c]`.

    Attributes:
        kernel: The kernel k, or `Precomputed()`.
        centers: The rows that `coef` belongs to, or None with `Precomputed()`.
        coef: A row for each centre, and a column for each component.
        intercept: A vector with one for each component.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

    kernel: Kernel | Precomputed
    centers: Any = field(metadata=PYTHON_ONLY, repr=False)
    coef: Doubles = field(repr=False)
    intercept: Doubles = field(repr=False)

    @cached_property
    def _predictor(self) -> Predictor:
        return expansion_predictor(self.kernel, self.centers, self.coef, self.intercept)


def effect_of_offset(kernel: Any, offset: Doubles, centers: Any, coef: Doubles) -> Any:
    """Return how much each component grows when `offset` is added to a point.

    `rows_about_mean` gives a non-zero offset only for a kernel that is linear in x. The growth is
    then the same at every point, and is measured at the origin.
    """
    if not offset.any():
        return 0.0
    points = np.stack([offset, np.zeros_like(offset)])
    at_offset, at_origin = matvec(kernel, points, centers, coef)
    return at_offset - at_origin
