import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.manifold import smacof

import nbkernels as nbk
from nbkernels.reduction.autoencoder import error_and_gradient, parameter_count
from tests.reference import distances, rbf


def test_mds_recovers_a_plane(rng):
    X = rng.standard_normal((250, 2)) @ rng.standard_normal((2, 5)) + 1e6
    for data, kernel in (X, nbk.Linear()), (-(cdist(X, X) ** 2) / 2, nbk.Precomputed()):
        result = nbk.fit_mds(data, kernel)
        np.testing.assert_allclose(pdist(result.embedding), pdist(X), atol=1e-4)


def test_mds_ends_where_scikit_learns_smacof_gains_no_more(rng):
    X = np.r_[rng.standard_normal((90, 4)), np.zeros((2, 4))]
    D, ours = distances(rbf(X, X, 0.1)), nbk.fit_mds(X, nbk.RBF(0.1), tol=1e-6)
    assert ours.stress == pytest.approx(((pdist(ours.embedding) - squareform(D)) ** 2).sum())
    further = smacof(D, init=ours.embedding, n_init=1, eps=1e-12)[0]
    assert ((pdist(further) - squareform(D)) ** 2).sum() > ours.stress * (1 - 1e-6)
    with pytest.warns(nbk.ConvergenceWarning):
        nbk.fit_mds(X, max_iter=1)


@pytest.mark.parametrize("sizes", [[3, 2, 3], [3, 5, 1, 5, 3], [2, 4, 3, 2, 3, 4, 2]])
def test_the_autoencoders_gradient_matches_differences(sizes, rng):
    sizes = np.array(sizes)
    start, batch = rng.standard_normal(parameter_count(sizes)), rng.standard_normal((6, sizes[0]))
    steps = scipy.optimize.approx_fprime(start, lambda p: error_and_gradient(sizes, p, batch)[0])
    np.testing.assert_allclose(error_and_gradient(sizes, start, batch)[1], steps, atol=1e-4)


def test_the_autoencoder_beats_pca_on_a_curve(rng):
    t = rng.uniform(-2, 2, 1200)
    X = 100 * np.c_[t, np.sin(2 * t), t**2 / 2] + 1e4
    model, pca = nbk.fit_autoencoder(X[:1000], n_components=1), nbk.fit_pca(X, n_components=1)
    ours, linear = (
        ((m.inverse_transform(m.transform(X[1000:])) - X[1000:]) ** 2).sum(1).mean()
        for m in (model, pca)
    )
    assert ours < 0.05 * linear
    assert model.errors[-1] == pytest.approx(ours, rel=0.5)
    np.testing.assert_allclose(model.transform_one(X[0]), model.transform(X[:1])[0], atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_hashing_reaches_its_recall_with_exact_distances(metric, form, rng):
    Z = rng.standard_normal((3200, 4)) @ rng.standard_normal((4, 20))
    X, Q = np.split(Z * (np.abs(Z) > 0.2), [3000])
    index, D = (
        nbk.fit_lsh(form(X), metric, recall=0.85),
        cdist(Q, X, metric.replace("manhattan", "cityblock")),
    )
    near, indices = index.query(form(Q))
    met = indices >= 0
    np.testing.assert_allclose(near[met], np.take_along_axis(D, indices, 1)[met], atol=1e-7)
    assert 0.75 < (near <= np.sort(D)[:, [4]] + 1e-9).mean() < 0.97
    assert index.query_one(X[5], 1).indices[0] == 5


def test_hashing_few_rows_and_duplicates():
    assert nbk.fit_lsh([[1.0]], k=1).query([[3.0]], 1).distances == 2
    assert nbk.fit_lsh(np.zeros((900, 3))).query_one([0, 0, 0], 3).indices.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: nbk.fit_mds(X, n_components=7), "n_components is 7"),
        (lambda X: nbk.fit_lsh(X, "hamming"), "metric must be"),
        (lambda X: nbk.fit_lsh(X, recall=2), "recall must be"),
        (lambda X: nbk.fit_lsh(X).query(X, 7), "k is 7"),
        (lambda X: nbk.fit_autoencoder(X, n_components=1, hidden=[0]), "hidden must"),
        (lambda X: nbk.fit_autoencoder(X, n_components=1, step_size=1e6), "step_size"),
    ],
)
def test_bad_input(call, message, rng):
    with pytest.raises(ValueError, match=message):
        call(rng.standard_normal((6, 2)))
