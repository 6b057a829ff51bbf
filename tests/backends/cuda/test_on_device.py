"""Against the CPU and naive references: on a GPU, or, at small sizes, under the simulator."""

import functools
import os
import pickle
import sys

import numpy as np
import pytest
import scipy.sparse

import nbkernels as nbk
from nbkernels._inputs.backend import backend_for
from nbkernels._inputs.rows import as_rows
from tests.backends.shard_sums import assert_sums_are_the_cpus
from tests.reference import FLOATS, KERNELS, assert_close, blobs, by_python, points, rbf
from tests.saved_models import MAKERS, Cauchy, X
from tests.tables.frames import noisy, raw_table

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
SIMULATED = sys.modules.get("tests.backends.cuda.simulated")
SCALE = 1 if os.environ.get("NUMBA_ENABLE_CUDASIM") else 37
needs_stand_in = pytest.mark.skipif(not SIMULATED, reason="it looks inside the stand-in for CuPy")
at_size = pytest.mark.skipif(SCALE == 1, reason="the simulator is too slow for it")
RBF, CUDA = nbk.RBF(0.3), {"device": "cuda"}


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def products(monkeypatch):
    """The number of rows of each product that the GPU takes."""
    from nbkernels.backends.cuda.tiles import Tiles

    def counted(tiles, A, *rest):
        sizes.append(A.shape[1])
        return multiply(tiles, A, *rest)

    sizes, multiply = [], Tiles.multiply
    monkeypatch.setattr(Tiles, "multiply", counted)
    return sizes


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel(name, dtype, rng):
    (kernel, matrix), A, B = KERNELS[name], points(rng, 19 * SCALE), points(rng, 11 * SCALE)
    K = nbk.gram(kernel, dtype(A), dtype(B), **CUDA)
    assert K.dtype == dtype
    assert_close(K, matrix(A, B), dtype, 3)


def test_a_weighted_kernel_on_one_column(rng):
    times = rng.random((9 * SCALE, 1))
    gaps = np.abs(times - times.T)
    expected = times * times.T * np.exp(-gaps / 2) * np.cos(2 * np.pi * gaps / 0.3)
    kernel = nbk.Weighted(nbk.DampedCosine(0.3, 2.0), lambda x: np.sum(x))
    np.testing.assert_allclose(nbk.gram(kernel, times, **CUDA), expected, atol=1e-12)


@pytest.mark.parametrize(("n", "m", "d", "t"), [(131, 5, 3, 1), (3, 261, 2, 5), (19, 33, 17, 2)])
@pytest.mark.parametrize("dtype", FLOATS)
def test_products_at_ragged_sizes(n, m, d, t, dtype, rng):
    A, B, v = (
        dtype(rng.standard_normal(s)) for s in ((n * SCALE, d), (m * SCALE, d), (m * SCALE, t))
    )
    expected = (rbf(A, B, 1 / d) + 0.1 * np.float64(A) @ B.T) @ v
    assert_close(
        nbk.matvec(nbk.RBF(1 / d) + 0.1 * nbk.Linear(), A, B, v, **CUDA), expected, dtype, 3
    )
    assert SCALE > 1 or d < 6 or SIMULATED.CARD.tensor_products


@pytest.mark.parametrize(("d", "t"), [(2, 1), (6, 3), (33, 1)])
@pytest.mark.parametrize("dtype", FLOATS)
def test_symmetric_products_at_ragged_sizes(d, t, dtype, monkeypatch, rng):
    if SIMULATED:  # Two bands, of which the first has two tiles.
        monkeypatch.setattr("nbkernels.backends.cuda.tiles._LEAST_BANDS", 2)
        monkeypatch.setattr("nbkernels.backends.cuda.tiles._MOST_BANDS", 2)
    n = 67 if SIMULATED else 9001
    A, v = dtype(rng.standard_normal((n, d))), dtype(rng.standard_normal((n, t)))
    product = nbk.matvec(nbk.RBF(1 / d), A, A, v, **CUDA)
    assert_close(product, rbf(A, A, 1 / d) @ v, dtype, 3)
    assert SIMULATED or np.array_equal(product, nbk.matvec(nbk.RBF(1 / d), A, A, v, **CUDA))


