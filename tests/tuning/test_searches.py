import numpy as np
import pytest

import nbkernels as nbk
from tests.reference import blobs, kernel_primal, rbf, two_classes


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_path_gives_each_lams_own_fit_in_the_order_asked(loss):
    (X, y), lams = two_classes(300), [0.1, 1, 0.3]
    K, path = rbf(X, X, 0.5), nbk.sdca_path(X, y, nbk.RBF(0.5), lams, loss=loss)
    assert [model.lam for model in path] == lams
    for model in path:
        cold = nbk.fit_sdca(X, y, nbk.RBF(0.5), lam=model.lam, loss=loss)
        assert kernel_primal(model, K, y, loss) == pytest.approx(
            kernel_primal(cold, K, y, loss), rel=1e-3
        )


def test_each_fit_of_a_path_starts_from_the_last():
    X, y = two_classes(300)
    first, second = nbk.sdca_path(X, y, nbk.RBF(0.5), [0.1, 0.1], loss="logistic")
    assert second.report.iterations < first.report.iterations
    with pytest.raises(TypeError, match="no lam"):
        nbk.sdca_path(X, y, nbk.RBF(0.5), [1], lam=1)


def test_the_search_finds_the_bandwidth_of_a_gaussian_process_at_any_scale(rng):
    X = rng.uniform(-3, 3, (300, 2))
    y = np.linalg.cholesky(rbf(X, X, 2.0) + 0.01 * np.eye(300)) @ rng.standard_normal(300)
    found = nbk.search_bandwidth(X, y)
    assert 1 < found.kernel.gamma == found.value < 4
    assert found.value == found.values[found.errors.argmin()]
    assert nbk.search_bandwidth(100 * X, y).value == pytest.approx(found.value / 1e4, rel=1e-3)


def test_the_search_takes_labels_and_a_family_of_the_users():
    X, labels = blobs([40, 40, 40])
    found = nbk.search_bandwidth(
        X, labels, lambda s: nbk.RBF(1 / s**2), bounds=(0.05, 50), classify=True, max_rows=100
    )
    assert 0.7 < found.value < 20
    assert found.kernel == nbk.RBF(1 / found.value**2)


def test_a_best_value_at_a_bound_is_flagged_and_bad_bounds_are_refused(rng):
    X = rng.standard_normal((60, 2))
    with pytest.warns(UserWarning, match="at the bound 50"):
        nbk.search_bandwidth(X, X[:, 0], bounds=(50, 500))
    with pytest.raises(ValueError, match="bounds must"):
        nbk.search_bandwidth(X, X[:, 0], bounds=(2, 1))
    with pytest.raises(ValueError, match="bounds are needed"):
        nbk.search_bandwidth(X, X[:, 0], nbk.ChiSquared)
    with pytest.raises(TypeError, match="family"):
        nbk.search_bandwidth(X, X[:, 0], nbk.RBF(1))
