"""Empty rows, lone nodes, classes with no rows, NaN scores and indefinite kernels."""

import dataclasses
import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import adjusted_rand_score

import nbkernels as nbk
from nbkernels.sklearn import SVC, SVR, KernelLogisticRegression, KernelPCA
from tests.every_fit import FITS, RBF, problem

X, y, LABELS, QUERIES, _ = problem(0)
SINKS = nbk.fit_kitchen_sinks(X, RBF, n_features=32)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("kernel", [nbk.Cosine(), 3 * nbk.Cosine() ** 2], ids=["plain", "ruled"])
def test_an_empty_row_is_as_far_as_an_orthogonal_one(kernel, form, rng):
    documents = rng.random((300, 200)) * (rng.random((300, 200)) < 0.05)
    padded = form(np.vstack([documents[:250], np.zeros(200)]))
    expected = nbk.fit_neighbors(form(documents[:250]), kernel).query(form(documents[250:]), 1)
    found = nbk.fit_neighbors(padded, kernel).query(form(documents[250:]), 1)
    assert np.array_equal(found.indices, expected.indices)
    distances = nbk.kernel_distances(kernel, form(np.eye(3, 2)))
    assert np.allclose(distances, distances[0, 1] * (1 - np.eye(3)))


CLASSIFIERS = {
    "hinge": lambda X, y, **given: nbk.fit_sdca(X, y, RBF, lam=0.5, tol=1e-7, **given),
    "logistic": lambda X, y, **given: nbk.fit_sdca(X, y, RBF, loss="logistic", lam=0.5, **given),
    "kernel sgd": lambda X, y, **given: nbk.fit_kernel_sgd(X, y, RBF, lam=0.5, **given),
    "linear sdca": lambda X, y, **given: nbk.fit_linear_sdca(X, y, lam=0.5, **given),
    "linear sgd": lambda X, y, **given: nbk.fit_linear_sgd(X, y, lam=0.5, **given),
    "sag": lambda X, y, **given: nbk.fit_sag(X, y, lam=0.5, **given),
    "descent": lambda X, y, **given: nbk.fit_coordinate_descent(X, y, lam=0.5, **given),
    "features": lambda X, y, **given: nbk.fit_feature_logistic(X, y, SINKS, lam=0.5, **given),
    "fit": lambda X, y, **given: nbk.fit(X, y, task="classification", **given),
}


@pytest.mark.parametrize("fit", CLASSIFIERS.values(), ids=CLASSIFIERS.keys())
@pytest.mark.parametrize(("count", "absent"), [(3, [0]), (3, [2]), (3, [0, 2]), (2, [1]), (2, [0])])
def test_a_known_class_without_rows_keeps_its_column(fit, count, absent, tmp_path, rng):
    rows, labels = X[count > LABELS], LABELS[count > LABELS]
    kept = ~np.isin(labels, absent)
    anywhere = np.vstack([rows, 30 * rng.standard_normal((200, 4))])
    weightless = fit(rows, labels, sample_weight=1.0 * kept)
    rowless = fit(rows[kept], pd.Categorical(labels[kept], range(count)))
    nbk.save(rowless, tmp_path / "model")
    for model in weightless, nbk.load(tmp_path / "model"):
        assert model.classes.tolist() == list(range(count))
        assert not np.isin(model.predict(anywhere), absent).any()
        assert np.array_equal(model.predict(rows[kept]), labels[kept])
        assert np.isfinite(model.decision_function(anywhere)).all()
        if model.has_probabilities:
            assert model.predict_proba(anywhere).shape[1] == count
            assert not model.predict_proba(anywhere)[:, absent].any()


