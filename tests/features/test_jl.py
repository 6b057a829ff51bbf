import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import pdist

import nbkernels as nbk
from nbkernels.features.jl import hashed_projection


@pytest.mark.parametrize("kind", ["gaussian", "sign", "hashed", "hadamard"])
def test_distances_stay_within_eps_even_for_spiky_rows(kind, rng):
    X = np.vstack([rng.standard_normal((40, 3000)), np.eye(60, 3000)])
    projection = nbk.fit_jl(X, eps=0.3, kind=kind)
    ratios = pdist(projection.transform(X), "sqeuclidean") / pdist(X, "sqeuclidean")
    assert projection.n_components == 768  # (4 ln 100 + 2 ln 100) / 0.036, rounded up.
    assert abs(ratios - 1).max() < 0.3
    assert ratios.mean() == pytest.approx(1, abs=0.02)
    found = projection.distortion(np.vstack([X, X[:5]]))
    assert found == pytest.approx((ratios.min(), ratios.max(), abs(ratios - 1).max()))


def test_hashing_gives_each_column_sixteen_equal_entries_and_stores_nothing():
    X = scipy.sparse.eye(50, 10**7, 9_999_000, format="csr")
    projection = nbk.fit_jl(X, n_components=100, seed=3)
    Z = projection.transform(X)
    assert projection.components == 16
    assert ((abs(Z) == 0.25).sum(axis=1) == 16).all()
    assert np.array_equal(hashed_projection(X, 100, 3), Z)
    assert not np.array_equal(hashed_projection(X, 100, 4), Z)


def test_a_matrix_projection_is_a_product(rng):
    X = rng.standard_normal((600, 1500))
    projection = nbk.fit_jl(X, n_components=20, kind="sign")
    np.testing.assert_allclose(projection.transform(X), X @ projection.components, atol=1e-11)


def test_adding_dimensions_warns():
    with pytest.warns(UserWarning, match="adds dimensions: from 5 columns to"):
        nbk.fit_jl(np.eye(5), eps=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either n_components or eps"),
        ({"eps": 0.1, "n_components": 2}, "either n_components or eps"),
        ({"eps": 1}, "eps must be below 1"),
        ({"n_components": 0}, "n_components must be a whole number"),
        ({"n_components": 2, "kind": "sparse"}, "kind must be one of"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        nbk.fit_jl(np.eye(5), **options)


@pytest.mark.parametrize("entries", [1, 2, 5])
def test_hashing_keeps_eps_on_rows_of_very_few_entries(entries):
    X = scipy.sparse.kron(scipy.sparse.eye_array(400, 20_000), np.ones((1, entries)), "csr")
    projection = nbk.fit_jl(X, eps=0.08, kind="hashed")
    ratios = pdist(projection.transform(X), "sqeuclidean") / (2 * entries)
    assert np.abs(ratios - 1).max() < 0.08
