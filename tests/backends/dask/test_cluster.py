"""On a cluster of real processes, on the loopback address."""

import functools
import importlib
import os
from dataclasses import dataclass

import dask
import dask.array as da
import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray
from distributed import Client

import nbkernels as nbk
from nbkernels._inputs.backend import backend_for
from nbkernels.backends.dask import gram, shards, tasks
from tests.backends.shard_sums import assert_sums_are_the_cpus
from tests.reference import blobs, rbf
from tests.tables.frames import noisy, raw_table

pytestmark = pytest.mark.cold
RBF = nbk.RBF(0.3)
X, LABELS = blobs([9000, 7000, 4000])
y = np.sin(X[:, 0]) + X[:, 1]
WEIGHTS = np.where(np.arange(len(X)) < 5000, 0.0, 1 + X[:, 2] ** 2)
NYSTROM = {"lam": 0.1, "n_centers": 60, "tol": 1e-10}


@pytest.fixture(scope="module")
def client():
    # Any free port: two test processes may each have a cluster, and None means port 8787.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    # Or the cluster would give up on a killed worker's name, as a later test kills its successor.
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patient, Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


@pytest.fixture
def products(monkeypatch):
    """Send even small problems to the workers, and list the size of each product they take."""

    def counted(K, vectors, exact):
        sizes.append(K.size)
        return multiply(K, vectors, exact)

    sizes, multiply = [], gram.ClusterGram.multiply
    monkeypatch.setattr(gram.ClusterGram, "multiply", counted)
    monkeypatch.setattr(gram, "LEAST_SHARED_ROWS", 100)
    monkeypatch.setattr("nbkernels.backends.dask.backend.LEAST_SHARED_ROWS", 100)
    monkeypatch.setattr("nbkernels.gp.final_solve._MOST_FACTORED_ROWS", 0)
    monkeypatch.setattr("nbkernels.tables.solving._MOST_FACTORED_ROWS", 0)
    monkeypatch.setattr("nbkernels.tables.solving.HURRIED_ROWS", 192)
    monkeypatch.setattr("nbkernels.solvers._costs.uses_cholesky", lambda *_: False)
    return sizes


def assert_same(model, expected, atol=1e-6):
    assert model.report.converged
    np.testing.assert_allclose(model.predict(X[:99]), expected.predict(X[:99]), atol=atol)


@pytest.mark.parametrize("chunks", [-1, (700, 3), ((1, 0, 12000, 7999), (4,))])
def test_ridge_on_features_equals_one_machines_for_any_chunks(client, chunks):
    rows, targets = da.from_array(X, chunks), da.from_array(X[:, :2] ** 2, (3000, 1))
    expected = nbk.fit_nystrom_ridge(X, X[:, :2] ** 2, RBF, sample_weight=WEIGHTS, **NYSTROM)
    model = nbk.fit_nystrom_ridge(rows, targets, RBF, sample_weight=WEIGHTS, **NYSTROM)
    assert_same(model, expected)
    assert model.report.iterations <= expected.report.iterations + 5
    here, there = (nbk.fit_kitchen_sinks(data, RBF, n_features=50) for data in (X, rows))
    assert_same(
        nbk.fit_feature_ridge(rows, y, there, lam=1, tol=1e-10),
        nbk.fit_feature_ridge(X, y, here, lam=1, tol=1e-10),
    )


@pytest.mark.parametrize("whitened", [False, True])
def test_a_shards_sums_are_one_machines(client, whitened):
    rows = da.from_array(X[4900:5200], (70, 4))
    assert_sums_are_the_cpus(backend_for(rows), rows, X[4900:5200], WEIGHTS[4900:5200], whitened)


def test_few_rows_sparse_chunks_and_unknown_sizes(client, monkeypatch):
    rows, kept = da.from_array(X[:900], (200, 4)), X[:900, 0] > 0
    expected = nbk.fit_nystrom_ridge(X[:900][kept], y[:900][kept], RBF, **NYSTROM)
    unknown = rows[rows[:, 0] > 0]
    assert_same(nbk.fit_nystrom_ridge(unknown, y[:900][kept], RBF, **NYSTROM), expected)
    assert np.isnan(unknown.shape[0])
    sparse = da.from_array(X[:900][kept], (99, 4)).map_blocks(scipy.sparse.csr_array)
    assert_same(nbk.fit_nystrom_ridge(sparse, y[:900][kept], RBF, **NYSTROM), expected)
    monkeypatch.setattr("nbkernels.backends.dask.rows._KEPT_SHARE", 0.0)
    assert_same(nbk.fit_nystrom_ridge(unknown, y[:900][kept], RBF, **NYSTROM), expected)


