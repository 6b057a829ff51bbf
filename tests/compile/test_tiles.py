from dataclasses import dataclass

import numba
import numpy as np
import pytest
import scipy.special
from llvmlite import ir

import nbkernels as nbk
from nbkernels._compile import processor
from nbkernels._compile.pointers import call
from nbkernels._compile.simd import vector_math
from nbkernels._compile.simd.assembler import FLOATS as LLVM_FLOATS
from nbkernels._compile.simd.assembler import routine
from nbkernels._compile.static import emit, request
from tests.reference import FLOATS, KERNELS, assert_close, points


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("family", processor.SHAPES)
def test_every_shape_on_this_machine(family, dtype, rng, monkeypatch):
    monkeypatch.setattr(processor, "SHAPE", processor.SHAPES[family])
    X, Y = points(rng, 203, 140), points(rng, 77, 140)
    for name in "mixed", "matern32":
        kernel, reference = KERNELS[name]
        assert_close(nbk.gram(kernel, dtype(X), dtype(Y)), reference(X, Y), dtype)
        A = dtype(X)
        assert_close(nbk.matvec(kernel, A, A, A[:, 0]), reference(X, X) @ X[:, 0], dtype)
        with monkeypatch.context() as patch:
            patch.setattr("nbkernels.pairwise.matvec._suits_matrix_products", lambda *_: True)
            assert_close(nbk.matvec(kernel, A, A, A[:, :7]), reference(X, X) @ X[:, :7], dtype)
        model = nbk.fit_ridge(X, X[:, 0], kernel, lam=1)
        assert model.predict_one(Y[0]) == pytest.approx(
            reference(Y, X)[0] @ model.coef + model.intercept
        )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("family", processor.SHAPES)
def test_points_so_wide_that_a_group_is_one_panel(family, dtype, rng, monkeypatch):
    monkeypatch.setattr(processor, "SHAPE", processor.SHAPES[family])
    X = dtype(points(rng, 203, 2100))
    Y = np.vstack([X[[0, 7, 100]], dtype(points(rng, 66, 2100))])  # Some tiles use differences.
    X, Y = X / 16, Y / 16  # Or Matern's values would all be 0.
    for name in "mixed", "matern32":
        kernel, reference = KERNELS[name]
        K = reference(np.float64(X), np.float64(Y))
        assert_close(nbk.gram(kernel, X, Y), K, dtype)
        assert_close(nbk.matvec(kernel, X, Y, Y[:, 0]), K @ Y[:, 0], dtype)
        assert_close(nbk.gram(kernel, X), reference(np.float64(X), np.float64(X)), dtype)


@dataclass(frozen=True)
class SumInSum(nbk.Kernel):
    def value(self, x, y):
        return np.sum(np.cos(x * y * nbk.dot(x, y)))


def test_a_sum_within_a_sum_of_wide_points(rng):
    X, Y = rng.standard_normal((2, 20, 300)) / 2
    expected = np.cos(X[:, None] * Y[:5] * (X @ Y[:5].T)[..., None]).sum(axis=2)
    assert_close(nbk.gram(SumInSum(), X, Y[:5]), expected, np.float64)


@pytest.mark.parametrize(
    ("features", "machine", "family"),
    [
        ("+avx2,+avx512dq,+avx512f", "x86_64", "avx512"),
        ("+avx2,-avx512dq,-avx512f", "AMD64", "avx2"),
        ("+neon", "arm64", "neon"),
    ],
)
def test_the_shape_follows_the_processor(features, machine, family):
    assert processor.family(features, machine) == family


@routine
def elementwise(code, settings, source, target, count):
    name, itemsize, _ = settings
    source, target = (address.pointer_to(LLVM_FLOATS[itemsize]) for address in (source, target))
    with code.loop(0, count, 32) as i:
        (target + i).store(vector_math.elementary(name, (source + i).load(32)))


def vectorised(name, x):
    wanted = request((elementwise, (name, x.itemsize, processor.FAMILY)))
    out = np.empty_like(x)
    numba.njit(lambda x, out: call(emit(wanted)[0], (x, out, len(x))))(x, out)
    return out


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["exp2", "log", "log1p", "sin", "cos", "erf"])
def test_vector_maths(name, dtype, portable, rng, monkeypatch):
    if portable:
        monkeypatch.setattr(processor, "FAMILY", "neon")
    info = np.finfo(dtype)
    special = [
        0,
        1,
        -1,
        np.inf,
        -np.inf,
        np.nan,
        info.max,
        -info.max,
        info.tiny,
        info.tiny / 64,
        3e7,
    ]
    wide = rng.choice([-1, 1], 8192) * np.sort(10 ** rng.uniform(-12, 5, 8192))
    x = np.concatenate([wide, rng.uniform(-4, 4, 4096), np.resize(special, 32)]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(scipy.special if name == "erf" else np, name)(np.float64(x))
        expected[expected > info.max] = np.inf
    checked = ~((name == "exp2") & (np.abs(x - info.maxexp) < 0.5))  # May overflow a little early.
    floor = 2 * info.eps if name in ("sin", "cos") else 2 * info.tiny
    np.testing.assert_allclose(
        vectorised(name, x)[checked], expected[checked], rtol=6 * info.eps, atol=floor
    )


def test_tiles_compile_for_arm():
    from llvmlite import binding

    from nbkernels._compile.formula import dense_tile, point_code

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple("aarch64-unknown-linux-gnu")
    except RuntimeError:
        pytest.skip("this LLVM has no ARM back end")
    module, root = ir.Module(), nbk.RBF()._formula.graph.value
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(processor, "FAMILY", "neon")
        dense_tile.fill(
            module, point_code.Variant(root, 4, False, processor.SHAPES["neon"])
        ).linkage = ""
    assert "fmla" in target.create_target_machine().emit_assembly(
        binding.parse_assembly(str(module))
    )
