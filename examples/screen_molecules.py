"""Learn two properties of molecules, save the model, and screen a library with error bars.

python examples/screen_molecules.py fit FOLDER [MEASURED] [CANDIDATES]
python examples/screen_molecules.py screen FOLDER

The molecules are simulated: 128 bits of fingerprint, and then 4 descriptors. Screening writes
nothing, so it also runs from a read-only install.
"""

import sys
from pathlib import Path

import numpy as np

import nbkernels as nbk

BITS = 128
DESCRIPTORS = 4


def simulate(count, seed):
    """Variations on 30 scaffolds, and their measured potency and solubility."""
    chemistry = np.random.default_rng(0)  # Every sample of molecules obeys the same laws.
    rng = np.random.default_rng(seed)
    scaffolds = chemistry.random((30, BITS)) < 0.2
    effects = chemistry.standard_normal((BITS, 2))
    bits = scaffolds[rng.integers(30, size=count)] ^ (rng.random((count, BITS)) < 0.02)
    descriptors = rng.standard_normal((count, DESCRIPTORS))
    properties = bits @ effects / 5 + np.tanh(descriptors[:, :2] + descriptors[:, 2:] / 2)
    noise = 0.1 * rng.standard_normal((count, 2))
    return np.float32(np.hstack([bits, descriptors])), (properties + noise) * [1, 20]


def kernel_for(gamma):
    structure = nbk.OnColumns(nbk.Tanimoto(), range(BITS))
    return structure * nbk.OnColumns(nbk.Laplacian(gamma), range(BITS, BITS + DESCRIPTORS))


def fit(folder, measured=2000, candidates=100_000):
    X, y = simulate(measured, seed=1)
    kernel = nbk.search_bandwidth(X, y, kernel_for, bounds=(1e-3, 3), max_rows=800).kernel
    path = nbk.leave_one_out(X, y, kernel)
    errors = np.sqrt(path.errors[path.lams == path.lam])
    print(f"lam {path.lam:.2g}, RMSE on rows left out {errors}")
    model = nbk.fit_ridge(X, y, kernel, lam=path.lam, variance=True)

    X_test, y_test = simulate(1000, seed=2)
    covered = np.abs(model.predict(X_test) - y_test) < 2 * model.error_bars(X_test)
    print(f"Within two error bars: {covered.mean():.1%} of new measurements")

    folder.mkdir(exist_ok=True)
    nbk.save(model, folder / "model.nbk")
    np.save(folder / "candidates.npy", simulate(candidates, seed=3)[0])


def screen(folder):
    model = nbk.load(folder / "model.nbk")
    candidates = np.load(folder / "candidates.npy", mmap_mode="r")
    predictions = model.predict(candidates)
    bars = model.error_bars(candidates)
    surely_potent = predictions[:, 0] - 2 * bars[:, 0]
    print(f"The best of {len(candidates):,} candidates:")
    for i in np.argsort(-surely_potent)[:5]:
        potency, solubility = map("{:.2f} +- {:.2f}".format, predictions[i], bars[i])
        print(f"  row {i}: potency {potency}, solubility {solubility}")


if len(sys.argv) < 3 or sys.argv[1] not in ("fit", "screen"):
    sys.exit(__doc__)
command = fit if sys.argv[1] == "fit" else screen
counts = [int(count) for count in sys.argv[3:]]
command(Path(sys.argv[2]), *counts)