def test_a_symmetric_product_of_a_large_formula(monkeypatch, rng):
    monkeypatch.setattr("nbkernels.backends.cuda.tiles._LEAST_BANDS", 2)
    kernel, A = MAKERS["kernel"](), rng.random((35 * SCALE, 6))
    product = nbk.matvec(kernel, A, A, A[:, 0], **CUDA)
    assert_close(product, nbk.gram(kernel, A) @ A[:, 0], slack=10)


@pytest.mark.parametrize("d", [1, 24])
def test_near_points_far_from_the_rest(d, rng):
    A = np.float32(rng.standard_normal((9, d)))
    A[:2] = 20000
    A[1, 0] += 1
    K = nbk.gram(nbk.RBF(1), A, **CUDA)
    assert_close(K, rbf(A, A, 1), np.float32)
    assert np.array_equal(K, K.T)


@pytest.mark.parametrize("scales", [3.0, [3.0, 7.0, 0.7]])
@pytest.mark.parametrize("inner", [nbk.OnColumns(RBF, [2, 0]), nbk.Wendland(9.0)])
def test_an_offset_costs_no_digits_beneath_a_length_scale(inner, scales):
    near_zero = np.arange(18.0).reshape(6, 3) % 5
    K = nbk.gram(nbk.LengthScaled(inner, scales), near_zero + 1.7e15, **CUDA)
    assert_close(K, by_python(inner, near_zero / scales, near_zero / scales), slack=10)


def test_a_users_kernel_a_table_and_all_the_rules():
    members = np.arange(6.0)[:, None] % 2
    table = nbk.Table([[2, 1], [1, 3]])
    for kernel, A in (Cauchy(2.0), X[:5]), (MAKERS["kernel"](), X[:5]), (table, members):
        assert_close(nbk.gram(kernel, A, **CUDA), by_python(kernel, A, A), slack=10)


@pytest.mark.parametrize("method", ["cg", "cholesky"])
def test_ridge(method, rng):
    A, weights = blobs([20 * SCALE] * 2)[0], rng.random(40 * SCALE)
    options = {"lam": 0.1, "sample_weight": weights, "method": method, "tol": 1e-9}
    model, expected = (
        nbk.fit_ridge(A, np.sin(A[:, :2]), RBF, **options, **on) for on in (CUDA, {})
    )
    assert model.report.converged
    assert model.report.iterations <= 2 * expected.report.iterations + 2
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(model)).predict(A), expected.predict(A), atol=1e-6
    )


@needs_stand_in
def test_no_vector_leaves_the_device_between_iterations():
    def note(progress):
        if progress.stage == "iterating":
            largest.append(max(SIMULATED.TRANSFERS))
            SIMULATED.TRANSFERS.clear()

    A, largest = blobs([20, 20])[0], []
    nbk.fit_ridge(A, A[:, 0], RBF, lam=1, method="cg", memory_budget=7000, callback=note, **CUDA)
    assert len(largest) > 4
    assert max(largest[1:4]) < 40


@pytest.mark.parametrize(("n", "streamed"), [(60, False), (300, True)])
def test_nystrom_ridge(n, streamed, monkeypatch, rng):
    if streamed:
        monkeypatch.setattr("nbkernels.backends.cuda.shards._KEPT_SHARE", 0.0)
        monkeypatch.setattr("nbkernels.solvers._sketched_ridge.sketch_height", lambda *_: 128)
        monkeypatch.setattr("nbkernels.backends.cuda.arrays.CHUNK_ENTRIES", 500)
    A = blobs([n * SCALE])[0]
    options = {"lam": 0.1, "n_centers": 6, "sample_weight": rng.random(len(A)), "tol": 1e-8}
    model, expected = (nbk.fit_nystrom_ridge(A, A[:, 0], RBF, **options, **on) for on in (CUDA, {}))
    np.testing.assert_allclose(model.predict(A), expected.predict(A), atol=1e-6)


@pytest.mark.parametrize("whitened", [False, True])
def test_a_shards_sums_are_the_cpus(whitened, rng):
    A = blobs([40 * SCALE])[0]
    assert_sums_are_the_cpus(backend_for(**CUDA), A, A, rng.random(len(A)), whitened)