@pytest.mark.parametrize("kept", [0.25, 0.0])
def test_logistic_regression_on_parquet(client, kept, tmp_path, monkeypatch):
    monkeypatch.setattr("nbkernels.backends.dask.rows._KEPT_SHARE", kept)
    order = np.argsort(LABELS)  # So that most chunks lack a class.
    table = pd.DataFrame(X[order], columns=list("abcd")).assign(label=LABELS[order])
    dd.from_pandas(table, npartitions=5).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    features = nbk.fit_nystrom(rows := frame[list("abcd")], RBF, n_centers=40)
    options = {"lam": 0.1, "class_weight": "balanced", "tol": 1e-12}
    model = nbk.fit_feature_logistic(rows, frame.label, features, **options)
    expected = nbk.fit_feature_logistic(X, LABELS, features, **options)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-4)
    assert model.report.iterations < 3 * 25
    assert np.array_equal(model.predict(rows).compute(), model.predict(X[order]))


def test_exact_ridge_and_matvec_with_a_users_kernel(client):
    @dataclass(frozen=True)
    class Gauss(nbk.Kernel):
        gamma: float

        def value(self, x, y):
            return np.exp(-self.gamma * nbk.squared_distance(x, y))

    rows, v = da.from_array(X[:3500], (1000, 2)), da.from_array(X[:3500, :2], 900)
    model = nbk.fit_ridge(rows, y[:3500], Gauss(0.3), lam=0.1, tol=1e-9)
    assert model.report.method == "cg"
    assert_same(model, nbk.fit_ridge(X[:3500], y[:3500], RBF, lam=0.1, method="cholesky"))
    expected = rbf(X[:1200], X[:3500], 0.3) @ X[:3500, :2]
    np.testing.assert_allclose(
        nbk.matvec(Gauss(0.3), rows[:1200], rows, v).compute(), expected, atol=1e-10
    )
    np.testing.assert_allclose(
        nbk.matvec(RBF, X[:1200], rows, X[:3500, 0]).compute(), expected[:, 0], atol=1e-10
    )


FEW, FEW_LABELS = blobs([200] * 3)
COUNTS = np.round(3 + 2 * np.sin(FEW[:, 0]) + FEW[:, 1] ** 2)


@pytest.mark.parametrize("loss", ["logistic", "multinomial", "huber", "poisson", "quantile"])
@pytest.mark.parametrize("lam", [1e-3, 10])
def test_the_workers_take_the_products_of_each_smooth_loss(client, products, loss, lam):
    targets = FEW_LABELS if loss in ("logistic", "multinomial") else COUNTS
    options = {"loss": loss, "lam": lam, "tol": 1e-9, "sample_weight": np.arange(600) % 7}
    model = nbk.fit_sdca(da.from_array(FEW, 250), targets, RBF, **options)
    assert bool(products) == (loss != "quantile")
    expected = nbk.fit_sdca(FEW, targets, RBF, **options)
    assert model.report.converged
    scores = "predict" if targets is COUNTS else "decision_function"
    np.testing.assert_allclose(
        getattr(model, scores)(FEW), getattr(expected, scores)(FEW), atol=2e-2
    )


@pytest.mark.parametrize(
    "fit",
    [
        nbk.fit_nu_svc,
        functools.partial(nbk.fit_nu_svr, lam=1),
        functools.partial(nbk.fit_kernel_sgd, lam=1, epochs=2),
        lambda X, y, kernel: nbk.fit_one_class_svm(X, kernel, sample_weight=1 + y),
    ],
)
def test_a_solver_on_small_blocks_gathers_its_rows_and_targets(client, fit):
    targets = (FEW[:, 0] > np.median(FEW[:, 0])).astype(int)
    model = fit(da.from_array(FEW, 250), da.from_array(targets, 70), RBF)
    np.testing.assert_array_equal(model.coef, fit(FEW, targets, RBF).coef)


