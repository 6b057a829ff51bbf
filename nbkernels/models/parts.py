"""From the parts of a small fit to its model, in Python or in compiled code.

In Python the parts are the model's fields. Compiled code cannot make a Python object. It assembles
what it sees of a model, and keeps the parts as the model's origin, in case that is returned.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nbkernels._compile import (
    NativeOnly,
    Record,
    assembled,
    by_type,
    field_of,
    hide,
)
from nbkernels._compile.formula.gradient_code import gradient_request
from nbkernels._compile.formula.nodes import Node
from nbkernels._inputs import Doubles, Floats, Integers, is_float32
from nbkernels._iteration import Report
from nbkernels.kernels.base import Kernel, own_copy
from nbkernels.losses.base import Loss
from nbkernels.models.kernel import KernelClassifier, KernelRegressor
from nbkernels.models.ridge import RidgeModel
from nbkernels.models.variance import Variance
from nbkernels.prediction.any_predictor import AnyPredictor, any_predictor
from nbkernels.prediction.expansion import Expansion
from nbkernels.prediction.one_point import point_scratch


class _Parts(Record, abc.ABC):
    """Base of the parts of each class of model."""

    @abc.abstractmethod
    def rebuilt(self) -> Any:
        """Return the model, as a Python object."""

    def model(self, packed: NativeOnly | None, coef: Doubles, intercept: Doubles) -> Any:
        """Return the model, in either world.

        Compiled code predicts from the `packed` centers, with a row of `coef` for each intercept.
        It runs the subclass's `_compiled_model`. Python packs its own centers when it needs them.
        """
        return self.rebuilt()


def _packed_if_need_be(model: Any) -> Any:
    """A kernel with a user's code is packed at once, since that code may change."""
    return model._with_derived_fields() if model.kernel._may_change else model


@dataclass(frozen=True, eq=False)
class RidgeParts(_Parts):
    """The fields of a `RidgeModel`, and an empty array of the float type of its targets."""

    kernel: Kernel
    centers: Floats
    coef: Doubles
    intercept: Any
    lam: float
    report: Report
    variance: Variance | None
    like_targets: Floats

    def rebuilt(self) -> RidgeModel:
        model = RidgeModel(
            kernel=own_copy(self.kernel),
            centers=self.centers,
            coef=self.coef,
            intercept=self.intercept,
            lam=self.lam,
            report=self.report,
            variance=self.variance,
            float32_targets=is_float32(self.like_targets),
        )
        return _packed_if_need_be(model)

    def _compiled_model(self, packed: NativeOnly, coef: Doubles, intercept: Doubles) -> Any:
        return assembled(
            RidgeModel,
            kernel=self.kernel,
            coef=self.coef,
            intercept=self.intercept,
            lam=self.lam,
            report=self.report,
            variance=self.variance,
            _predictor=_predictor_of(self.kernel, packed.content, coef, intercept),
            _like_targets=self.like_targets,
            _origin=hide(self),
        )


@dataclass(frozen=True, eq=False)
class _SupportParts(_Parts):
    """The fields that a `KernelClassifier` and a `KernelRegressor` share."""

    kernel: Kernel
    loss: Loss
    centers: Floats
    support: Integers
    coef: Doubles
    intercept: float
    n_rows: int
    lam: float
    gap: float
    report: Report

    def _shared_fields(self) -> dict[str, Any]:
        names = (field.name for field in dataclasses.fields(_SupportParts))
        return {name: getattr(self, name) for name in names} | {"kernel": own_copy(self.kernel)}


@dataclass(frozen=True, eq=False)
class ClassifierParts(_SupportParts):
    """The fields of a `KernelClassifier` of two classes, with the hinge loss."""

    classes: Any

    def rebuilt(self) -> KernelClassifier:
        fields = self._shared_fields()
        model = KernelClassifier(**fields, classes=self.classes, has_probabilities=False)
        return _packed_if_need_be(model)

    def _compiled_model(self, packed: NativeOnly, coef: Doubles, intercept: Doubles) -> Any:
        return assembled(
            KernelClassifier,
            kernel=self.kernel,
            support=self.support,
            coef=self.coef,
            intercept=self.intercept,
            n_rows=self.n_rows,
            lam=self.lam,
            gap=self.gap,
            report=self.report,
            has_probabilities=False,
            is_multinomial=False,
            _predictor=_predictor_of(self.kernel, packed.content, coef, intercept),
            classes=self.classes,
            _origin=hide(self),
        )


@dataclass(frozen=True, eq=False)
class RegressorParts(_SupportParts):
    """The fields of a `KernelRegressor`, and an empty array of the float type of its targets."""

    like_targets: Floats

    def rebuilt(self) -> KernelRegressor:
        fields = self._shared_fields()
        model = KernelRegressor(**fields, float32_targets=is_float32(self.like_targets))
        return _packed_if_need_be(model)

    def _compiled_model(self, packed: NativeOnly, coef: Doubles, intercept: Doubles) -> Any:
        return assembled(
            KernelRegressor,
            kernel=self.kernel,
            support=self.support,
            coef=self.coef,
            intercept=self.intercept,
            n_rows=self.n_rows,
            lam=self.lam,
            gap=self.gap,
            report=self.report,
            _predictor=_predictor_of(self.kernel, packed.content, coef, intercept),
            _like_targets=self.like_targets,
            _origin=hide(self),
        )


# The predictor, in compiled code


@by_type
def _predictor_of(kernel: Any, *_: Any) -> Callable[..., AnyPredictor]:
    return _predictor_for(field_of(field_of(kernel, "_formula"), "graph").value)


@functools.cache
def _predictor_for(root: Node) -> Callable[..., AnyPredictor]:
    gradient_code = gradient_request(root, sparse=False)

    def predictor_of(kernel: Kernel, packed: Any, coef: Doubles, intercept: Doubles) -> Any:
        width = packed.layout.width
        scratch = point_scratch(packed)
        no_steps = intercept[:0]
        expansion = Expansion(width, len(coef), scratch, packed, packed, coef, intercept, no_steps)
        return any_predictor(expansion, gradient_code, coef.size)

    return predictor_of
