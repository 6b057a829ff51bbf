import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import pdist

import nbkernels as nbk
from tests.reference import points

pytestmark = pytest.mark.usefixtures("both_paths")


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_rules_match_their_definitions(form, rng):
    X = points(rng, 40)
    assert nbk.scale_gamma(form(X)) == pytest.approx(1 / (X.shape[1] * X.var()))
    for norm, metric in (1, "cityblock"), (2, "euclidean"):
        distances = pdist(X, metric)
        expected = np.median(distances[distances > 0])
        assert nbk.median_distance(form(X), norm=norm) == pytest.approx(expected)
    assert nbk.median_gamma(form(X)) == pytest.approx(0.5 / expected**2)


@pytest.mark.parametrize("rule", [nbk.scale_gamma, nbk.median_gamma])
def test_predictions_do_not_depend_on_units(rule, rng):
    X, y = rng.standard_normal((50, 3)), rng.standard_normal(50)
    small, large = (nbk.fit_ridge(Z, y, nbk.RBF(rule(Z)), lam=0.1).predict(Z) for Z in (X, 100 * X))
    np.testing.assert_allclose(small, large, atol=1e-10)


def test_equal_rows_leave_the_bandwidth_positive():
    assert nbk.median_distance([[0]] * 9 + [[1]]) == 1
    assert nbk.median_distance([[0]] * 50_000 + [[7]]) == 7
    assert nbk.median_distance([[3]]) == nbk.scale_gamma(np.full((9, 2), 0.1)) == 1
    with pytest.raises(ValueError, match="X has no rows"):
        nbk.scale_gamma(np.empty((0, 2)))