def test_the_workers_solve_a_gaussian_process(client, products):
    targets = noisy(np.sin(FEW[:, 0]))
    model = nbk.fit_gp(da.from_array(FEW, 250), da.from_array(targets, 70), method="blocks")
    assert len(FEW) in products
    expected = nbk.fit_gp(FEW, targets, method="blocks")
    assert_same(model, expected, atol=1e-4)
    np.testing.assert_allclose(
        model.predict_std(da.from_array(FEW, 250)), expected.predict_std(FEW), rtol=1e-3
    )


@pytest.mark.parametrize("has_classes", [False, True])
def test_a_raw_table_is_solved_and_predicted_on_the_workers(client, products, has_classes):
    frame, truth = raw_table(3600)
    targets = np.where(noisy(truth) > 1, "high", "low") if has_classes else noisy(truth)
    table = dd.from_pandas(frame.assign(y=targets), npartitions=3)
    model = nbk.fit(table[list(frame)], table["y"])
    assert products
    method = "predict_proba" if has_classes else "predict"
    lazy = getattr(model, method)(table[list(frame)[::-1]])
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(
        lazy.compute(), getattr(nbk.fit(frame, targets), method)(frame), atol=3e-2
    )


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_fit_with_a_named_kernel_solves_on_the_workers(client, products, loss):
    targets = COUNTS if loss == "squared" else COUNTS > 4
    options = {"loss": loss, "lam": 0.1, "exact": True}
    model = nbk.fit(da.from_array(FEW, 250), targets, RBF, **options)
    assert products
    np.testing.assert_allclose(model.coef, nbk.fit(FEW, targets, RBF, **options).coef, atol=5e-2)


def test_frames_and_arrays_may_be_mixed(client):
    table = dd.from_pandas(pd.DataFrame(FEW).assign(w=1 + COUNTS % 3), npartitions=2)
    given = table[[0, 1, 2, 3]], da.from_array(COUNTS, 99)
    for fit, name in (
        (functools.partial(nbk.fit, task="regression", lam=1), "sample_weight"),
        (nbk.fit_gp, "noise"),
    ):
        model = fit(*given, RBF, **{name: table.w})
        assert_same(model, fit(FEW, COUNTS, RBF, **{name: 1 + COUNTS % 3}), atol=1e-4)


def test_fit_takes_sparse_chunks_and_each_option(client, products):
    rows = da.from_array(FEW, 250).map_blocks(scipy.sparse.csr_array)
    model = nbk.fit(rows, COUNTS > 4, RBF, loss="logistic", lam=0.1, exact=True)
    assert products
    assert model.report.converged
    for option in nbk.plan(len(FEW), 4, RBF, n_centers=50).options:
        options = {"task": "regression", "lam": 0.1, "n_centers": 50, "option": option}
        model = nbk.fit(da.from_array(FEW, 250), COUNTS, RBF, **options)
        assert_same(model, nbk.fit(FEW, COUNTS, RBF, **options), atol=1e-3)


def test_predictions_are_lazy_and_have_their_true_shapes(client):
    model, small = nbk.fit_ridge(X[:99], X[:99, :2], RBF, lam=1), np.float32(X[:50])
    sinks, tree = (
        nbk.fit_kitchen_sinks(X, RBF, n_features=6),
        nbk.fit_knn_classifier(X[:99], LABELS[:99]),
    )
    for method in model.predict, model.gradient, sinks.transform, tree.predict:
        lazy, expected = method(da.from_array(small, (20, 3))), method(small)
        assert (type(lazy), lazy.shape, lazy.dtype) == (da.Array, expected.shape, expected.dtype)
        assert lazy.compute().ravel().tolist() == pytest.approx(expected.ravel().tolist(), abs=1e-5)
    with pytest.raises(ValueError, match="X has 3 columns"):
        model.predict(da.ones((9, 3)))


