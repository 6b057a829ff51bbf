"""What models that predict with a kernel expansion have in common."""

from typing import Any

from nbkernels._compile.pointers import keep_alive
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.records import Record
from nbkernels._inputs.arrays import Doubles, Floats, unstacked
from nbkernels._inputs.rows import as_rows, float_type


class ExpansionModel(Record):
    """A subclass supplies `coef`, and `_expansion` as a cached property."""

    coef: Doubles
    _expansion: Any
    _derived = ("_expansion",)

    def _scores(self, X: Any, parallel: bool) -> Floats:
        rows = as_rows(X, "X")
        values = self._expansion.evaluate(rows, parallel)
        return unstacked(values, self.coef, float_type(rows, rows, rows))

    def _score(self, x: Any, out: Floats | None) -> Any:
        return self._expansion.evaluate_in_python(x, out, self.coef.shape[1:])

    def _compiled__score(self, x: Floats, out: Floats | None) -> Any:
        result = borrowed(self)._expansion.evaluate_one(x, out)
        keep_alive(self)
        return result


class Regressor(ExpansionModel):
    """A model that predicts the expansion itself."""

    def predict(self, X: Any, *, parallel: bool = True) -> Floats:
        """The prediction for each row of X, in X's float type; a column for each of y's."""
        return self._scores(X, parallel)

    def predict_one(self, x: Any, out: Floats | None = None) -> Any:
        """The prediction for one point, on one thread. Compiled, it allocates nothing.

        Several targets go to `out`, which compiled code must give; it is then returned.
        """
        return self._score(x, out)
