import numba.core.event
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import nbkernels as nbk
from nbkernels._inputs import memory

KERNEL = nbk.RBF(0.3)


def layouts(X, folder):
    np.save(folder / "X.npy", X)
    read_only = X.copy()
    read_only.setflags(write=False)
    unaligned = np.zeros(X.nbytes + 1, np.uint8)[1:].view(float).reshape(X.shape)
    unaligned[:] = X
    yield from (X.tolist(), X.astype(int), X.astype(bool), X.astype(">f8"), X.astype(object))
    yield from (np.asfortranarray(X), X.repeat(2, axis=-1)[..., ::2], read_only, unaligned)
    yield np.load(folder / "X.npy", mmap_mode="r")
    yield pd.DataFrame(X) if X.ndim == 2 else pd.Series(X)


def test_every_layout_gives_the_same_result_without_compiling(rng, tmp_path):
    X, y = np.float64(rng.random((40, 6)) < 0.5), np.float64(rng.random(40) < 0.5)

    def results(X, y, kernel=KERNEL, lam=0.1):
        model = nbk.fit_ridge(X, y, kernel, lam=lam)
        return np.stack([model.predict(X), nbk.matvec(kernel, X, X, y), nbk.gram(kernel, X)[0]])

    expected = results(X, y)
    # Each path is compiled as it is first reached: the general one, the sparse, and a narrow
    # kernel's.
    results(X.tolist(), y)
    results(scipy.sparse.csr_array(X), y)
    results(X, y, nbk.RBF(30))
    column = nbk.fit_ridge(X, y[:, None], KERNEL, lam=0.1).predict(X)
    np.testing.assert_allclose(column, expected[0][:, None], atol=1e-12)
    sparse = [
        getattr(scipy.sparse, f"{f}_{k}")(X)
        for f in ("csr", "csc", "coo")
        for k in ("array", "matrix")
    ]
    with numba.core.event.install_recorder("numba:run_pass") as compilations:
        for given in [*layouts(X, tmp_path), *sparse]:
            np.testing.assert_allclose(results(given, y), expected, atol=1e-12)
        for given in layouts(y, tmp_path):
            np.testing.assert_allclose(results(X, given), expected, atol=1e-12)
        results(X[:7, :2], y[:7], nbk.RBF(2), lam=3)
    assert not compilations.buffer


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_array])
def test_a_value_that_is_not_finite_is_located(bad, form):
    good, spoiled = np.ones((5, 2)), np.ones((5, 2))
    spoiled[3, 1] = bad
    model = nbk.fit_ridge(good, good, KERNEL, lam=1)
    for name, attempt in [
        ("X", lambda: nbk.gram(KERNEL, form(spoiled))),
        ("Y", lambda: nbk.gram(KERNEL, good, form(spoiled))),
        ("v", lambda: nbk.matvec(KERNEL, good, good, spoiled)),
        ("X", lambda: nbk.fit_ridge(form(spoiled), good, KERNEL, lam=1)),
        ("y", lambda: nbk.fit_ridge(good, spoiled, KERNEL, lam=1)),
        (
            "sample_weight",
            lambda: nbk.fit_ridge(good, good, KERNEL, lam=1, sample_weight=spoiled[:, 1]),
        ),
        ("X", lambda: model.predict(form(spoiled))),
        ("b", lambda: nbk.solve_cg(np.eye(5), spoiled)),
    ]:
        with pytest.raises(ValueError, match=f"^{name} has a NaN or an infinity in row 3$"):
            attempt()


def corrupt_sparse():
    X = scipy.sparse.csr_array(np.eye(2))
    X.indices[1] = 9
    return X


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "X must have 2 dimensions, not 1"),
        (3.0, "X must have 2 dimensions"),
        (np.ones((3, 0)), "X has no columns"),
        ([[1, 2], [3]], "X must be a dense rectangular array"),
        ([["a"]], "X must hold real numbers"),
        ([[1j]], "X must hold real numbers"),
        (np.ma.masked_equal([[1, 2]], 2), "X has masked entries"),
        (corrupt_sparse(), "X is not a valid sparse matrix"),
    ],
)
def test_what_is_not_a_matrix(X, message):
    with pytest.raises(ValueError, match=message):
        nbk.gram(KERNEL, X)


def test_mismatched_sizes():
    with pytest.raises(ValueError, match="X has 2 columns and Y has 3"):
        nbk.gram(KERNEL, np.ones((4, 2)), np.ones((4, 3)))
    with pytest.raises(ValueError, match="v has 3 rows, where 4 are needed"):
        nbk.matvec(KERNEL, np.ones((3, 2)), np.ones((4, 2)), np.ones(3))
    with pytest.raises(TypeError, match="kernel must be a Kernel"):
        nbk.gram("rbf", np.ones((4, 2)))


def test_repeated_sparse_entries_are_summed_in_a_copy():
    X = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), (1, 2))
    assert nbk.gram(nbk.Linear(), X) == 29
    assert X.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/box\n",
            "sys/fs/cgroup/pod/box/memory.max": "max\n",
            "sys/fs/cgroup/pod/memory.max": "1000000\n",
            "sys/fs/cgroup/pod/memory.current": "700000\n",
            "sys/fs/cgroup/pod/memory.stat": "anon 5\ninactive_file 100000\n",
        },
        {
            "proc/self/cgroup": "0::/pod\n",
            "sys/fs/cgroup/pod/memory.max": "max\n",
            "sys/fs/cgroup/pod/memory.high": "1000000\n",
            "sys/fs/cgroup/pod/memory.current": "1000000\n",
            "sys/fs/cgroup/pod/memory.stat": "anon 600000\nactive_file 400000\n",
        },
        {
            "proc/self/cgroup": "5:cpu:/other\n4:memory:/docker/abc\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000000\n",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "600000\n",
        },
    ],
)
def test_a_containers_limit_is_found(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    assert memory._limit() == 1_000_000
    assert memory.free_memory() == 400_000