def test_bad_chunks_are_named(client):
    bad = X.copy()
    bad[7003, 1] = np.nan
    rows, good = da.from_array(bad, (1000, 4)), da.from_array(X, (1000, 4))
    message = "In chunk 7 of X: {} has a NaN or an infinity in row 7003"
    for fit, options in (nbk.fit_nystrom_ridge, NYSTROM), (nbk.fit_ridge, {"lam": 1}):
        with pytest.raises(ValueError, match=message.format("X")):
            fit(rows, y, RBF, **options)
        with pytest.raises(ValueError, match=message.format("y")):
            fit(good, rows[:, 1], RBF, **options)
        with pytest.raises(ValueError, match="y has 19999 rows"):
            fit(good, y[1:], RBF, **options)
    wide, uneven = nbk.fit_kitchen_sinks(X, RBF, n_features=8192), rows.rechunk((19_000, 4))
    with pytest.raises(ValueError, match=r"chunk 0 of X: .* row 7003"):
        wide.transform(uneven).blocks[3].compute()
    with pytest.raises(ValueError, match=r"chunk 0 of X: .* row 7003"):
        nbk.fit_nystrom_ridge(uneven, y, RBF, **NYSTROM)
    with pytest.raises(ValueError, match=r"chunk 7 of X, counting its own rows: .* row 3"):
        nbk.fit_jl(good, n_components=2).transform(rows[rows[:, 0] < np.inf]).compute()


def test_what_stays_in_this_process_is_checked_as_usual(client):
    rows, sinks = da.from_array(X[:60], 30), nbk.fit_kitchen_sinks(X, RBF, n_features=6)
    for given, message in [
        (np.ma.masked_less(np.arange(60) % 3, 1), "y has masked entries"),
        (["a", "b", np.nan] * 20, "none missing"),
        (None, "y is None"),
        (["a"] * 60, "y has only one class"),
    ]:
        for data in rows, X[:60]:
            with pytest.raises(ValueError, match=message if given is not None else "^y "):
                nbk.fit_feature_logistic(data, given, sinks, lam=1)
    assert len(nbk.fit_feature_logistic(rows, np.arange(60.0) % 22, sinks, lam=1).classes) == 22
    with pytest.raises(ValueError, match="not for Dask"):
        nbk.fit_ridge(rows, y[:60], RBF, lam=1, store=True)
    with pytest.raises(ValueError, match="always recomputed"):
        nbk.fit_nystrom_ridge(rows, y[:60], RBF, store=True, **NYSTROM)
    with pytest.raises(ValueError, match="always recomputed"):
        nbk.fit_feature_ridge(rows, y[:60], sinks, lam=1, store=True)
    with pytest.raises(TypeError, match="not Delayed"):
        nbk.fit_ridge(dask.delayed(X), y, RBF, lam=1)


def test_wide_sparse_rows_are_gathered_by_their_non_zeros(client, rng):
    wide = scipy.sparse.random_array(
        (2000, 2_000_000), density=1e-6, format="csr", random_state=rng
    )
    model = nbk.fit_ridge(da.from_array(wide, (1000, -1)), y[:2000], RBF, lam=1)
    np.testing.assert_allclose(model.coef, nbk.fit_ridge(wide, y[:2000], RBF, lam=1).coef)


