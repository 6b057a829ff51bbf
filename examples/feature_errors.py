"""Plot each feature map's kernel error against its number of features.

python examples/feature_errors.py [MOST_FEATURES] [PICTURE]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import nbkernels as nbk

most = int(sys.argv[1]) if len(sys.argv) > 1 else 2048
picture = sys.argv[2] if len(sys.argv) > 2 else "feature_errors.png"
sizes = [m for m in 32 * 2 ** np.arange(10) if m <= most]
X, held_out = np.split(np.random.default_rng(0).standard_normal((5500, 4)), [5000])
kernel = nbk.RBF(0.125)


def error(variant, m, seed):
    if variant == "Nystrom":
        features = nbk.fit_nystrom(X, kernel, n_centers=m, seed=seed)
    else:
        features = nbk.fit_kitchen_sinks(X, kernel, n_features=m, variant=variant, seed=seed)
    return features.kernel_error(held_out)


figure, panel = plt.subplots(figsize=(7, 5), layout="constrained")
for variant in "random", "orthogonal", "hadamard", "sobol", "quadrature", "adaptive", "Nystrom":
    seeds = range(1 if variant in ("quadrature", "adaptive") else 10)
    errors = [np.mean([error(variant, m, seed) for seed in seeds]) for m in sizes]
    slope = np.polyfit(np.log(sizes), np.log(errors), 1)[0]
    print(f"{variant}: the error falls as m^{slope:.2f}, to {errors[-1]:.1e}")
    panel.loglog(sizes, errors, ".-", label=variant)
    if variant == "random":
        guide = 1.5 * errors[0] * np.sqrt(sizes[0] / np.array(sizes))
        panel.loglog(sizes, guide, "k:", label="slope of 1 / sqrt(m)")
panel.set(xlabel="features, m", ylabel="|Z Z' - K| / |K| on new rows", title="RBF on 4 columns")
panel.legend()
figure.savefig(picture)