@pytest.mark.parametrize("whitened", [False, True])
def test_a_sketch_holds_each_row_once_in_each_stack(whitened, cupy):
    A = 100.0 * np.arange(11)[:, None]  # So far apart that the features are the identity.
    weights, centers = np.arange(1.0, 12), as_rows(A, "centers")
    examples = backend_for(**CUDA).examples(A, A[:, 0], weights)
    if whitened:
        shard = examples.nystrom_shard(RBF, centers, np.eye(11), parallel=True)
    else:
        shard = examples.kernel_shard(RBF, centers, parallel=True)
    rows, ones = map(cupy.asnumpy, shard.sketch(8, False, np.float64))
    for stack in rows[:4], rows[4:]:
        assert sorted(np.count_nonzero(stack, axis=1)) == [2, 3, 3, 3]
        np.testing.assert_allclose(np.abs(stack).max(axis=0), np.sqrt(weights / 2))
    np.testing.assert_allclose(ones, rows.sum(axis=1), atol=1e-12)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [2, 5])
def test_a_float32_matrix_multiplies_in_float64(transposed, count, cupy, rng):
    matrix = rng.standard_normal((6 * SCALE, 259), np.float32)
    vectors = rng.standard_normal((count, matrix.shape[0 if transposed else 1]))
    arrays = cupy.asarray(matrix), transposed, cupy.asarray(vectors)
    product = cupy.asnumpy(backend_for(**CUDA).multiply_in_float64(*arrays))
    np.testing.assert_allclose(product, vectors @ (matrix if transposed else matrix.T), atol=1e-12)


def test_the_solvers_on_features_refuse_what_the_gpu_lacks(cupy):
    sinks = nbk.fit_kitchen_sinks(X, RBF, n_features=4)
    for fit in nbk.fit_feature_ridge, nbk.fit_feature_logistic:
        with pytest.raises(ValueError, match="for the CPU only"):
            fit(cupy.asarray(X), X[:, 0] > X[0, 0], sinks, lam=1)
    with pytest.raises(ValueError, match="store=True is for the CPU"):
        nbk.fit_nystrom_ridge(X, X[:, 0], RBF, lam=1, n_centers=4, store=True, **CUDA)


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (nbk.fit_sdca, {"loss": "hinge", "tol": 1e-6}),
        (nbk.fit_sdca, {"loss": "logistic", "tol": 1e-10}),
        (nbk.fit_kernel_sgd, {"loss": "logistic", "epochs": 1}),
    ],
)
def test_classifiers(fit, options):
    A, labels = blobs([8 * SCALE] * 3)
    model, expected = (fit(A, labels, RBF, lam=1, **options, **on) for on in (CUDA, {}))
    np.testing.assert_allclose(model.decision_function(A), expected.decision_function(A), atol=2e-3)


@at_size
@pytest.mark.parametrize(
    ("loss", "method"),
    [
        ("logistic", "newton"),
        ("multinomial", "newton"),
        ("huber", "newton"),
        ("poisson", "newton"),
        ("quantile", "sdca"),
    ],
)
def test_each_loss_at_size(loss, method, products):
    A, labels = blobs([150] * 3)
    y = (
        labels
        if loss in ("logistic", "multinomial")
        else np.round(3 + 2 * np.sin(A[:, 0]) + A[:, 1] ** 2)
    )
    options = {"loss": loss, "lam": 1e-3 if method == "newton" else 1, "tol": 1e-9}
    model, expected = (nbk.fit_sdca(A, y, RBF, **options, **on) for on in (CUDA, {}))
    assert products
    assert model.report.converged
    assert model.report.method == method
    scores = "decision_function" if y is labels else "predict"
    np.testing.assert_allclose(getattr(model, scores)(A), getattr(expected, scores)(A), atol=2e-2)


@at_size
def test_nu_svms_at_size(products):
    A, labels = blobs([150] * 2)
    for fit, data in (nbk.fit_nu_svc, (A, labels)), (nbk.fit_one_class_svm, (A,)):
        products.clear()
        model, expected = (fit(*data, RBF, nu=0.3, tol=1e-7, **on) for on in (CUDA, {}))
        assert products
        np.testing.assert_allclose(
            model.decision_function(A), expected.decision_function(A), atol=1e-4
        )


@at_size
def test_a_gaussian_process_at_size(products, monkeypatch, rng):
    monkeypatch.setattr("nbkernels.gp.final_solve._MOST_FACTORED_ROWS", 0)
    A = rng.random((400, 4))
    y = noisy(np.sin(4 * A[:, 0]) + A[:, 1])
    model, expected = (nbk.fit_gp(A, y, method="blocks", **on) for on in (CUDA, {}))
    assert len(A) in products
    np.testing.assert_allclose(model.predict(A), expected.predict(A), atol=1e-4)
    np.testing.assert_allclose(model.predict_std(A), expected.predict_std(A), rtol=1e-3)
    assert model.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-2)


