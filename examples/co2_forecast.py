"""Forecast the Mauna Loa record with a composed kernel, through its Toeplitz structure.

python examples/co2_forecast.py [PICTURE]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import nbkernels as nbk

picture = sys.argv[1] if len(sys.argv) > 1 else "co2_forecast.png"
record = np.load(Path(__file__).parent / "data" / "co2.npz")
years = 1958.24 + record["week"][:, None] * (7 / 365.25)
ppm = record["ppm"]
known = years[:, 0] < 1993

# The form and scales follow Rasmussen and Williams (2006), who tuned theirs on the whole record.
trend = 60**2 * nbk.RBF(1 / (2 * 70**2))
seasons = 2.5**2 * nbk.Periodic(period=1, length_scale=1.3) * nbk.RBF(1 / (2 * 90**2))
wobbles = 0.7**2 * nbk.RationalQuadratic(alpha=0.8, length_scale=1.2)
kernel = trend + seasons + wobbles

model = nbk.fit_ridge(years[known], ppm[known], kernel, lam=0.15, method="toeplitz", variance=True)
forecast = model.predict(years[~known])
bars = model.error_bars(years[~known])
print(model.report)
print(f"RMSE of the forecast, in ppm: {np.sqrt(np.mean((forecast - ppm[~known]) ** 2)):.2f}")

figure, axes = plt.subplots(figsize=(9, 4.5), layout="constrained")
axes.plot(years, ppm, "k.", markersize=1.5, label="measured")
axes.plot(years[~known], forecast, "C1", label="forecast from the end of 1992")
low = forecast - 2 * bars
high = forecast + 2 * bars
axes.fill_between(years[~known, 0], low, high, color="C1", alpha=0.25, label="two error bars")
axes.set(xlabel="year", ylabel="CO₂ at Mauna Loa, ppm")
axes.legend()
figure.savefig(picture)
