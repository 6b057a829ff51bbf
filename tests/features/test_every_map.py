import pickle

import numba
import numpy as np
import pytest
import scipy.sparse

import nbkernels as nbk

RNG = np.random.default_rng(0)
X = np.float64(np.float32(RNG.standard_normal((700, 70)) * (RNG.random((700, 70)) < 0.3)))
X[:, 0], X[5] = np.arange(700) % 3, 0
KERNEL = nbk.RBF(0.02)
MAPS = {
    "sinks": lambda X: nbk.fit_kitchen_sinks(X, KERNEL, n_features=131),
    "hadamard sinks": lambda X: nbk.fit_kitchen_sinks(
        X, KERNEL, n_features=301, variant="hadamard"
    ),
    "polynomial": lambda X: nbk.fit_exact_features(X, nbk.Polynomial(2, 0.1)),
    "table": lambda X: nbk.fit_exact_features(X, nbk.OnColumns(nbk.Table(np.eye(3) + 1), [0])),
    "nystrom": lambda X: nbk.fit_nystrom(X, KERNEL, n_centers=70),
    "gaussian": lambda X: nbk.fit_jl(X, n_components=33),
    "hashed": lambda X: nbk.fit_jl(X, n_components=33, kind="hashed"),
    "hadamard": lambda X: nbk.fit_jl(X, n_components=33, kind="hadamard"),
}


@pytest.mark.parametrize("name", MAPS)
def test_every_route_gives_the_same_features(name):
    features, sparse = MAPS[name](X), scipy.sparse.csr_array(X)
    Z = features.transform(X)
    assert Z.shape == (700, features.n_features)
    serial = features.transform(X, parallel=False, out=np.empty_like(Z))
    np.testing.assert_allclose(serial, Z, atol=1e-13)  # BLAS's last bits depend on its threads.
    for other in pickle.loads(pickle.dumps(features)), MAPS[name](sparse):
        np.testing.assert_allclose(other.transform(sparse), Z, atol=1e-11)
        np.testing.assert_allclose([other.transform_one(x) for x in X[:7]], Z[:7], atol=1e-11)
    single = features.transform(np.float32(X))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, Z, atol=1e-5)
    assert features.transform(X[:0]).shape == (0, features.n_features)


@pytest.mark.parametrize("name", ["sinks", "nystrom", "hashed"])
def test_in_compiled_code(name):
    @numba.njit
    def use(features, X, x):
        return (
            features.transform(X),
            features.transform_one(x),
            features.transform_one(x, np.empty(features.n_features)),
        )

    features = MAPS[name](X)
    Z, first, into = use(features, X, X[0])
    np.testing.assert_allclose(Z, features.transform(X), atol=1e-12)
    np.testing.assert_allclose([first, into], Z[[0, 0]], atol=1e-11)
    with pytest.raises(ValueError, match="X has 69 columns, and the map was fitted for 70"):
        use(features, X[:, 1:].copy(), X[0])
    with pytest.raises(ValueError, match="x does not have the number of columns"):
        use(features, X, X[0, 1:])


def test_bad_input():
    features = MAPS["sinks"](X)
    with pytest.raises(ValueError, match="X has 3 columns, and the map was fitted for 70"):
        features.transform(np.eye(3))
    with pytest.raises(ValueError, match="x has a NaN"):
        features.transform_one(np.full(70, np.nan))
    with pytest.raises(ValueError, match="out must have the shape"):
        features.transform(X, out=np.empty((700, 130)))
    with pytest.raises(MemoryError, match="The feature matrix needs"):
        nbk.fit_jl(scipy.sparse.eye(10**6), n_components=10**6).transform(scipy.sparse.eye(10**6))


def test_a_fault_on_a_worker_thread_keeps_its_message():
    rows = np.zeros((300_000, 1))
    rows[250_000] = 7
    with pytest.raises(ValueError, match=r"the value 7\.0, which does not number a row"):
        nbk.fit_exact_features(rows, nbk.Table(np.eye(3))).transform(rows)