@at_size
@pytest.mark.parametrize("expert_rows", [16_384, 192])
@pytest.mark.parametrize("has_classes", [False, True])
def test_a_table_at_size(has_classes, expert_rows, products, monkeypatch):
    monkeypatch.setattr("nbkernels.tables.solving._MOST_FACTORED_ROWS", 0)
    monkeypatch.setattr("nbkernels.tables.solving.HURRIED_ROWS", 192)
    monkeypatch.setattr("nbkernels.tables.table_fit._EXPERT_ROWS", expert_rows)
    frame, truth = raw_table(400)
    y = noisy(truth) > 1 if has_classes else noisy(truth)
    model, expected = (nbk.fit(frame, y, **on) for on in (CUDA, {}))
    assert products
    assert model.exact == (expert_rows > len(y))
    method = "predict_proba" if has_classes else "predict"
    np.testing.assert_allclose(
        getattr(model, method)(frame), getattr(expected, method)(frame), atol=2e-2
    )


@at_size
def test_fit_with_a_named_kernel_at_size(products):
    A = np.linspace(0, 9, 700)[:, None]  # The CPU would take exact features.
    model, expected = (
        nbk.fit(A, np.sin(A[:, 0]), nbk.Polynomial(2), lam=1, **on) for on in (CUDA, {})
    )
    assert model.choice.startswith("kernel")
    assert not expected.choice.startswith("kernel")
    np.testing.assert_allclose(model.predict(A), expected.predict(A), atol=1e-5)
    with pytest.raises(ValueError, match=f'option "{expected.choice}" is for the CPU only'):
        nbk.fit(A, np.sin(A[:, 0]), nbk.Polynomial(2), option=expected.plan.choice, **CUDA)


def test_what_fit_and_fit_gp_cannot_do_is_refused_before_they_learn():
    steps = []
    for method in "vecchia", "state space":
        with pytest.raises(ValueError, match=f'method="{method}" is for the CPU only'):
            nbk.fit_gp(X[:, :1], X[:, 1], method=method, callback=steps.append, **CUDA)
    with pytest.raises(ValueError, match="a sparse X is for the CPU only"):
        nbk.fit(scipy.sparse.csr_array(X), X[:, 1], RBF, callback=steps.append, **CUDA)
    for fit in nbk.fit, nbk.fit_gp:
        with pytest.raises(ValueError, match="scalar path, which is for the CPU only"):
            fit(X, X[:, 1], Looping(), callback=steps.append, **CUDA)
    assert steps == []


@pytest.mark.parametrize(
    "kind",
    [kind for kind in list(MAKERS)[:19] if kind not in ("ridge_sparse", "exact_features")]
    + [
        "kernel_pca",
        "gp",
        "poisson",
        "quantile",
        "ridge_named",
        "table_experts",
        "table_classifier",
    ],
)
def test_models_and_maps(kind, cupy):
    model = MAKERS[kind]()
    methods = ["predict", "decision_function", "transform"]
    methods += ["predict_proba"] * getattr(model, "has_probabilities", False)
    for method in (getattr(model, name) for name in methods if hasattr(model, name)):
        expected, found = method(X[:5]), method(cupy.asarray(X[:5]))
        if expected.dtype.kind in "OU":
            assert np.array_equal(found, expected)
        else:
            assert (type(found), found.dtype) == (cupy.ndarray, expected.dtype)
            np.testing.assert_allclose(cupy.asnumpy(found), expected, atol=1e-6)


def test_fits_take_arrays_on_the_device(cupy):
    A, y = cupy.asarray(X), cupy.asarray(X[:, 0])
    for fit in (
        lambda A, y: nbk.fit_ridge(A, y, RBF, lam=1).coef,
        lambda A, y: nbk.fit_nystrom_ridge(A, y, RBF, lam=1, n_centers=4).coef,
        lambda A, y: nbk.fit_nystrom(A, RBF, centers=A[:3]).factor,
        lambda A, y: nbk.fit_kitchen_sinks(A, RBF, n_features=4).centre,
    ):
        np.testing.assert_allclose(fit(A, y), fit(X, X[:, 0]), atol=1e-8)