@pytest.mark.parametrize("count", [2, 3])
def test_a_class_is_predicted_once_a_batch_has_had_it(count):
    rows, labels, model = X[count > LABELS], LABELS[count > LABELS], None
    for label in range(count):
        batch = rows[labels == label], labels[labels == label]
        model = nbk.fit_linear_sgd(*batch, lam=1, classes=range(count), start=model)
        assert model.predict(rows).max() == label
        assert label == 0 or model.coef.any()


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(),
        SVC(probability=True, class_weight="balanced"),
        KernelLogisticRegression(class_weight="balanced"),
        KernelLogisticRegression(kernel="sigmoid"),
    ],
    ids=repr,
)
def test_bagging_with_a_class_of_two_rows(estimator):
    rows = np.r_[np.flatnonzero(LABELS < 2), 2, 5]
    bagged = BaggingClassifier(estimator, 30, random_state=0).fit(X[rows], LABELS[rows])
    assert any(2 not in LABELS[rows][drawn] for drawn in bagged.estimators_samples_)
    assert bagged.score(X[LABELS < 2], LABELS[LABELS < 2]) > 0.95
    assert np.allclose(bagged.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize(("count", "loss"), [(2, "hinge"), (3, "hinge"), (3, "logistic")])
def test_a_score_of_nan_names_its_row(count, loss):
    kernel, queries = nbk.Warped(nbk.Linear(), np.log), np.abs(QUERIES)
    queries[7, 1] = -1
    models = [
        nbk.fit_sdca(np.abs(X) + 1, LABELS % count, kernel, loss=loss, lam=1),
        nbk.fit_kernel_kmeans(np.abs(X) + 1, kernel, n_clusters=count),
    ]
    methods = [model.predict for model in models]
    methods += [models[0].predict_proba] * (loss == "logistic")
    methods += [SVC(kernel=kernel).fit(np.abs(X) + 1, LABELS % count).predict]
    for method in methods:
        with pytest.raises(ValueError, match="score of NaN in row 7"):
            method(queries)
    for model in models:
        with pytest.raises(ValueError, match="x has a score of NaN"):
            model.predict_one(queries[7])


@dataclass(frozen=True)
class Tanh(nbk.Kernel):
    gamma: float

    def value(self, x, y):
        return np.tanh(self.gamma * nbk.dot(x, y) + 0.5)


@pytest.mark.parametrize("gamma", [1.0, 0.01])
def test_dual_solvers_refuse_an_indefinite_kernel_and_the_estimators_take_it(gamma):
    assert np.linalg.eigvalsh(np.tanh(gamma * X @ X.T + 0.5))[0] < -1e-3
    for fit in nbk.fit_sdca, nbk.fit_kernel_sgd:
        with pytest.raises(ValueError, match="not positive semi-definite"):
            fit(X, LABELS, Tanh(gamma), lam=1)
    named = SVC(kernel="sigmoid", gamma=gamma, coef0=0.5).fit(X, LABELS)
    own = SVC(kernel=Tanh(gamma)).fit(X, LABELS)
    assert np.array_equal(own.predict(X), named.predict(X))
    assert np.isnan(own.model_.gap)


def arrays_of(value):
    if isinstance(value, np.ndarray):
        yield value
    elif scipy.sparse.issparse(value):
        yield value.data
    elif isinstance(value, tuple):
        yield from (array for item in value for array in arrays_of(item))
    elif dataclasses.is_dataclass(value):
        yield from arrays_of(tuple(getattr(value, f.name) for f in dataclasses.fields(value)))


@pytest.mark.parametrize("name", [key for key, fit in FITS.items() if not fit.of_pairs])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_a_models_arrays_are_read_only_and_the_users_are_not(name, form, tmp_path):
    data = problem(0)
    data = data._replace(X=form(data.X), queries=data.queries.copy())
    model = FITS[name].make(data)
    nbk.save(model, tmp_path / "model")
    for copy in model, nbk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert not any(array.flags.writeable for array in arrays_of(copy))
    assert all(array.flags.writeable for array in arrays_of(tuple(data)))


def communities(rng, lone):
    groups = np.arange(80 + lone) % 2
    chances = np.where(groups[:, None] == groups, 0.4, 0.02)
    edges = np.triu(rng.random(chances.shape) < chances, 1) * rng.uniform(1, 2, chances.shape)
    edges[:, 80:] = 0
    return edges + edges.T + np.eye(len(edges)), groups[:80]


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("lone", [0, 1, 5])
def test_lone_nodes_take_no_cluster_and_no_label(form, lone, rng, recwarn):
    W, groups = communities(rng, lone)
    found = nbk.fit_spectral(form(W), nbk.Precomputed(), n_clusters=2)
    assert adjusted_rand_score(found.labels[:80], groups) == 1
    normalised = (W - np.eye(len(W)))[:80, :80] / np.sqrt(np.outer(*[W[:80].sum(axis=1) - 1] * 2))
    assert np.allclose(found.eigenvalues, np.linalg.eigvalsh(normalised)[:-3:-1])
    known = np.r_[groups[:10], np.full(70 + lone, -1)]
    labels = nbk.fit_label_propagation(form(W), known, nbk.Precomputed()).labels
    assert np.array_equal(labels, np.r_[groups, np.full(lone, -1)])
    assert len(recwarn) == (lone > 0)


def test_a_sparse_precomputed_matrix_gives_what_the_dense_one_does():
    K, kernel = nbk.gram(nbk.Wendland(2.0, 1, 5), X), nbk.Precomputed()
    for read in (
        lambda K: nbk.fit_ridge(K, y, kernel, lam=1).predict(K),
        lambda K: nbk.fit_sdca(K, LABELS, kernel, lam=1).decision_function(K),
        lambda K: nbk.leave_one_out(K, y, kernel, [1.0]).errors,
        lambda K: nbk.fit_kernel_kmeans(K, kernel, n_clusters=3).labels,
        lambda K: nbk.fit_dbscan(K, kernel, eps=1.0).labels,
    ):
        np.testing.assert_allclose(read(scipy.sparse.csr_array(K)), read(K), atol=1e-9)


def test_an_svr_of_degree_10_reaches_its_minimum():
    x, targets = np.linspace(0, 4, 7)[:, None], np.array([1.0, 0, 2, 3, 3, 5, 7])
    model = SVR(kernel="poly", degree=10).fit(x, targets)
    assert np.maximum(np.abs(model.predict(x) - targets) - 0.1, 0).sum() == pytest.approx(6.5, 0.01)


def test_kernel_pca_reports_the_gamma_that_it_was_given():
    assert KernelPCA(kernel="linear", gamma=3).fit(X).gamma_ == 3
    assert KernelPCA(kernel="linear").fit(X).gamma_ == 1 / 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_out_may_be_part_of_a_larger_matrix(dtype):
    rows, whole = X.astype(dtype), np.zeros((100, 100), dtype)
    for out in whole[:60, :60], whole[:60, :60].T, whole[:39:-1, 40:]:
        assert nbk.gram(RBF, rows, out=out) is out
        assert np.array_equal(out, out.T)
        assert np.allclose(out, nbk.gram(RBF, rows), atol=1e-6)
    assert not whole[60:, :40].any()
    assert np.allclose(SINKS.transform(rows, out=whole[:60, :32]), SINKS.transform(rows))
