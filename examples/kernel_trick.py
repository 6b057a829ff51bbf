"""The same methods without a kernel and with one, on two rings and a curve.

python examples/kernel_trick.py [ROWS] [PICTURE]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import nbkernels as nbk

n = int(sys.argv[1]) if len(sys.argv) > 1 else 4000
picture = sys.argv[2] if len(sys.argv) > 2 else "kernel_trick.png"
rng = np.random.default_rng(0)
angles = rng.uniform(0, 2 * np.pi, n)
ring = np.arange(n) % 2
radii = 1 + 3 * ring
X = np.c_[np.cos(angles), np.sin(angles)] * radii[:, None] + rng.normal(0, 0.2, (n, 2))
two_labels = np.where(np.arange(n) < 2, ring, -1)  # One labelled row on each ring.

clusterings = {
    "k-means": nbk.fit_kernel_kmeans(X, nbk.Linear(), n_clusters=2),
    "Kernel k-means": nbk.fit_kernel_kmeans(X, nbk.RBF(0.2), n_clusters=2),
    "Spectral clustering": nbk.fit_spectral(X, nbk.RBF(3), n_clusters=2),
    "Propagation from two labels": nbk.fit_label_propagation(X, two_labels, nbk.RBF(3)),
}
panels = {title: (X, result.labels) for title, result in clusterings.items()}
for title, (_, labels) in panels.items():
    print(f"{title} separates: {max(np.mean(labels == ring), np.mean(labels != ring)):.2f}")

panels["Kernel PCA"] = nbk.fit_kernel_pca(X, nbk.RBF(0.2), n_components=2).embedding, ring
panels["Outlier ratio above 1.5"] = X, nbk.fit_outlier_ratio(X).ratios > 1.5

t = rng.uniform(-2, 2, n)
curve = np.c_[t, np.sin(2 * t)] + rng.normal(0, 0.08, (n, 2))
for title, fit in ("PCA", nbk.fit_pca), ("Autoencoder", nbk.fit_autoencoder):
    model = fit(curve, n_components=1)
    rebuilt = model.inverse_transform(model.transform(curve))
    panels[f"{title}, through one number"] = np.r_[curve, rebuilt], np.arange(2 * n) >= n

figure, grid = plt.subplots(2, 4, figsize=(13, 6.6), layout="constrained")
for axes, (title, (points, marked)) in zip(grid.flat, panels.items(), strict=True):
    axes.scatter(*points.T, c=np.where(marked, "tab:orange", "tab:blue"), s=4, linewidths=0)
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig(picture, dpi=70)