@pytest.mark.skipif(bool(SIMULATED), reason="needs a real GPU")
def test_pytorch_on_a_stream_of_its_own_and_offsets_past_32_bits(cupy):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        A = torch.randn(47_000, 3, device="cuda") * 2
        K = nbk.gram(RBF, A)
        assert_close(K[-2:].cpu().numpy(), rbf(A[-2:].cpu(), A.cpu(), 0.3), np.float32)


@pytest.mark.parametrize("fit", [nbk.fit_ridge, nbk.fit_sdca])
def test_an_offset_that_float32_cannot_hold_is_no_fault_of_the_gpu(fit, monkeypatch):
    monkeypatch.setattr("nbkernels.backends.cuda.tiles._TRIED", set())
    A, labels = blobs([6, 6])
    A[:, 0] += 1.7e9
    model, expected = (fit(A, labels == labels[0], RBF, lam=1, tol=1e-8, **on) for on in (CUDA, {}))
    np.testing.assert_allclose(model.coef, expected.coef, atol=1e-6)


@pytest.mark.parametrize("factor", [np.nan, 1.001])
def test_the_trial_of_new_code_notices_a_wrong_answer(factor, monkeypatch):
    from nbkernels.backends.cuda import tiles

    run = tiles.Tiles._run
    monkeypatch.setattr(tiles, "_TRIED", set())
    monkeypatch.setattr(tiles.Tiles, "_run", lambda *args: factor * run(*args))
    with pytest.raises(RuntimeError, match="differ from the CPU's"):
        nbk.gram(RBF, np.float32(X[:3]), **CUDA)


@needs_stand_in
def test_out_needs_no_second_copy_and_numbas_arrays_stay_on_the_device(cupy, monkeypatch):
    class Foreign:
        __cuda_array_interface__ = None

        def __init__(self, values):
            self.array = cupy.asarray(values)

    A, sinks = X[:20, :1].copy(), nbk.fit_kitchen_sinks(X[:, :1], RBF, n_features=20)
    assert type(nbk.gram(RBF, Foreign(A))) is cupy.ndarray
    monkeypatch.setattr("nbkernels.backends.cuda.arrays.CHUNK_ENTRIES", 150)
    monkeypatch.setattr(SIMULATED.CARD, "free", 2000)
    for function in functools.partial(nbk.gram, RBF), sinks.transform:
        SIMULATED.WAITS.clear()
        assert_close(function(A, out=np.empty((20, 20)), **CUDA), function(A))
        assert_close(cupy.asnumpy(function(A, out=Foreign(np.eye(20))).array), function(A))
        assert len(SIMULATED.WAITS) == 1


def test_cholesky_asks_the_card_for_room_and_not_the_host(monkeypatch):
    monkeypatch.setattr("nbkernels._inputs.memory._ALWAYS_FITS", 4000)
    monkeypatch.setattr("nbkernels._inputs.memory.free_memory", lambda: 15_000)
    A = blobs([50])[0][:, :1]
    assert nbk.fit_ridge(A, A[:, 0], RBF, lam=1, **CUDA).report.method == "cholesky"


class Looping(nbk.Kernel):
    def value(self, x, y):
        return sum([x[k] * y[k] for k in range(len(x))])


def test_bad_input():
    bad = X.copy()
    bad[3, 1] = np.nan
    for arguments, message in [
        ((RBF, bad), "X has a NaN or an infinity in row 3"),
        ((RBF, X, X[:, :2]), "X has 6 columns and Y has 2"),
        ((RBF, scipy.sparse.csr_array(X)), "dense rows only"),
        ((nbk.ChiSquared(), np.r_[X, -X]), "X, row 24: a value is negative"),
        ((nbk.OnColumns(RBF, [7]), X), "column that is not there"),
        ((Looping(), X), "CPU only"),
    ]:
        with pytest.raises(ValueError, match=message):
            nbk.gram(*arguments, **CUDA)
    with pytest.raises(ValueError, match="store=True is for the CPU"):
        nbk.fit_kernel_sgd(X, X[:, 0] > X[0, 0], RBF, lam=1, store=True, **CUDA)
    with pytest.raises(MemoryError, match=r"8e\+03 GB of the GPU's memory"):
        nbk.gram(RBF, np.zeros((10**6, 1)), **CUDA)