def test_a_kernel_whose_module_the_workers_lack_is_an_error(client, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("import nbkernels\nclass Own(nbkernels.RBF): pass")
    monkeypatch.syspath_prepend(tmp_path)
    kernel, workers = importlib.import_module("only_here").Own(), client.run(os.getpid)
    with pytest.raises(ModuleNotFoundError, match="only_here"):
        nbk.fit_nystrom_ridge(da.from_array(X, (9000, 4)), y, kernel, **NYSTROM)
    assert client.run(os.getpid) == workers


def test_a_task_takes_one_thread(client):
    assert tasks.map_reduce({}, [(lambda: [numba.get_num_threads()],)], tasks.join) == [1]


@pytest.mark.parametrize("exact", [False, True])
def test_a_killed_worker_changes_nothing(client, exact):
    def kill(progress):
        if progress.stage == "iterating" and progress.step == 2:
            killed.append(min(client.run(os.getpid).values()))
            os.kill(killed[0], 9)

    fit, n, options = (
        (nbk.fit_ridge, 3500, {"lam": 0.1, "tol": 1e-10})
        if exact
        else (nbk.fit_nystrom_ridge, len(X), NYSTROM)
    )
    data, killed = (da.from_array(X[:n], (1500, 4)), y[:n], RBF), []
    expected, model = fit(*data, **options), fit(*data, callback=kill, **options)
    assert killed
    assert np.array_equal(model.coef, expected.coef)
    client.wait_for_workers(2, timeout=120)


@pytest.mark.parametrize("name", ["newton", "fit_gp", "fit"])
def test_a_killed_worker_changes_no_learned_or_newton_fit(client, products, name, monkeypatch):
    def kill(progress):
        if progress.stage == "iterating" and products and not killed:
            killed.append(min(client.run(os.getpid).values()))
            os.kill(killed[0], 9)

    rows, targets = da.from_array(X[::6], (1500, 4)), noisy(y[::6])
    fit = {
        "newton": functools.partial(
            nbk.fit_sdca, rows, targets > 0, RBF, loss="logistic", lam=1e-3
        ),
        "fit_gp": functools.partial(nbk.fit_gp, rows, targets, method="blocks"),
        "fit": functools.partial(nbk.fit, rows, targets > 0),  # It solves twice.
    }[name]
    expected, killed = fit(), []
    products.clear()
    model = fit(callback=kill)
    assert killed
    assert np.array_equal(model.coef, expected.coef)
    client.wait_for_workers(2, timeout=120)


def test_a_worker_that_dies_within_a_task_changes_nothing(client, tmp_path, monkeypatch):
    def dying(chunk, *args):
        if chunk.number == 2 and args[1] == "normal_product" and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), 9)
        return shards._sum(chunk, *args)  # On the worker, where it is not replaced.

    data = da.from_array(X, (1500, 4)), y, RBF
    expected = nbk.fit_nystrom_ridge(*data, **NYSTROM)
    monkeypatch.setattr(shards, "_sum", dying)
    assert np.array_equal(nbk.fit_nystrom_ridge(*data, **NYSTROM).coef, expected.coef)
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2, timeout=120)


@pytest.mark.parametrize("method", ["disk", "p2p"])
def test_rows_and_targets_stay_paired_after_a_shuffle(client, method):
    table = pd.DataFrame(X, columns=list("abcd")).assign(y=y, key=np.arange(len(X)) % 97)
    shuffled = dd.from_pandas(table, npartitions=8).shuffle("key", shuffle_method=method)
    centers = table[list("abcd")][:60]
    expected = nbk.fit_nystrom_ridge(X, y, RBF, lam=0.1, centers=X[:60], tol=1e-10)
    model = nbk.fit_nystrom_ridge(
        shuffled[list("abcd")], shuffled["y"], RBF, lam=0.1, centers=centers, tol=1e-10
    )
    assert_same(model, expected)
    backwards = dd.from_pandas(table, npartitions=2)[list("dcba")]
    np.testing.assert_allclose(model.predict(backwards).compute(), model.predict(X))
    local = nbk.fit_knn_regressor(shuffled[list("abcd")], shuffled["y"], k=1)
    np.testing.assert_array_equal(local.predict(X[:99]), y[:99])
    kept = shuffled.persist()
    for rows in kept[list("abcd")], kept[list("abcd")].to_dask_array():
        targets = kept["y"].compute().to_numpy()
        assert_same(
            nbk.fit_nystrom_ridge(rows, targets, RBF, lam=0.1, centers=X[:60], tol=1e-10), expected
        )
    apart = shuffled[list("abcd")].to_dask_array(), shuffled["y"].to_dask_array()
    for unpaired in apart, (shuffled[list("abcd")], shuffled["y"].compute()):
        with pytest.raises(ValueError, match="not paired"):
            nbk.fit_nystrom_ridge(*unpaired, RBF, **NYSTROM)


def test_an_xarray_on_dask(client):
    rows, targets = xarray.DataArray(X).chunk({"dim_0": 5000}), xarray.DataArray(y).chunk(7000)
    model = nbk.fit_nystrom_ridge(rows, targets, RBF, **NYSTROM)
    assert_same(model, nbk.fit_nystrom_ridge(X, y, RBF, **NYSTROM))
    np.testing.assert_allclose(model.predict(rows).compute(), model.predict(X))
    np.testing.assert_allclose(nbk.gram(RBF, rows[:9]), rbf(X[:9], X[:9], 0.3))
