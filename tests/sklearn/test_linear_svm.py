import numpy as np
import pytest
import scipy.sparse
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.preprocessing import scale

from nbkernels import sklearn as ours


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(
    ("load", "options"),
    [
        (load_breast_cancer, {}),
        (load_breast_cancer, {"loss": "hinge", "class_weight": "balanced", "intercept_scaling": 3}),
        (load_breast_cancer, {"penalty": "l1", "C": 0.1, "tol": 1e-7}),
        (load_breast_cancer, {"multi_class": "crammer_singer", "C": 0.1}),
        (load_wine, {"fit_intercept": False}),
        (load_wine, {"class_weight": {0: 5, 2: 0.3}}),
        (load_wine, {"penalty": "l1", "C": 0.1, "tol": 1e-7}),
        (load_wine, {"multi_class": "crammer_singer", "class_weight": {0: 2}, "C": 0.1}),
        (load_diabetes, {"epsilon": 5.0}),
        (load_diabetes, {"epsilon": 5.0, "loss": "squared_epsilon_insensitive"}),
    ],
)
def test_the_linear_svms_agree_with_liblinear(load, options, form):
    X, y = load(return_X_y=True)
    X = form(scale(X))
    name = "LinearSVR" if load is load_diabetes else "LinearSVC"
    tight = {"tol": 1e-8, "max_iter": 10**6, "random_state": 0}
    expected = getattr(svm, name)(**options | tight).fit(X, y)
    found = getattr(ours, name)(random_state=0, **options).fit(X, y)
    size = np.abs(expected.coef_).max()
    assert found.coef_ == pytest.approx(expected.coef_, abs=0.01 * size)
    assert found.intercept_ == pytest.approx(expected.intercept_, abs=0.01 * size)
    assert np.array_equal(found.coef_ == 0, expected.coef_ == 0)
    assert found.model_.predict(X) == pytest.approx(found.predict(X))
