"""Fill the holes in a noisy gridded field, through its Kronecker structure.

python examples/fill_holes.py [SIDE] [PICTURE]
"""

import sys
import time

import matplotlib.pyplot as plt
import numpy as np

import nbkernels as nbk

side = int(sys.argv[1]) if len(sys.argv) > 1 else 500
picture = sys.argv[2] if len(sys.argv) > 2 else "fill_holes.png"
rng = np.random.default_rng(0)
u, v = np.meshgrid(*[np.linspace(0, 1, side)] * 2)
cells = np.column_stack([u.ravel(), v.ravel()])

field = (np.sin(14 * u + 3 * np.sin(9 * v)) * np.cos(11 * v - 4 * u**2)).ravel()
measured = field + 0.3 * rng.standard_normal(len(field))
missing = rng.random(len(field)) < 0.1
for cloud in rng.random((14, 2)):
    missing |= np.linalg.norm(cells - cloud, axis=1) < 0.05

start = time.perf_counter()
model = nbk.fit_ridge(cells[~missing], measured[~missing], nbk.RBF(80), lam=0.5)
filled = model.predict(cells)
print(f"{(~missing).sum():,} cells in {time.perf_counter() - start:.1f} s: {model.report}")
print(f"RMSE in the holes: {np.sqrt(np.mean((filled - field)[missing] ** 2)):.3f}")

images = {"Measured": np.where(missing, np.nan, measured), "Filled": filled, "True": field}
figure, panels = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
for panel, (title, values) in zip(panels, images.items(), strict=True):
    image = panel.imshow(values.reshape(side, side), vmin=-1.3, vmax=1.3, interpolation="nearest")
    panel.set(title=title, xticks=[], yticks=[])
figure.colorbar(image, ax=panels, shrink=0.8)
figure.savefig(picture)
